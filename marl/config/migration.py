"""Config files of format 1, which releases up to 0.3.0 wrote without the sources of their values."""

from collections.abc import Mapping
from typing import Any

from marl_traffic.config.release_defaults import FORMAT_1_RELEASE, RELEASE_DEFAULTS, compute_release_preset
from marl_traffic.config.sources import Source

_MIN_RUN_KEY_FRACTION = 0.75  # users were told to delete the calibrated keys, and release 0.1.0 had fewer
_STORED_FILE_KEYS = {"scenario", "workers"}  # every `best.yaml` has them


def migrate_format_1_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values`, with `defaults` naming release 0.3.0 if they come from a run or a sweep of that release."""
    is_stored = _is_run_config(values) or values.keys() >= _STORED_FILE_KEYS
    return {"defaults": FORMAT_1_RELEASE, **values} if is_stored else dict(values)


def infer_format_1_sources(values: Mapping[str, Any]) -> dict[str, Source]:
    """Return the source of each value that a release, and not the user, put into a file of format 1.

    A run's `config.yaml` listed every setting, and a sweep's `best.yaml` included the presets. In any other file,
    every value is the user's.
    """
    known_keys = [key for key in RELEASE_DEFAULTS if key in values]
    preset = compute_release_preset(values)
    is_best_config = known_keys == list(values) and values.keys() >= _STORED_FILE_KEYS | preset.keys()
    if not _is_run_config(values) and not is_best_config:
        return {}
    sources = {key: Source.PRESET for key, value in preset.items() if key in values and values[key] == value}
    if _is_run_config(values):
        default_keys = [key for key in known_keys if key not in preset and values[key] == RELEASE_DEFAULTS[key]]
        sources |= dict.fromkeys(default_keys, Source.DEFAULT)
        if _was_calibrated(values):
            sources.pop("discount", None)  # calibration always set it, unless the user did
            sources |= dict.fromkeys(_find_calibrated_keys(values, preset), Source.CALIBRATION)
    return sources


def _is_run_config(values: Mapping[str, Any]) -> bool:
    return len(values.keys() & RELEASE_DEFAULTS.keys()) >= _MIN_RUN_KEY_FRACTION * len(RELEASE_DEFAULTS)


def _was_calibrated(values: Mapping[str, Any]) -> bool:
    is_single_task = isinstance(values.get("scenario"), str) and not values.get("also_timings")
    is_tabular = values.get("algo") in ("q-learning", "sarsa")
    return is_single_task and not is_tabular and not values.get("init") and values.get("episodes") != 1


def _find_calibrated_keys(values: Mapping[str, Any], preset: Mapping[str, Any]) -> list[str]:
    """Return the keys whose values the calibration of release 0.3.0 could have produced."""

    def is_between(key: str, low: float, high: float) -> bool:
        return isinstance(values.get(key), int | float) and low <= values[key] <= high

    has_prior = values.get("prior") != 0 and values.get("observation") == "arrivals"
    has_short_horizon = has_prior and "time-loss" in str(values.get("reward")) and values.get("weights") == "shared"
    is_oversaturated_with_prior = has_prior and values.get("leeway") == 2 and values.get("gap") == 0
    is_oversaturated_without_prior = not has_prior and is_between("discount", 0.95, 0.96)
    could_be_calibrated = {
        "discount": is_between("discount", 0.7, 0.8) if has_short_horizon else is_between("discount", 0.9, 0.96),
        "reward_scale": is_between("reward_scale", 0, 0.1),
        "prior": has_short_horizon and values.get("prior") == 0.4,
        "leeway": is_oversaturated_with_prior,
        "gap": is_oversaturated_with_prior,
        "spill_weight": is_oversaturated_with_prior and values.get("spill_weight") == 0,
        "episodes": is_oversaturated_without_prior and values.get("episodes") == 20,
        "updates_per_step": is_oversaturated_without_prior and values.get("updates_per_step") == 0.5,
    }
    return [key for key, is_possible in could_be_calibrated.items() if is_possible and key not in preset]
