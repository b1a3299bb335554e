"""What the user wrote is kept, and what a run derived is derived again."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from marl_traffic.config import Config, Source, load_settings, make_config, read_config_file
from marl_traffic.config.config_files import format_config_file

RELEASE = Path(__file__).parents[2] / "compatibility" / "release-0.3.0"
DEFAULTS = Config()
# Each value equals a default, a preset or a calibration result, so comparing values cannot tell who wrote it.
COINCIDING_VALUES = DEFAULTS.model_dump(include={"episodes", "sensing", "lr", "prior"}) | {
    "discount": 0.7,
    "epsilon": 1,
}
OVERRIDES = [{"algo": "sarsa"}, {"published": True}, {"packet_loss": 0.2}, {"reward": "throughput"}]


def write_run_config(directory, config):
    (directory / "config.yaml").write_text(format_config_file(config.to_settings()))
    return directory / "config.yaml"


@pytest.fixture
def calibrated_config():
    config = make_config(scenario="grid", algo="qmix", hidden=8, episodes=10)
    return config.merge(Source.CALIBRATION, {"discount": 0.7, "episodes": 20}).merge(Source.MACHINE, {"workers": 3})


def test_each_source_overrides_the_ones_before_it(tmp_path):
    (tmp_path / "c.yaml").write_text("algo: sarsa\nseed: 1\nhops: 1\nhidden: 8\n")
    layers = load_settings(tmp_path / "c.yaml").override(Source.SET, {"seed": 2, "hops": 2})
    config = make_config(layers, seed=3).merge(Source.CALIBRATION, {"discount": 0.6, "hidden": 16})
    expected = {
        "history": (3, Source.DEFAULT),
        "lr": (0.2, Source.PRESET),
        "discount": (0.6, Source.CALIBRATION),
        "hidden": (8, Source.FILE),
        "hops": (2, Source.SET),
        "seed": (3, Source.FLAG),
    }
    assert {key: (getattr(config, key), config.get_source(key)) for key in expected} == expected


@settings(max_examples=25)
@given(keys=st.sets(st.sampled_from(sorted(COINCIDING_VALUES))), overrides=st.sampled_from(OVERRIDES))
def test_explicit_values_survive_a_run_config_and_any_override(tmp_path_factory, keys, overrides):
    explicit = {key: COINCIDING_VALUES[key] for key in keys}
    calibrated = make_config(explicit).merge(Source.CALIBRATION, {"discount": 0.7, "reward_scale": 0.05})
    for source in explicit, calibrated, write_run_config(tmp_path_factory.getbasetemp(), calibrated):
        config = make_config(source, **overrides)
        assert config.model_dump(include=keys) == explicit
        assert config == Config(**explicit, **overrides)


def test_run_config_stores_every_value_with_its_source(tmp_path, calibrated_config):
    stored = Config.from_settings(read_config_file(write_run_config(tmp_path, calibrated_config), with_derived=True))
    assert stored == calibrated_config
    assert stored.select_values(Source.CALIBRATION) == {"discount": 0.7}
    assert stored.select_values(Source.FILE) == {"scenario": "grid", "algo": "qmix", "hidden": 8, "episodes": 10}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("\ndiscount: 0.7", "\ndiscount: 0.75", {"discount": 0.75}),
        ("\ndiscount: 0.7", "\ndiscount: 0.9", {"discount": 0.9}),
        (f"\nlr_end: {DEFAULTS.lr_end}", "\nlr_end: 0.125", {"lr_end": 0.125}),
        ("calibration: {discount: 0.7}", "calibration:", {"discount": 0.7}),
    ],
)
def test_edit_to_a_run_config_is_explicit(tmp_path, calibrated_config, old, new, expected):
    file = write_run_config(tmp_path, calibrated_config)
    file.write_text(file.read_text().replace(old, new))
    assert load_settings(file).explicit_values == calibrated_config.to_settings().explicit_values | expected


@pytest.mark.parametrize("file", sorted(RELEASE.glob("runs/*/config.yaml")), ids=lambda file: file.parent.name)
def test_format_1_run_config_reproduces_its_run(file):
    assert make_config(file) == Config.from_settings(read_config_file(file, with_derived=True))


def test_format_1_calibration_holds_only_for_its_scenario():
    file = RELEASE / "runs/qmix/config.yaml"
    same_scenario = make_config(file, scenario="grid:2x1", seed=1)
    assert same_scenario.select_values(Source.CALIBRATION) == {"discount": 0.7, "reward_scale": 0.1}
    explicit = {"seconds": 200, "episodes": 2, "hidden": 8, "validation_episodes": 1, "workers": 0}
    for overrides in {"scenario": "arterial"}, {"algo": "vdn"}, {"algo": "sarsa"}, {"published": "Yes"}:
        assert make_config(file, **overrides) == Config(
            **explicit | {"scenario": "grid:2x1", "algo": "qmix", "defaults": "0.3.0"} | overrides
        )


@pytest.mark.parametrize("discount", [0.85, 0.9])
def test_format_1_value_that_calibration_cannot_produce_is_explicit(tmp_path, discount):
    text = (RELEASE / "runs/shared-dqn/config.yaml").read_text()
    (tmp_path / "c.yaml").write_text(text.replace("\ndiscount: 0.7", f"\ndiscount: {discount}"))
    assert load_settings(tmp_path / "c.yaml", scenario="arterial").explicit_values["discount"] == discount


def test_format_1_best_config_drops_its_presets_and_a_user_file_keeps_them(tmp_path):
    (tmp_path / "best.yaml").write_text("format: 1\nalgo: vdn\nepisodes: 10\nmixer: vdn\nscenario: grid\nworkers: 0\n")
    assert make_config(tmp_path / "best.yaml", algo="qmix").mixer == "qmix"
    assert make_config(tmp_path / "best.yaml", algo="sarsa").episodes == 10
    (tmp_path / "user.yaml").write_text("format: 1\nsensing: connected\npacket_loss: 0.2\n")
    assert make_config(tmp_path / "user.yaml", packet_loss=0).sensing == "connected"


def test_values_from_model_copy_are_explicit():
    original = Config(algo="vdn")
    config = make_config(original.model_copy(update={"episodes": 3, "discount": 0.99}))
    assert (config.episodes, config.discount, config.is_explicit("discount")) == (3, 0.99, True)
    assert not original.is_explicit("discount")


def test_naming_the_same_scenario_keeps_the_calibration():
    settings = load_settings({"scenario": "grid"}).merge(Source.CALIBRATION, {"discount": 0.95})
    assert make_config(settings, scenario=["grid"]).discount == 0.95
    assert make_config(settings, scenario=["arterial"]).discount == DEFAULTS.discount
