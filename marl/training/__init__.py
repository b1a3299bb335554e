"""Training runs: their setup, loop, directory and dashboards."""
