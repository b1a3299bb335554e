"""Controllers. Except for those inside SUMO, each is a function or callable class from `Traffic` to actions [agent]."""
