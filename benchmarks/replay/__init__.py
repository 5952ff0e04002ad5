"""What a warm budget, parking and the forecast gain on CI traces, and how far a replay can be trusted."""
