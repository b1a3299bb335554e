"""The parts of the training loop that need no Ray: rollouts, its state, validation and divergence checks."""
