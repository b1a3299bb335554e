"""Population-based training (Jaderberg et al., 2017), up to the last generation, which runs as ordinary trials."""
