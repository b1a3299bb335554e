"""Learning components that algorithms share: replay, credit assignment, the optimiser and the off-policy updater."""
