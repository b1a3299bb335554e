"""Checks on stored weights, and on the run directory that they come from."""

import contextlib
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from marl_traffic.envs.errors import InputError
from marl_traffic.files import compute_checksum, create_damaged_file_error, read_record

_RUN_RECORD_FILE = "run.json"
_LATEST_RUN_FORMAT = 2
_EVALUATION_FILE = "evaluation.json"


class _RunStatus(TypedDict):
    finished: bool


def compute_digest(weights: Mapping[str, np.ndarray]) -> str:
    """Return the short identifier of `weights` that evaluations store. Changing it would orphan those results."""
    return hashlib.sha256(b"".join(weights[name].tobytes() for name in sorted(weights))).hexdigest()[:16]


def verify_weights(source: object, weights: Mapping[str, np.ndarray], expected_checksum: str | None = None) -> None:
    """Raise `InputError` if `weights` differ from `expected_checksum`, or contain NaN or infinity."""
    if expected_checksum is not None and compute_checksum(weights) != expected_checksum:
        raise create_damaged_file_error(source, "the weights do not match their checksum")
    for name, values in weights.items():
        if not np.isfinite(values).all():
            raise InputError(
                f"{source}: the weights '{name}' contain NaN or infinity, so training diverged or the file is damaged. "
                "Restore it from a copy, or train again with a lower lr or reward_scale."
            )


def verify_evaluated_digest(policy_file: Path, identity: Mapping[str, Any]) -> None:
    """Check a policy without a checksum against the digest in its run's final evaluation, if there is one.

    Args:
        policy_file: The policy file in a run directory.
        identity: Its `digest`, `origin` and `config`, as stored.
    """
    evaluation_file = policy_file.with_name(_EVALUATION_FILE)
    expected_digests: set[str] = set()
    # A missing or damaged evaluation says nothing about the policy.
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        policies = [controller["policy"] for controller in json.loads(evaluation_file.read_bytes())["controllers"]]
        expected_digests = {
            policy["digest"]
            for policy in filter(None, policies)
            if policy["origin"] == identity["origin"] and policy["config"] == identity["config"]
        }
    if expected_digests and identity["digest"] not in expected_digests:
        raise create_damaged_file_error(policy_file, f"the weights do not match their digest in {evaluation_file}")


def is_unfinished_run(directory: Path) -> bool:
    """Return whether `directory` holds a run whose training was interrupted or is still going."""
    record_file = directory / _RUN_RECORD_FILE
    return record_file.is_file() and not read_record(record_file, _LATEST_RUN_FORMAT, _RunStatus)["finished"]


def format_unfinished_note(name: object) -> str:
    """Return the note that accompanies every use of a policy from an unfinished run."""
    return f"{name} comes from a run that had not finished training. Its policy is the best one up to that point."
