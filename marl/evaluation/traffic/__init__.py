"""The parts of evaluation that are specific to traffic signal control."""
