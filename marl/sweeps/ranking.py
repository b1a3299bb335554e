"""The ranking of a sweep, as a table of text."""

from collections.abc import Sequence
from statistics import fmean

from marl_traffic.envs.objective import DELAY, Objective
from marl_traffic.evaluation.deadlocks import format_deadlock_rate
from marl_traffic.sweeps.record import Configuration, SweepRecord, format_settings


def build_ranking_table(record: SweepRecord) -> list[list[str]]:
    """Return a header row, then one row per configuration, best first. Each task has a column."""
    objective, task_labels = record.objective, [format_settings(task) for task in record.spec.tasks]
    heading = f"Validation {objective.heading[0].lower()}{objective.heading[1:]}"
    result_headers = [f"{heading} {label}".strip() for label in task_labels]
    if objective == DELAY:
        result_headers.append("Deadlocks")
    table = [["Rank", "Configuration", "Learner", *result_headers, "Remark"]]
    for rank, configuration in enumerate(record.rank_configurations(), 1):
        names = configuration.label, record.format_learners(configuration)
        score = record.compute_score(configuration)
        if score is None:
            table.append(["-", *names, *["-"] * len(result_headers), _explain_missing_score(configuration)])
            continue
        cells = [_format_results(configuration.list_results(task), objective) for task in range(len(task_labels))]
        if objective == DELAY:
            cells.append(format_deadlock_rate(score.deadlock_rate))
        table.append([str(rank), *names, *cells, _format_ancestry(configuration)])
    return table


def _format_results(results: Sequence[float], objective: Objective) -> str:
    """Return the mean over seeds, with the range if there are several."""
    mean, low, high = (
        objective.format_value(value).removesuffix(objective.unit).strip()
        for value in (fmean(results), min(results), max(results))
    )
    return f"{mean} ({low} to {high})" if len(results) > 1 else mean


def _format_ancestry(configuration: Configuration) -> str:
    """With PBT, return the numbers of the configurations that trained its weights, in order."""
    numbers = [f"{entry.configuration:03}" for entry in configuration.trials[0].schedule]
    return f"trained by {', then '.join(numbers)}" if numbers else ""


def _explain_missing_score(configuration: Configuration) -> str:
    if failed_trials := [trial for trial in configuration.trials if trial.status == "failed"]:
        seeds = ", ".join(dict.fromkeys(str(trial.seed) for trial in failed_trials))
        return f"seed {seeds} crashed: {failed_trials[0].error}"
    return "stopped early" if configuration.trials[0].status == "stopped" else "not finished"
