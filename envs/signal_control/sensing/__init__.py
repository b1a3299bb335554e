"""The traffic state that is read from SUMO, and the observation features and rewards computed from it."""
