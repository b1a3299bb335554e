"""The signal control environment.

Data flows from a scenario through `SignalControlTask` (static) to an `Episode`, whose `ControlLoop` turns the
simulator's state into `Traffic`, and actions into signal states. `TrafficEnv` is the array interface on top.
"""
