"""Evaluation of controllers on shared test seeds, for any environment."""
