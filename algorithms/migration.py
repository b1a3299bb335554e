"""Convert weights and training snapshots of format 1 (release 0.3.0) to the current names."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

# The patterns name whole paths, so that the layers of a custom channel or mixer keep their keys.
_NETWORK = r"^((?:(?:online|target)\.(?:agent|critic)\.)?)"
_NETWORK_RENAMES = [
    (_NETWORK + r"trunk\.encoder\.token\.", r"\1backbone.encoder.entity."),
    (_NETWORK + r"trunk\.encoder\.stage\.", r"\1backbone.stage."),
    (_NETWORK + r"trunk\.kind\.", r"\1backbone.action_features."),
    (_NETWORK + r"trunk\.rounds\.(\d+)\.(from|to)_tokens\.", r"\1backbone.rounds.\2.\3_entities."),
    (_NETWORK + r"trunk\.", r"\1backbone."),
    (_NETWORK + r"head\.token\.", r"\1head.entity."),
    (_NETWORK + r"deed\.", r"\1agent_encoder."),
]
_QMIX_LAYERS = {"own": "agent_encoder", "first": "input_weights", "rest": "bias_and_output_weights"}
_QMIX_RENAMES = [(rf"^((?:online|target)\.mixer\.){old}\.", rf"\1{new}.") for old, new in _QMIX_LAYERS.items()]

_REPLAY_COLUMNS = {
    "written": "written_count",
    "who": "agent_indices",
    "priority": "priorities",
    "shares": "entity_fractions",
    "steps": "step_counts",
    "earlier": "history_lengths",
}
# Format 1 stored named tuples as lists, in these orders. The earliest files lack the last, optional fields.
_OBSERVATION_FIELDS = ("features", "stage", "mask", "heard", "late", "last_action", "memory", "agent_indices")
_FRAGMENT_FIELDS = ("observations", "actions", "rewards", "terminated", "step_s", "entity_costs")
_HISTORY_FIELDS = ("episode", "actions", "memory")


def migrate_weights(weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the weights of a policy or an updater under their current keys. Current keys are left unchanged."""
    has_qmix_mixer = all(f"online.mixer.{layer}.weight" in weights for layer in _QMIX_LAYERS)
    renames = _NETWORK_RENAMES + _QMIX_RENAMES if has_qmix_mixer else _NETWORK_RENAMES
    migrated = {}
    for key, values in weights.items():
        for pattern, replacement in renames:
            key = re.sub(pattern, replacement, key)
        migrated[key] = values
    return migrated


def migrate_snapshot(snapshot: Mapping[str, Any]) -> dict[str, Any]:
    """Return a training snapshot with the current field names. A current snapshot is left unchanged."""
    if "loop" not in snapshot:
        return dict(snapshot)
    return {"training": _migrate_training_state(snapshot["loop"]), "updater": _migrate_updater(snapshot["updater"])}


def _migrate_training_state(loop: Mapping[str, Any]) -> dict[str, Any]:
    best_policy = None
    if best := loop["best"]:
        best_policy = {
            "weights": migrate_weights(best["weights"]),
            "objective": best["cost"],
            "episodes": best["episodes"],
        }
    fragments = [dict(zip(_FRAGMENT_FIELDS, fragment, strict=False)) for fragment in loop["unlearned"]]
    for fragment in fragments:
        fragment["observations"] = dict(zip(_OBSERVATION_FIELDS, fragment["observations"], strict=False))
    return {
        "weights": migrate_weights(loop["weights"]),
        "best_policy": best_policy,
        "episode_count": loop["episodes"],
        "step_count": loop["steps"],
        "running_episodes": [
            history and dict(zip(_HISTORY_FIELDS, history, strict=True)) for history in loop["playing"]
        ],
        "episode_metrics": loop["ended"],
        "losses": loop["losses"],
        "diagnostics": [],
        "pending_fragments": fragments,
    }


def _migrate_updater(updater: Mapping[str, Any]) -> dict[str, Any]:
    if "objective" not in updater:  # the state of a tabular updater has not changed
        return dict(updater)
    return {
        "step_count": updater["steps"],
        "update_count": updater["updates"],
        "networks": migrate_weights(updater["objective"]),
        "optimiser": updater["optimiser"],
        "replay": {_REPLAY_COLUMNS.get(name, name): values for name, values in updater["replay"].items()},
    }
