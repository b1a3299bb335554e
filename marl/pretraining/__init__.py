"""Training one policy on thousands of generated towns, without Ray. Run it as `python -m marl_traffic.pretraining`."""
