"""Deadlocks under signal control: the penalty for causing one, and the action mask that prevents them."""
