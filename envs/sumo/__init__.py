"""SUMO scenarios, the simulator interface and trip metrics."""
