"""How the cost per signal, outside SUMO, changes with the size of the network; and the tables of `scale_out`."""

import pickle
import resource
import time
from typing import NamedTuple

import loky
from measurement import install_sumo_timer
from publishing import format_table
from scale_out import efficiency, estimate, learning, sampling

import marl_traffic

GRID_SIZES = 4, 14, 32
# A set discount and reward_scale turn calibration off.
COMMON_SETTINGS = {"seconds": 100, "fragment": 8, "discount": 0.9, "reward_scale": 0.1}
CASES = [
    {"algo": "shared-dqn"},
    {"algo": "shared-dqn", "communication": "commnet"},
    {"algo": "idqn", "communication": "raw"},
    {"algo": "vdn", "communication": "ic3net"},
    {"algo": "qmix", "communication": "tarmac"},
    {"algo": "maddpg", "communication": "commnet"},
]


class AgentStepCost(NamedTuple):
    sumo_us: float
    sampling_us: float
    """Outside SUMO."""
    learning_us: float
    transferred_bytes: float


def measure_case(grid_size, settings, get_sumo_s):
    """Return the cost per signal and step of sampling, and learning from, the second fragment of an episode."""
    config = marl_traffic.algorithm_config(f"grid:{grid_size}x{grid_size}", **COMMON_SETTINGS, **settings)
    algorithm = config.build_algo()
    request = {"weights": algorithm.latest_weights, "episode": 1, "epsilon": 0.1}
    for fragment_index in 0, 1:  # the first loads SUMO and warms up
        start_time, initial_sumo_s = time.perf_counter(), get_sumo_s()
        fragment = algorithm.env_runner.sample(**request, fragment_index=fragment_index).fragment
        sampled_time = time.perf_counter()
        algorithm.learner_group.update(episodes=[fragment], timesteps={"progress": 0})
        learning_s = time.perf_counter() - sampled_time
    algorithm.stop()
    sumo_s, agent_steps = get_sumo_s() - initial_sumo_s, fragment.rewards.size
    durations_us = [1e6 * seconds for seconds in (sumo_s, sampled_time - start_time - sumo_s, learning_s)]
    return AgentStepCost(*(total / agent_steps for total in (*durations_us, len(pickle.dumps(fragment)))))


def measure_grid(grid_size):
    """Return the cost of each of `CASES`, and the peak memory of the learner's process in GB."""
    marl_traffic.start_ray()
    get_sumo_s = install_sumo_timer()
    costs = [measure_case(grid_size, settings, get_sumo_s) for settings in CASES]
    return costs, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def measure_scaling(_):
    with loky.ProcessPoolExecutor(1) as pool:
        costs_by_size, peaks_gb = zip(*pool.map(measure_grid, GRID_SIZES), strict=True)
    rows = []
    for settings, costs in zip(CASES, zip(*costs_by_size, strict=True), strict=True):
        cells = [f"{cost.sumo_us:.0f} + {cost.sampling_us:.0f} + {cost.learning_us:.0f}" for cost in costs]
        rows.append([" with ".join(f"`{value}`" for value in settings.values()), *cells])
    rows.append(["Bytes per signal and step", *(f"{costs[0].transferred_bytes:.0f}" for costs in costs_by_size)])
    rows.append(["Peak memory of the learner (GB)", *(f"{peak_gb:.1f}" for peak_gb in peaks_gb)])
    return format_table(["µs: SUMO + sampling + learning", *(f"`grid:{size}x{size}`" for size in GRID_SIZES)], rows)


TABLES = {
    "scaling": measure_scaling,
    "runners": sampling.format_sampling_table,
    "learners": learning.format_learner_table,
    "throughput-estimate": estimate.format_estimate_table,
}
DELAY_TABLES = {"sample-efficiency": efficiency.build_table()}
