"""Many runs at once: sweeps, the processes that run them, and their summaries."""
