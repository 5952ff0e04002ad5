#!/bin/sh
# Stands in for the GitHub runner's run.sh. Like that script, it exits with status 0 whatever went wrong.
folder=$(dirname "$0")
if [ "$(id -u)" = 0 ]; then
  echo "The runner must not run as root."
else
  touch "$folder/run-helper.sh" && "$folder/bin/Runner.Listener"
fi
exit 0
