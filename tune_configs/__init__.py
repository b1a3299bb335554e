"""Bundled sweeps, which `marl sweep` accepts by name."""
