"""Sampling, stopping and ranking configurations, with a function in place of training."""

from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from marl_traffic.envs.objective import DELAY
from marl_traffic.sweeps.planner import TrialPlanner
from marl_traffic.sweeps.ranking import build_ranking_table
from marl_traffic.sweeps.record import SweepRecord
from marl_traffic.sweeps.scores import Score
from marl_traffic.sweeps.sweep_files import read_sweep_file

PETTINGZOO_SETTINGS = {"scenario": "pettingzoo:games:create"}


def create_record(document):
    return SweepRecord("1d", read_sweep_file(document, {}).spec, [], [])


def simulate_sweep(document, compute_objective):
    """Run every trial through `compute_objective(values, seed)`, which returns None for a failure."""
    record = create_record(document)
    planner = TrialPlanner(record)
    while planned_trial := planner.pop_trial():
        configuration, trial = planned_trial
        trial.validation_objective = compute_objective(configuration.values, trial.seed)
        trial.status, trial.error = (
            ("failed", "test error") if trial.validation_objective is None else ("finished", None)
        )
    return record


def test_neither_a_lucky_seed_nor_a_crashed_one_wins():
    delays_s = {8: [1, 40, 40], 16: [20, 21, 22], 32: [5, 5, None]}
    record = simulate_sweep({"space": {"hidden": [8, 16, 32]}}, lambda values, seed: delays_s[values["hidden"]][seed])
    assert build_ranking_table(record) == [
        ["Rank", "Configuration", "Learner", "Validation delay (s)", "Deadlocks", "Remark"],
        ["1", "hidden=16", "shared-dqn", "21.0 (20.0 to 22.0)", "unknown", ""],
        ["2", "hidden=8", "shared-dqn", "27.0 (1.0 to 40.0)", "unknown", ""],
        ["-", "hidden=32", "shared-dqn", "-", "-", "seed 2 crashed: test error"],
    ]


def test_fewer_deadlocks_rank_first_unless_a_result_has_no_count():
    delays_s = {8: 10, 16: 900, 32: 500}
    record = simulate_sweep(
        {"space": {"hidden": [8, 16, 32]}, "seeds": 2}, lambda values, _: delays_s[values["hidden"]]
    )
    for configuration, rates in zip(record.configurations, [(0, 0.1), (0, 0), (0, 0)], strict=True):
        for trial, rate in zip(configuration.trials, rates, strict=True):
            trial.deadlock_rate = rate
    assert [(row[1], row[4]) for row in build_ranking_table(record)[1:]] == [
        ("hidden=32", "0%"),
        ("hidden=16", "0%"),
        ("hidden=8", "5%"),
    ]
    assert record.find_best_trial().name == "003-seed-0"
    record.configurations[1].trials[0].deadlock_rate = None  # as release 0.3.0 stored it
    assert [item.values["hidden"] for item in record.rank_configurations()] == [8, 32, 16]


@given(st.lists(st.tuples(st.integers(0, 1000), st.integers(0, 10**7))))
def test_cost_orders_by_deadlocked_episodes_and_then_by_delay(results):
    def compute_cost(result):
        deadlock_count, delay_ms = result
        return Score(delay_ms / 1000, deadlock_count / 1000).to_cost(DELAY)

    assert sorted(results, key=compute_cost) == sorted(results)


def test_asha_compares_with_the_rungs_from_before_a_resume(tmp_path):
    record = create_record({"space": {"hidden": [8, 16, 32, 64]}, "seeds": 2, "asha": True})
    planner = TrialPlanner(record)
    first, *_ = (planner.pop_trial()[0] for _ in range(4))
    assert planner.pop_trial() is None
    planner.record_validation(first, 25, Score(20, 0))
    record.save(tmp_path)

    record = SweepRecord.load(tmp_path)
    planner, (first, slower, deadlocked, faster) = TrialPlanner(record), record.configurations
    assert [planner.pop_trial()[1].seed for _ in range(4)] == [0] * 4
    planner.record_validation(first, 25, Score(99, 0))  # repeated from a checkpoint, so it does not count again
    planner.record_validation(slower, 30, Score(21, 0))
    planner.record_validation(deadlocked, 25, Score(1, 0.5))
    planner.record_validation(faster, 25, Score(19, 0))
    assert [item.is_open for item in record.configurations] == [True, False, False, True]
    assert planner.pop_trial() is None
    planner.record_validation(faster, 50, Score(19, 0))
    assert planner.pop_trial()[1].name == "004-seed-1"


def test_optuna_learns_from_results_with_unlimited_cores():
    def run_rounds(search):
        """Start every trial that may start, and then finish them all."""
        record = create_record({"space": {"discount": {"uniform": [0, 1]}}, "samples": 16, "search": search})
        planner, errors_by_round = TrialPlanner(record), []
        while planned_trials := list(iter(planner.pop_trial, None)):
            for configuration, trial in planned_trials:
                trial.status, trial.validation_objective = "finished", abs(configuration.values["discount"] - 0.8)
            errors_by_round.append([trial.validation_objective for _, trial in planned_trials])
        return errors_by_round

    (random_errors,), optuna_rounds = run_rounds("random"), run_rounds("optuna")
    assert [len(errors) for errors in optuna_rounds] == [4 * 3] * 4
    assert fmean(optuna_rounds[-1]) < 0.6 * fmean(random_errors)


def test_returns_rank_highest_first_including_zero_and_negative_values(tmp_path):
    returns = {8: -30, 16: 0, 32: None, 64: -2.5}
    document = {"settings": PETTINGZOO_SETTINGS, "space": {"hidden": list(returns)}, "seeds": 1}
    simulate_sweep(document, lambda values, _: returns[values["hidden"]]).save(tmp_path)
    assert '"mean_return": -30' in (tmp_path / "sweep.json").read_text()
    record = SweepRecord.load(tmp_path)
    assert record.find_best_configuration().values == {"hidden": 16}
    assert [[row[1], row[3]] for row in build_ranking_table(record)] == [
        ["Configuration", "Validation mean return"],
        ["hidden=16", "0"],
        ["hidden=64", "-2.5"],
        ["hidden=8", "-30"],
        ["hidden=32", "-"],
    ]


def test_integer_setting_gets_integer_samples():
    record = simulate_sweep({"space": {"hidden": {"loguniform": [8, 99]}}, "samples": 4}, lambda *_: 1)
    assert {type(configuration.values["hidden"]) for configuration in record.configurations} == {int}


@pytest.mark.parametrize(("settings", "sign"), [({}, 1), (PETTINGZOO_SETTINGS, -1)], ids=["delay", "return"])
def test_optuna_converges_where_random_search_does_not(settings, sign):
    def sum_late_errors(search):
        space = {"discount": {"uniform": [0, 1]}, "bins": {"choice": [[1], [1, 2]]}}
        document = {"settings": settings, "space": space, "samples": 30, "seeds": 1, "search": search}
        record = simulate_sweep(document, lambda values, _: sign * (1 + abs(values["discount"] - 0.8)))
        return sum(abs(configuration.values["discount"] - 0.8) for configuration in record.configurations[15:])

    assert sum_late_errors("optuna") < 0.6 * sum_late_errors("random")
