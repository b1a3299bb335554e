"""Bundled configs, which `--config` accepts by name."""
