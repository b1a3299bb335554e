"""Fixed-time control from traffic counts: Webster's (1958) cycle and splits, with offsets for green waves."""
