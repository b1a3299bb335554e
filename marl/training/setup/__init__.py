"""From a config to a validated job: inputs, fine-tuning, calibration and resources."""
