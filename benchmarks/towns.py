"""Results over many generated towns: the pretrained policy, and the effect of longer training."""

import statistics

from delay import Column, evaluate_cell
from publishing import format_table

from marl_traffic.pretraining.benchmark import compare_on_test_towns
from marl_traffic.pretraining.town_sets import list_test_towns

TOWN_SECONDS = 900
EPISODE_COUNTS = 10, 100


def measure_pretrained_towns(scenario_root, cache_directory, test_seed_count):
    """Compare `pretrained` with the best of the four baselines in each of 50 test towns."""
    seed_count = min(test_seed_count, 3)
    towns = list(compare_on_test_towns("pretrained", 50, TOWN_SECONDS, seed_count, workers=0))
    ratios = [town.delay_ratio for town in towns]
    row = {
        "Towns": len(towns),
        "Beats all four": sum(ratio < 1 for ratio in ratios),
        "Over 3% behind": sum(ratio > 1.03 for ratio in ratios),
        "Delay over the best baseline's: geometric mean": f"{statistics.geometric_mean(ratios):.3f}",
        "Highest": f"{max(ratios):.2f}",
        "Deadlocked episodes": sum(town.deadlocked_episode_count for town in towns),
    }
    return f"{format_table(row.keys(), [row.values()])}\nTest seeds: {seed_count}."


def measure_longer_training(scenario_root, cache_directory, test_seed_count):
    """Train on each of 20 test towns under `resco` timing, which never teleports, for few and for many episodes."""
    columns = [Column("", town.name, {"timing": "resco", "seconds": TOWN_SECONDS}) for town in list_test_towns(20)]

    def evaluate(column, episode_count):
        cell = evaluate_cell(scenario_root, cache_directory, column, {"episodes": episode_count}, test_seed_count, -1)
        return cell["controllers"][0]

    results_by_count = {count: [evaluate(column, count) for column in columns] for count in EPISODE_COUNTS}
    rows = []
    for count, results in results_by_count.items():
        pairs = zip(results, results_by_count[EPISODE_COUNTS[0]], strict=True)
        ratios = [result["delay_s"] / reference["delay_s"] for result, reference in pairs]
        deadlocks = [episode["deadlocks"] > 0 for result in results for episode in result["episodes"]]
        mean_delay_s = statistics.geometric_mean(result["delay_s"] for result in results)
        rows.append([count, f"{mean_delay_s:.1f}", f"{max(ratios):.2f}", f"{sum(deadlocks)} of {len(deadlocks)}"])
    headers = ["Episodes", "Delay (s), geometric mean", "Highest ratio to the first row", "Deadlocked episodes"]
    return f"{format_table(headers, rows)}\nTest seeds: {test_seed_count}."


TABLES = {"pretrained-towns": measure_pretrained_towns, "longer-training": measure_longer_training}
