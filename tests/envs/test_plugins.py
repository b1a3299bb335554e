import sys

import pytest

from marl_traffic.envs.plugins import resolve_plugin, suggest_close_match

KNOWN_NAMES = ["episodes", "packet_loss", "max-pressure", "batch_size", "seed", "grid"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("epsiodes", "episodes"), ("max_pressure", "max-pressure"), ("BatchSize", "batch_size"), ("gird", "grid")],
)
def test_misspelled_name_gets_a_suggestion(name, expected):
    assert suggest_close_match(name, KNOWN_NAMES) == f" Did you mean '{expected}'?"


@pytest.mark.parametrize("name", ["loss", "size", "epochs", ""])
def test_unrelated_name_gets_no_suggestion(name):
    assert suggest_close_match(name, KNOWN_NAMES) == ""


def test_working_directory_is_searched_only_for_modules_that_are_not_installed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [directory for directory in sys.path if directory])
    resolve_plugin("reward", "colorsys:rgb_to_hls", {})
    assert str(tmp_path) not in sys.path
    (tmp_path / "local_rewards.py").write_text("def compute_reward(): return 7")
    assert resolve_plugin("reward", "local_rewards:compute_reward", {})() == 7
