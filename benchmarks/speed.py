"""Time and memory of whole commands and of single steps, as ratios to SUMO within one run."""

import json
import statistics
import tempfile
import time
import timeit
from pathlib import Path

from measurement import install_sumo_timer, locate_scenario, measure_command, measure_phases, time_plain_run
from publishing import format_table

import marl_traffic
from marl_traffic.algorithms.rllib.runtime import count_cores
from marl_traffic.envs.signal_control.controllers.greedy import select_max_pressure_actions
from marl_traffic.envs.signal_control.env import TrafficEnv
from marl_traffic.policies.exported import ExportedPolicy

TRAINING_OPTIONS = {"defaults": [], "`--episodes 1`": ["--episodes", 1]}
STEPPING_CASES = [
    ("cologne8", "resco", None),
    ("ingolstadt7", "resco", None),
    ("ingolstadt21", "resco", 1200),
    ("grid", "resco", None),
    ("arterial", "resco", None),
    ("grid", "safe", None),
]
SWEEP_TRIALS = 8
RESCO_IDQN_DELAY_S = 19.3  # its final delay on cologne8, from its own code on this version of SUMO
SHORT_RUN_EPISODES = 1, 2, 3, 4, 6, 8
SHORT_RUN_SEEDS, SHORT_RUN_TEST_SEEDS = 2, 4
DEMO_ARGUMENTS = "train", "grid"  # as in the Makefile
DEMO_PHASES = {
    "": "Start-up and calibration",
    "% training": "Training and validation",
    "% comparing with the baselines": "Comparison with the baselines",
}
LARGE_SCENARIO, LARGE_SECONDS = "grid:32x32", 120


def measure_training(scenario_root):
    rows, plain_run_s = [], time_plain_run(scenario_root)
    for title, options in TRAINING_OPTIONS.items():
        for name in "cologne8", "ingolstadt7":
            scenario, timing = locate_scenario(scenario_root, name)
            with tempfile.TemporaryDirectory() as directory:
                command = ["train", scenario, "--timing", timing, "--no-compare", "--out", directory, *options]
                duration_s, peak_memory_gb = measure_command(*command)
                delay_s = marl_traffic.evaluate(scenario, directory, seeds=4)[directory].delay_s
            figures = [
                f"{delay_s:.1f}",
                f"{duration_s / plain_run_s:.0f}",
                f"{duration_s:.0f}",
                f"{peak_memory_gb:.1f}",
            ]
            rows.append([f"`{name}`, {title}", *figures])
    headers = ["`marl train`", "Delay (s)", f"Plain runs of {plain_run_s:.2f} s", "Seconds", "Peak memory (GB)"]
    return format_table(headers, rows)


def measure_time_to_idqn(scenario_root):
    """Time ever longer runs from scratch, until one length reaches the delay of RESCO's IDQN with every seed."""
    rows, plain_run_s = [], time_plain_run(scenario_root)
    scenario, timing = locate_scenario(scenario_root, "cologne8")
    command = ["train", scenario, "--timing", timing, "--no-compare", "--set", "validation_episodes=0"]
    for episode_count in SHORT_RUN_EPISODES:
        durations_s, delays_s = [], []
        for seed in range(SHORT_RUN_SEEDS):
            with tempfile.TemporaryDirectory() as directory:
                cost = measure_command(*command, "--episodes", episode_count, "--seed", seed, "--out", directory)
                durations_s.append(cost.duration_s)
                evaluation = marl_traffic.evaluate(scenario, directory, seeds=SHORT_RUN_TEST_SEEDS, workers=0)
                delays_s.append(evaluation[directory].delay_s)
            if delays_s[-1] > RESCO_IDQN_DELAY_S:
                break
        duration_s, delays = statistics.mean(durations_s), ", ".join(f"{delay_s:.1f}" for delay_s in delays_s)
        rows.append([episode_count, delays, f"{duration_s / plain_run_s:.0f}", f"{duration_s:.0f}"])
        if max(delays_s) <= RESCO_IDQN_DELAY_S:
            break
    headers = ["Episodes on `cologne8`", "Delay (s) by training seed", f"Plain runs of {plain_run_s:.2f} s", "Seconds"]
    return format_table(headers, rows)


def measure_demo(scenario_root):
    plain_run_s = time_plain_run(scenario_root)
    with tempfile.TemporaryDirectory() as directory:
        costs = measure_phases([*DEMO_ARGUMENTS, "--out", directory], DEMO_PHASES)
    durations_s, utilisations = zip(*costs.values(), strict=True)
    costs["Total"] = sum(durations_s), statistics.fmean(utilisations, durations_s)
    rows = [
        [phase, f"{duration_s / plain_run_s:.0f}", f"{duration_s:.0f}", f"{utilisation:.0%}"]
        for phase, (duration_s, utilisation) in costs.items()
    ]
    return format_table(["`make demo`", f"Plain runs of {plain_run_s:.2f} s", "Seconds", "Core utilisation"], rows)


def measure_memory(_):
    """Train the largest grid on short episodes. Whole episodes also fill the replay buffer, up to `replay_mb`."""
    options = ["--seconds", LARGE_SECONDS, "--episodes", 4, "--set", "validations=1", "--no-compare"]
    with tempfile.TemporaryDirectory() as directory:
        duration_s, peak_memory_gb = measure_command("train", LARGE_SCENARIO, *options, "--out", directory)
    replay_gb = marl_traffic.Config().replay_mb * 2**20 / 1e9
    title = f"`{LARGE_SCENARIO}`, 4 episodes of {LARGE_SECONDS} s"
    row = [title, f"{duration_s:.0f}", f"{peak_memory_gb:.1f}", f"{replay_gb:.1f}"]
    return format_table(["`marl train`", "Seconds", "Peak memory (GB)", "A full replay buffer adds (GB)"], [row])


def measure_step_ratio(array_env, interface, get_sumo_s):
    """Return the time in `interface.step` over that in SUMO, without the last step, which reads the metrics."""
    interface.reset(seed=1)
    total_s, initial_sumo_s = 0, get_sumo_s()
    for _ in range(array_env.episode_steps - 1):
        actions = select_max_pressure_actions(array_env.traffic)
        if interface is not array_env:
            actions = dict(zip(array_env.layout.ids, actions.tolist(), strict=True))
        start_time = time.perf_counter()
        interface.step(actions)
        total_s += time.perf_counter() - start_time
    array_env.close()
    return total_s / (get_sumo_s() - initial_sumo_s)


def measure_stepping(scenario_root):
    from marl_traffic.training.rllib import TrafficMultiAgentEnv

    rows, get_sumo_s = [], install_sumo_timer()
    for name, timing, seconds in STEPPING_CASES:
        scenario, _ = locate_scenario(scenario_root, name)
        rllib_env = TrafficMultiAgentEnv({"scenario": scenario, "timing": timing, "seconds": seconds})
        array_env = rllib_env.parallel_env.core
        approaches_env = TrafficEnv(
            array_env.scenario, array_env.config.model_copy(update={"observation": "approaches"})
        )
        ratios = [
            measure_step_ratio(array_env, interface, get_sumo_s)
            for interface in (array_env, rllib_env.parallel_env, rllib_env)
        ]
        ratios.append(measure_step_ratio(approaches_env, approaches_env, get_sumo_s))
        rows.append([f"`{name}`", f"`{timing}`", *(f"{ratio:.2f}" for ratio in ratios)])
    return format_table(["Step time / SUMO's", "Timing", "Arrays", "PettingZoo", "RLlib", "Arrays, `approaches`"], rows)


def measure_commands(scenario_root):
    plain_run_s = time_plain_run(scenario_root)
    small, _ = locate_scenario(scenario_root, "cologne1")
    large, _ = locate_scenario(scenario_root, "ingolstadt21")
    tiny_run = {"scenario": "grid:2x2", "seconds": 60, "episodes": 2, "validations": 1, "validation_episodes": 1}
    with tempfile.TemporaryDirectory() as directory:
        sweep_file = {"settings": tiny_run, "space": {"hidden": [8, 16]}, "seeds": 25, "test_seeds": 2}
        sweep_directory = marl_traffic.sweep(sweep_file, out=f"{directory}/sweep").path
        trial_directory, model_file = sweep_directory / "trials/001-seed-0", f"{directory}/policy.onnx"
        Path(directory, "one.yaml").write_text(json.dumps({"settings": tiny_run, "seeds": 1, "test_seeds": 0}))
        replay_options = ["--out", f"{directory}/replay.html", "--out", f"{directory}/replay.gif"]
        commands = {
            "`--help`": ["--help"],
            "`inspect`, `cologne1`": ["inspect", small],
            "`inspect`, `ingolstadt21`": ["inspect", large],
            "`inspect`, `grid:32x32` for 300 s": ["inspect", "grid:32x32", "--seconds", 300],
            "`evaluate`, `pretrained` on `cologne1`": ["evaluate", small, "--controller", "pretrained"],
            "`evaluate`, 2 seeds of `ingolstadt21`": ["evaluate", large, "--controller", "max-pressure", "--seeds", 2],
            "`sweep`, one tiny trial": ["sweep", f"{directory}/one.yaml", "--out", f"{directory}/one"],
            "`train --resume`, a finished run": ["train", "--resume", "--no-compare", "--out", trial_directory],
            "`report`, 1 run": ["report", trial_directory, "--out", f"{directory}/1.html"],
            "`report`, 50 runs": ["report", sweep_directory, "--out", f"{directory}/50.html"],
            "`watch`, `cologne1`": ["watch", small, *replay_options],
            "`export`, `ingolstadt21`": ["export", "pretrained", "--scenario", large, "--out", model_file],
        }
        durations_s = {title: measure_command(*arguments).duration_s for title, arguments in commands.items()}
        rows = [[title, f"{seconds / plain_run_s:.1f}", f"{seconds:.2f}"] for title, seconds in durations_s.items()]
        rows.append(["One decision of that export", "", f"{time_exported_decision(large, model_file):.5f}"])
    return format_table(["Command", f"Plain runs of {plain_run_s:.2f} s", "Seconds"], rows)


def time_exported_decision(scenario, model_file):
    with marl_traffic.make_env(scenario, observation="approaches") as env:
        select_actions = (
            ExportedPolicy.load(model_file).create_controller("", env.scenario, marl_traffic.Config()).decide()
        )
        env.reset(1)
        return statistics.median(timeit.repeat(lambda: select_actions(env.traffic), number=1, repeat=200))


def measure_sweeping(_):
    """Compare a sweep with as many separate runs, extrapolated from two commands and from one call without start-up."""
    settings = {"scenario": "grid:2x2", "seconds": 1200, "episodes": 6, "workers": 0}
    with tempfile.TemporaryDirectory() as directory:
        config_file, sweep_file = Path(directory, "run.yaml"), Path(directory, "sweep.yaml")
        config_file.write_text(json.dumps(settings))
        sweep_file.write_text(json.dumps({"settings": settings, "seeds": SWEEP_TRIALS, "test_seeds": 0}))
        train_command = ["train", "--config", config_file, "--no-compare"]
        command_s = statistics.mean(
            measure_command(*train_command, "--seed", seed, "--out", f"{directory}/{seed}").duration_s
            for seed in range(2)
        )
        marl_traffic.train("grid:1x1", seconds=60, episodes=1, compare=False, out=f"{directory}/warm-up")
        start_time = time.perf_counter()
        marl_traffic.train(config=settings, compare=False, out=f"{directory}/call")
        call_s = time.perf_counter() - start_time
        sweep_s = measure_command("sweep", sweep_file, "--out", f"{directory}/sweep").duration_s
        smoke_s = measure_command("sweep", "smoke", "--out", f"{directory}/smoke").duration_s
    rows = [[f"A sweep of {SWEEP_TRIALS} short trials", f"{sweep_s:.0f}", ""]]
    for title, run_s in ("As separate commands", command_s), ("The same without start-up", call_s):
        total_s = SWEEP_TRIALS * run_s
        rows.append([title, f"{total_s:.0f}", f"{sweep_s / (total_s / count_cores()):.2f}"])
    rows.append(["`marl sweep smoke`", f"{smoke_s:.0f}", ""])
    return format_table(["Work", "Seconds", "Sweep / (this / cores)"], rows)


TABLES = {
    "training": measure_training,
    "time-to-idqn": measure_time_to_idqn,
    "demo": measure_demo,
    "memory": measure_memory,
    "stepping": measure_stepping,
    "commands": measure_commands,
    "sweeping": measure_sweeping,
}
