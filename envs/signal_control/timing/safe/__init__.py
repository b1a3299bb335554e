"""The `safe` timing: every transition keeps the yellows, clearances and priorities of the signal's plan."""
