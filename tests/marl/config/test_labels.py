"""A label names the algorithm, and whatever the learner did not learn itself."""

from pathlib import Path

import pytest

from marl_traffic import InputError, Policy
from marl_traffic.config import format_label, make_config
from marl_traffic.policies.exported import ExportedPolicy
from marl_traffic.sweeps.ranking import build_ranking_table
from marl_traffic.sweeps.record import SweepRecord

RELEASE = Path(__file__).parents[2] / "compatibility/release-0.3.0"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"algo": "mappo"}, "mappo"),
        ({"algo": "vdn", "prior": 1}, "vdn+prior"),
        ({"algo": "vdn", "observation": "arrivals", "prior": 0}, "vdn+prior"),
        ({"algo": "qmix", "published": True}, "qmix (published)"),
        ({"algo": "mappo", "teacher": "prior"}, "mappo, teacher prior"),
        ({"algo": "idqn", "teacher": "/runs/city/policy.safetensors"}, "idqn, teacher city"),
        ({"algo": "idqn", "teacher": "prior", "guided_episodes": 0}, "idqn"),
        ({"algo": "idqn", "guided_episodes": 1, "actions": "duration"}, "idqn"),
        ({"algo": "ippo", "scenario": "pettingzoo:module:create"}, "ippo"),
    ],
)
def test_label_follows_the_settings(settings, expected):
    assert format_label(make_config(settings)) == expected


def test_prior_is_rejected_on_an_observation_without_the_heuristic():
    with pytest.raises(InputError, match="prior needs the `arrivals` observation"):
        make_config(prior=1, observation="approaches")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("shared-dqn", "shared-dqn+prior, teacher max-pressure"),
        ("published-qmix", "qmix+prior (published)"),
        ("neighbour-dqn", "idqn (published)"),
        ("duration", "shared-dqn"),
        ("sarsa", "sarsa"),
    ],
)
def test_stored_run_gets_its_true_label(name, expected):
    assert Policy.load(RELEASE / "runs" / name).label == expected


def test_stored_export_and_sweep_get_their_true_labels():
    assert ExportedPolicy.load(RELEASE / "exports/published-qmix.onnx").label == "qmix+prior (published)"
    headers, *rows = build_ranking_table(SweepRecord.load(RELEASE / "sweep"))
    assert [(row[headers.index("Learner")], row[headers.index("Deadlocks")]) for row in rows] == [
        ("shared-dqn+prior, teacher max-pressure", "unknown"),
        ("vdn+prior, teacher max-pressure", "unknown"),
    ]
