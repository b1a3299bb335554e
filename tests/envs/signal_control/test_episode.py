"""The signal states that an episode shows in SUMO, and their audit."""

import itertools

import numpy as np
import pytest
from scenarios import TWO_STAGES, format_program, write_crossroads

from marl_traffic import make_env
from marl_traffic.envs.signal_control.controller_registry import Controller
from marl_traffic.envs.signal_control.recording import RecordingOptions
from marl_traffic.envs.signal_control.timing.audit import read_signal_log


def run_audited_episode(env, decide, output_directory):
    """Return the log of the first signal, and the violations."""
    recording = RecordingOptions(audit=True, keep=output_directory)
    result = Controller("test", env.config, decide).run(env.scenario, 1, recording)
    return read_signal_log(result.signal_log)[env.layout.ids[0]], result.violations


def list_green_durations_ms(log):
    return [end_ms - start_ms for (start_ms, state), (end_ms, _) in itertools.pairwise(log) if "G" in state]


def toggle_stage(traffic):
    return 1 - traffic.stage


@pytest.mark.parametrize("actions", ["stage", "advance", "duration"])
def test_actions_that_ignore_the_mask_violate_no_rule(tmp_path, actions):
    env, generator = make_env("grid:1x1", seconds=900, actions=actions), np.random.default_rng(0)
    action_counts, stage_states = env.get_spec()["action_counts"], env.layout.signals[0].rules.states
    log, violations = run_audited_episode(env, lambda _: generator.integers(action_counts), tmp_path)
    stages = [stage_states.index(state) for _, state in log if state in stage_states]
    is_in_plan_order = all(following == (stage + 1) % 3 for stage, following in itertools.pairwise(stages))
    assert violations == []
    assert is_in_plan_order == (actions != "stage")


def test_duration_action_sets_the_green_length(tmp_path):
    env = make_env(
        write_crossroads(tmp_path, additional=format_program(TWO_STAGES)), actions="duration", green_lengths_s=[5, 17]
    )
    log, _ = run_audited_episode(env, lambda traffic: traffic.mask[:, 1].astype(int), tmp_path)
    assert set(list_green_durations_ms(log[1:])) == {17_000}


@pytest.mark.parametrize(("respect_min_dur", "expected_ms"), [(False, 5000), (True, 12_000)])
def test_min_dur_applies_only_on_request(tmp_path, respect_min_dur, expected_ms):
    phases = [(*phase, 'minDur="12" maxDur="50"') if "G" in phase[1] else phase for phase in TWO_STAGES]
    env = make_env(write_crossroads(tmp_path, additional=format_program(phases)), respect_min_dur=respect_min_dur)
    log, _ = run_audited_episode(env, toggle_stage, tmp_path)
    assert min(list_green_durations_ms(log)) == expected_ms


@pytest.mark.parametrize(
    ("timing", "expected_ms"), [("resco", [0, 3000, 10_000, 13_000]), ("resco-5s", [0, 2000, 5000, 7000])]
)
def test_resco_timing_shows_the_yellow_within_each_decision(tmp_path, timing, expected_ms):
    log, _ = run_audited_episode(make_env(write_crossroads(tmp_path), timing=timing), toggle_stage, tmp_path)
    assert [time_ms for time_ms, _ in log[:4]] == expected_ms
    assert ["y" in state for _, state in log[:4]] == [True, False, True, False]


def test_audit_detects_a_state_that_bypassed_the_state_machine(tmp_path):
    def set_all_green(traffic):
        if traffic.time_s == 50:
            traffic.simulator.run_until([(50_000, "C", "G" * 12)], 50_000)
        return traffic.stage

    _, violations = run_audited_episode(make_env(write_crossroads(tmp_path)), set_all_green, tmp_path)
    assert ("conflict", "C", 50) in {(violation.rule, violation.signal, violation.time_s) for violation in violations}


def test_audit_detects_an_endless_red(tmp_path):
    env = make_env(write_crossroads(tmp_path), timing="resco")
    _, violations = run_audited_episode(env, lambda traffic: traffic.stage, tmp_path)
    assert {violation.rule for violation in violations} == {"maximum red"}
