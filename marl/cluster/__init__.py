"""Jobs on a Ray cluster: joining it, its capacity, and sending code to its nodes."""
