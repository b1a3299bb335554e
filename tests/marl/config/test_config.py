"""Reading and validating a config from YAML, `--set` and Python."""

import re
from pathlib import Path

import pytest

from marl_traffic import Config, InputError
from marl_traffic.config import make_config, parse_assignments

TEXT = "timing: resco\nlr: 1e-3\nreward:\n  delay: 1\n  queue: 0.5\nsignals: [Köln, '007']\n"
EXPECTED = {"timing": "resco", "lr": 0.001, "reward": {"delay": 1, "queue": 0.5}, "signals": ("Köln", "007")}
NESTED_ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


def load_text(directory, content):
    (directory / "c.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return make_config(directory / "c.yaml")


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n"),
        f"---\n# comment\n{TEXT}\n\n",
        TEXT.replace("'", ""),
        f"format: 1\n{TEXT}",
    ],
)
def test_file_equals_keyword_arguments_in_any_encoding(tmp_path, content):
    assert load_text(tmp_path, content) == Config(**EXPECTED)


@pytest.mark.parametrize("content", ["", "---\n", "# comment\n"])
def test_empty_file_gives_defaults(tmp_path, content):
    assert load_text(tmp_path, content) == Config()


def test_scenario_path_is_relative_to_the_file(tmp_path):
    (tmp_path / "city").mkdir()
    assert load_text(tmp_path, "scenario: city").scenario == str(tmp_path / "city")


def test_bundled_config_is_found_by_name():
    assert make_config("neighbour-dqn").observation == "compact-waiting"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("epsiodes: 3", "c.yaml: Unknown key 'epsiodes'. Did you mean 'episodes'?"),
        ("env:\n  timing: resco", "write 'timing' at the top level"),
        ("timing: rescoo", "timing: Input should be 'safe', 'resco' or 'resco-5s'"),
        ("lr: 0,001", "lr: Input should be a valid number"),
        ("episodes: 0", "episodes: Input should be greater than or equal to 1"),
        ("episodes: true", "episodes: expected a number"),
        ("lr: 1\nlr: 0.1", 'line 2: found duplicate key "lr"'),
        ("lr: 1\nlr: 0.1", "Delete one of the two entries."),
        ("leeway:", "c.yaml: 'leeway' has an empty value, which is ambiguous. Write a value, or omit the key"),
        ("leeway:", "write `null`"),
        ("reward:\n  delay:", "reward.delay: Input should be a valid number, not an empty value"),
        ("reward:\n\tdelay: 1", "line 2"),
        ("timing:resco", "a space after the colon"),
        ("timing: resco\ndecision_s: 3", "decision_s"),
        ("algo: sarsa\nobservation: movements", "a table cannot hold"),
        ("format: 3", "Upgrade"),
        ("derived: [lr]", "`derived` must map"),
        ("lr: !!python/object/apply:os.getcwd []", "line 1"),
        ("signals: [Köln]".encode("cp1252"), "UTF-8"),
        ("a: " + "[" * 5000, "nest at most 16"),
        ("#" * 300_000, "at most 256 KB"),
        (NESTED_ALIASES, "50,000 values"),
        ("a: &a [*a]", "50,000 values"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_file_is_rejected_with_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_text(tmp_path, content)


@pytest.mark.parametrize("key", ["alpha", "gamma", "learning_rate"])
def test_unrelated_key_gets_no_suggestion(key):
    with pytest.raises(InputError, match=rf"^Unknown key '{key}'\.$"):
        make_config(**{key: 1})


def test_misspelt_key_of_a_custom_algorithm_gets_a_suggestion(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    with pytest.raises(InputError, match="Did you mean 'hysteresis'"):
        make_config(algo="custom_algorithm:HystereticDQN", hysteresys=0.5)


def test_null_is_a_value_and_empty_is_accepted_only_where_unambiguous(tmp_path):
    config = load_text(tmp_path, "leeway: null\nseconds:\n")
    assert (config.leeway, config.seconds) == (None, None)
    assert parse_assignments(["leeway=null", "seconds="]) == {"leeway": None, "seconds": None}
    with pytest.raises(InputError, match="--set: 'leeway' has an empty value"):
        parse_assignments(["leeway="])


def test_numeric_looking_ids_stay_text(tmp_path):
    assert load_text(tmp_path, "signals: [1.10, 1e3, 12_34, 5]").signals == ("1.10", "1e3", "12_34", "5")
    assert parse_assignments(["signals=1.10, 007"]) == {"signals": ["1.10", "007"]}


@pytest.mark.parametrize(
    ("text", "sensing"), [("0", "lanes"), ("0.0", "lanes"), ("0.00", "lanes"), ("0e0", "lanes"), (".20", "connected")]
)
def test_preset_depends_on_the_value_and_not_its_spelling(tmp_path, text, sensing):
    assert load_text(tmp_path, f"packet_loss: {text}").sensing == sensing


def test_prior_is_off_where_its_vehicle_count_does_not_apply():
    assert make_config(observation="arrivals", reward={"queue": 1, "plugin:reward": 2}).prior == 1
    assert make_config(observation="arrivals", actions="advance").prior == 0
    config = make_config(observation="arrivals", reward="throughput")
    assert (config.prior, config.by_movement) == (0, False)


@pytest.mark.parametrize("assignment", ['encoder=!!set {"module:name"}', "encoder=!!binary bW9kdWxlOm5hbWU="])
def test_yaml_types_that_could_hide_an_import_path_are_rejected(assignment):
    with pytest.raises(InputError, match=r"tag:yaml\.org"):
        parse_assignments([assignment])
