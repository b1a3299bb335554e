"""The calibration of `updates_per_step`."""

import pytest

from marl_traffic.config import make_config
from marl_traffic.training.setup.calibration import calibrate
from marl_traffic.training.setup.inputs import JobInputs
from marl_traffic.training.setup.job import TrainingJob


@pytest.mark.parametrize(
    ("scenario", "settings", "expected_rate"),
    [
        ("grid:2x2", {}, 0.5),
        ("grid:4x4", {}, 1),  # 12 times 16 transitions, in batches of 192
        ("grid:6x6", {}, 1.3),  # three times the default 96 samples, in batches of 216
        ("grid:4x4", {"updates_per_step": 0.25}, 0.25),
        ("grid:4x4", {"algo": "qmix"}, 0.5),
    ],
    ids=str,
)
def test_shared_network_gets_more_updates_for_more_signals(scenario, settings, expected_rate):
    job = TrainingJob.create(make_config(scenario=scenario, seconds=20, **settings), JobInputs())
    assert calibrate(job).config.updates_per_step == expected_rate
