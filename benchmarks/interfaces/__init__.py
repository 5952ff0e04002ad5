"""What each CLI command, API route and dashboard view costs, on a small fleet and on a large one.

The real functions answer on loopback HTTP, from storage in memory. Commands run as real processes, and the
dashboard runs in Chromium. No figure is a wall-clock time, so a busy machine changes little:

- `client` is the CPU time of the command's process, or of the page's main thread.
- `app` is the CPU time of the functions. The time that Azure's SDK takes to parse rows is not in it.
- `storage` is how long the functions wait, by the simulator's model of Table storage. Requests are added
  up, so this overstates the wait of the dashboard and of `jobs fetch`, which make several at once.
"""
