"""What a warm budget, parking and the forecast gain on real CI traces, and how far a replay can be trusted."""
