"""Reading stored runs, evaluations, sweeps and stress tests, and grouping the comparable ones."""
