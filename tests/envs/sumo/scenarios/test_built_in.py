import pytest

from marl_traffic import InputError
from marl_traffic.envs.sumo.scenarios.built_in import expand_scenario_range
from marl_traffic.envs.sumo.scenarios.scenario import load_scenario

# Computed by release 0.3.0. Stored runs are resumed and compared only if these stay the same.
RELEASED_DIGESTS = {
    "grid:2x3": "b9e51bd825c2e1bc",
    "arterial:7": "4e8f4f57ba219f0b",
    "town:3": "19eebbebdbf628fb",
    "town:6": "6f6d906155cb5f60",
    "downtown:7": "0f230ef184794275",
    "suburb:2": "02275b63e8c70d5d",
}


@pytest.mark.parametrize(("name", "expected_digest"), RELEASED_DIGESTS.items())
def test_generated_files_are_unchanged(name, expected_digest):
    assert load_scenario(name, seconds=60).digest == expected_digest


def test_range_is_expanded():
    assert expand_scenario_range("suburb:2-4") == ["suburb:2", "suburb:3", "suburb:4"]
    assert expand_scenario_range("grid:2x2") == ["grid:2x2"]


@pytest.mark.parametrize("name", ["grid:0x3", "grid:65x1", "arterial:257", "town:one", "town:1-3"])
def test_invalid_size_is_rejected(name):
    with pytest.raises(InputError, match="not a built-in scenario"):
        load_scenario(name)
