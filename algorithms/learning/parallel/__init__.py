"""Where updates run: on which device, and together with which other learners."""
