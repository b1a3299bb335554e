"""The settings that `EnvConfig` implies or rejects."""

import pytest
from pydantic import ValidationError

from marl_traffic.envs.signal_control.config import EnvConfig


@pytest.mark.parametrize(
    ("settings", "expected_sensing"),
    [
        ({"packet_loss": "0.00"}, "lanes"),
        ({"packet_loss": 0.0, "connected_share": "1.0", "latency_s": "0e0", "radio_range_m": None}, "lanes"),
        ({"packet_loss": "0.20"}, "connected"),
        ({"radio_range_m": 100}, "connected"),
        ({"packet_loss": 0.2, "sensing": "lanes"}, "lanes"),
    ],
)
def test_radio_faults_imply_connected_sensing_by_parsed_value(settings, expected_sensing):
    assert EnvConfig(**settings).sensing == expected_sensing


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"packet_loss": "high"}, "packet_loss"),
        ({"connected_share": 0.5, "sensing": "loops"}, "needs `connected` sensing"),
        ({"timing": "resco", "pedestrian_recall": True}, "fixed protocol"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(ValidationError, match=message):
        EnvConfig(**settings)
