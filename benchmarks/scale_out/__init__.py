"""Training on many workers and learners: the measured parts, and a model of the whole."""
