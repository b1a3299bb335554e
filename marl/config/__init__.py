"""One config for flags, YAML files and Python, which records the source of each value."""

from marl_traffic.config.config_files import read_config_file
from marl_traffic.config.labels import format_label
from marl_traffic.config.loading import ConfigSource, load_settings, make_config, parse_assignments
from marl_traffic.config.model import PRETRAINED, Config, check_settings_apply, compute_implied_values
from marl_traffic.config.presets import compute_preset
from marl_traffic.config.sources import LayeredSettings, Source
from marl_traffic.config.validation import validate_settings

__all__ = [
    "PRETRAINED",
    "Config",
    "ConfigSource",
    "LayeredSettings",
    "Source",
    "check_settings_apply",
    "compute_implied_values",
    "compute_preset",
    "format_label",
    "load_settings",
    "make_config",
    "parse_assignments",
    "read_config_file",
    "validate_settings",
]
