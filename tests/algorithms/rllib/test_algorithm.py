"""The training loop: validation, progress, resumption, retries and divergence."""

import copy
import itertools

import numpy as np
import pytest
from games import IrregularGame, MatchingGame, build_algorithm, train_algorithm

from marl_traffic.algorithms.errors import DivergenceError
from marl_traffic.algorithms.rllib.runner_pool import MAX_ATTEMPTS

SHORT_TRAINING = {"episodes": 4, "hidden": 8, "updates_per_step": 0.1, "validation_episodes": 1}


def assert_equal_weights(weights, expected):
    assert all((weights[key] == values).all() for key, values in expected.items())


def build_faulty_game(apply_fault, fault_steps):
    """Return a game class that passes the step results at the given lifetime steps through `apply_fault`."""
    lifetime_steps = itertools.count()

    class FaultyGame(MatchingGame):
        def step(self, actions):
            result = super().step(actions)
            return apply_fault(*result) if next(lifetime_steps) in fault_steps else result

    return FaultyGame


def raise_crash(*_):
    raise ConnectionError("the simulator died")


@pytest.mark.parametrize(("direction", "select_best"), [("max", max), ("min", min)])
def test_best_policy_follows_objective_direction(direction, select_best):
    class DirectedGame(IrregularGame):
        def get_spec(self):
            return super().get_spec() | {"objective_direction": direction}

    algorithm = build_algorithm(DirectedGame, episodes=6, validations=6, validate_from=0, validation_episodes=3)
    results = [algorithm.train() for _ in range(6)]
    objectives = [result["latest_validation_mean_reward"] for result in results]
    assert min(objectives) < max(objectives) <= 0
    assert results[-1]["validation_mean_reward"] == algorithm.best_policy.objective == select_best(objectives)


def test_policy_without_failures_is_kept_although_a_later_one_has_a_better_objective():
    class RiskyGame(MatchingGame):
        """A policy that matches every bit fails on one seed in four, but not on the first. Training always fails."""

        def get_spec(self):
            return super().get_spec() | {"failure_name": "failures"}

        def reset(self, seed):
            self.seed = seed
            return super().reset(seed)

        def metrics(self):
            metrics = super().metrics()
            is_training = self.seed >= 2_000_000
            return metrics | {"failures": int(is_training or (self.seed % 4 == 3 and metrics["mean_reward"] > 0.78))}

    settings = {"episodes": 3, "validations": 3, "validate_from": 0, "validation_episodes": 1, "epsilon_end": 0}
    settings |= {"updates_per_step": 0.05, "lr_end": 1, "lr": 0.01}
    unconfirmed = train_algorithm(RiskyGame, confirmation_episodes=0, **settings).best_policy
    confirmed = train_algorithm(RiskyGame, confirmation_episodes=4, **settings).best_policy
    assert unconfirmed.objective == 1
    assert confirmed.objective < 0.78
    assert [metrics["failures"] for metrics in confirmed.confirmation] == [0] * 4


@pytest.mark.parametrize(
    ("algo", "expected_names"),
    [
        ("shared-dqn", {"q_value", "td_error", "epsilon", "loss_td"}),
        ("qmix", {"q_value", "td_error", "epsilon", "loss_td", "loss_joint"}),
        ("maddpg", {"q_value", "td_error", "epsilon", "loss_td", "loss_actor", "entropy"}),
        (
            "mappo",
            {"entropy", "kl", "clip_fraction", "explained_variance", "loss_policy", "loss_value", "loss_entropy"},
        ),
    ],
)
def test_loss_is_the_sum_of_the_reported_terms(algo, expected_names):
    result = build_algorithm(MatchingGame, algo=algo, **SHORT_TRAINING).train()
    diagnostics = result["diagnostics"]
    assert diagnostics.keys() == expected_names | {"gradient_norm"}
    terms = [value for name, value in diagnostics.items() if name.startswith("loss_")]
    assert result["loss"] == pytest.approx(sum(terms), abs=1e-5)


def test_progress_is_monotonic_and_exact_with_varying_episode_lengths():
    algorithm, fractions = build_algorithm(IrregularGame, fragment=3, **SHORT_TRAINING), []
    algorithm.on_fragment = lambda: fractions.append(algorithm.progress)
    for episode in range(1, 5):
        algorithm.train()
        assert fractions[-1] == episode / 4
    assert fractions == sorted(fractions)


@pytest.mark.parametrize(
    "settings",
    [
        {"algo": "qmix", "recurrent": True, "priority": 0.5},
        {"algo": "mappo", "recurrent": True, "update_size": 20, "epochs": 1},
        {"algo": "sarsa"},
    ],
    ids=str,
)
def test_snapshot_resumes_to_same_weights(settings):
    settings = {**SHORT_TRAINING, "fragment": 4, **settings}
    original, snapshots = build_algorithm(IrregularGame, **settings), []
    original.on_fragment = lambda: snapshots.append(copy.deepcopy(original.create_snapshot()))
    while not original.train()["done"]:
        pass
    for snapshot in snapshots[1::4]:
        resumed = build_algorithm(IrregularGame, **settings)
        resumed.restore_snapshot(snapshot)
        while not resumed.train()["done"]:
            pass
        assert_equal_weights(resumed.latest_weights, original.latest_weights)


@pytest.mark.parametrize("fault_step", [130, 330], ids=["training", "validation"])
def test_crash_of_local_environment_is_retried_with_same_result(fault_step):
    settings = SHORT_TRAINING | {"episodes": 3, "validations": 1}
    algorithm, faults = build_algorithm(build_faulty_game(raise_crash, {fault_step}), **settings), []
    algorithm.runner_pool.on_fault = faults.append
    while not algorithm.train()["done"]:
        pass
    expected = train_algorithm(MatchingGame, **settings)
    assert list(map(type, faults)) == [ConnectionError]
    assert_equal_weights(algorithm.latest_weights, expected.latest_weights)
    assert algorithm.best_policy.objective == expected.best_policy.objective


def test_repeated_crash_is_raised():
    with pytest.raises(ConnectionError):
        train_algorithm(build_faulty_game(raise_crash, range(MAX_ATTEMPTS)))


@pytest.mark.parametrize("algo", ["shared-dqn", "sarsa"])
def test_overflowing_reward_scale_stops_before_first_checkpoint(algo):
    algorithm = build_algorithm(MatchingGame, algo=algo, reward_scale=1e40)
    algorithm.on_fragment = lambda: pytest.fail("a checkpoint could have been taken")
    with pytest.raises(DivergenceError, match=r"reward_scale=1e\+40 are not finite in float32. Lower reward_scale"):
        algorithm.train()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("settings", "reward", "message"),
    [
        ({}, np.nan, "In episode 4, the environment returned a reward that is NaN or infinite"),
        ({"algo": "sarsa", "discount": 1, "lr": 1}, 3e38, "Training diverged after .* Lower reward_scale"),
        ({"priority": 0.5, "n_step": 3, "discount": 1}, 3e38, "Training diverged after .* the loss is"),
    ],
)
def test_divergence_keeps_last_finite_weights(settings, reward, message):
    def replace_rewards(observation, rewards, *flags):
        return observation, np.full_like(rewards, reward), *flags

    # Three training episodes and one validation take 400 steps.
    algorithm = build_algorithm(build_faulty_game(replace_rewards, range(400, 500)), **SHORT_TRAINING | settings)
    for _ in range(3):
        algorithm.train()
    best_policy = algorithm.best_policy
    with pytest.raises(DivergenceError, match=message):
        algorithm.train()
    assert algorithm.best_policy is best_policy is not None
    assert all(np.isfinite(values).all() for values in algorithm.latest_weights.values())
