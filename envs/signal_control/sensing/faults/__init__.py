"""Fault injection: failed and noisy detectors, and vehicle reports and messages over an imperfect radio."""
