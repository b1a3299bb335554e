"""Adapters between the array environments and PettingZoo, in both directions."""
