"""RLlib's callbacks, metrics and evaluation, on the local runner."""

import copy
import itertools
from collections import Counter

import pytest
from games import TRAINING_SETTINGS, IrregularGame, MatchingGame
from ray.rllib.callbacks.callbacks import RLlibCallback

from marl_traffic.algorithms.rllib import callbacks
from marl_traffic.algorithms.rllib.algorithm import MultiAgentAlgorithm
from marl_traffic.algorithms.rllib.runtime import without_ray


class ShortGame(MatchingGame):
    EPISODE_STEPS = 12


def create_config(game_class=ShortGame, **settings):
    settings = TRAINING_SETTINGS | {"episodes": 2, "hidden": 8, "fragment": 5, "batch_size": 8} | settings
    return MultiAgentAlgorithm.get_default_config().environment(game_class).training(**settings)


def build_algorithm(config):
    with without_ray():
        return config.build_algo()


def create_counting_callback(events):
    class CountingCallback(RLlibCallback):
        def on_environment_created(self, **_):
            events.append("environment")

        def on_episode_created(self, **_):
            events.append("created")

        def on_episode_start(self, *, episode, **_):
            events.append("start")
            episode.custom_data["rewards"] = []

        def on_episode_step(self, *, episode, metrics_logger, **_):
            events.append(len(episode))
            episode.custom_data["rewards"].append(sum(episode.get_rewards(-1).values()))
            metrics_logger.log_value("step_calls", 1, reduce="sum")

        def on_episode_end(self, *, episode, metrics_logger, **_):
            events.append("end")
            metrics_logger.log_value("summed_rewards", sum(episode.custom_data["rewards"]), reduce="mean")
            metrics_logger.log_value("episode_return", episode.get_return(), reduce="mean")

    return CountingCallback


EPISODE_EVENTS = ["created", "start", *range(1, 13), "end"]


def test_class_and_callable_callbacks_fire_in_order_and_their_metrics_reach_the_result():
    events, sample_lengths = [], []
    config = create_config(validation_episodes=1, episodes=1).callbacks(
        create_counting_callback(events), on_sample_end=lambda samples, **_: sample_lengths.extend(map(len, samples))
    )
    result = build_algorithm(config).train()
    metrics = result["env_runners"]
    assert events == ["environment", *EPISODE_EVENTS]  # the validation episode fires none
    assert sample_lengths == [5, 5, 2]
    assert metrics["step_calls"] == 12
    expected_return = 2 * 12 * result["mean_reward"]
    assert metrics["summed_rewards"] == metrics["episode_return"] == pytest.approx(expected_return)
    assert metrics["episode_return_mean"] == pytest.approx(expected_return)


@pytest.mark.parametrize("fault_step", [0, 3, 7, 11])
def test_replay_after_a_crash_fires_no_callback_twice(fault_step):
    lifetime_steps, events = itertools.count(), []

    class CrashingGame(ShortGame):
        def step(self, actions):
            if next(lifetime_steps) == fault_step:
                raise ConnectionError("the simulator died")
            return super().step(actions)

    metrics = build_algorithm(create_config(CrashingGame).callbacks(create_counting_callback(events))).train()
    assert events == ["environment", *EPISODE_EVENTS]
    assert metrics["env_runners"]["step_calls"] == 12
    assert metrics["env_runners"]["summed_rewards"] == metrics["env_runners"]["episode_return_mean"]


def test_exception_in_a_callback_is_raised():
    with pytest.raises(ZeroDivisionError):
        build_algorithm(create_config().callbacks(on_episode_step=lambda **_: 1 / 0)).train()


def test_callbacks_do_not_change_training_and_build_no_episodes_when_unused(monkeypatch):
    calls = Counter()
    config = create_config(IrregularGame)
    observed = build_algorithm(copy.deepcopy(config).callbacks(on_sample_end=lambda **_: calls.update(["sample"])))
    observed.train()
    assert calls["sample"]
    monkeypatch.delattr(callbacks, "MultiAgentEpisode")
    plain = build_algorithm(config.callbacks(on_train_result=lambda **_: calls.update(["result"])))
    plain.train()
    assert calls["result"] == 1
    assert all((plain.latest_weights[key] == values).all() for key, values in observed.latest_weights.items())


def test_results_have_the_usual_keys_of_rllib():
    algorithm = build_algorithm(create_config(lr=0.02, lr_end=0.5))
    algorithm.train()
    result = algorithm.train()
    sampling, learning = result["env_runners"], result["learners"]["default_policy"]
    assert (sampling["num_env_steps_sampled"], sampling["num_env_steps_sampled_lifetime"]) == (12, 24)
    assert (sampling["num_episodes"], sampling["num_episodes_lifetime"], sampling["episode_len_mean"]) == (1, 2, 12)
    assert sampling["episode_metrics"] == {"mean_reward": result["mean_reward"]}
    agent_return = pytest.approx(12 * result["mean_reward"])
    assert sampling["agent_episode_returns_mean"] == {"first": agent_return, "second": agent_return}
    assert sampling["module_episode_returns_mean"] == {"default_policy": sampling["episode_return_max"]}
    assert (learning["total_loss"], learning["q_value"]) == (result["loss"], result["diagnostics"]["q_value"])
    assert learning["default_optimizer_learning_rate"] == pytest.approx(0.01)
    assert algorithm.metrics.peek(("env_runners", "num_env_steps_sampled_lifetime")) == 24


def test_evaluation_follows_its_settings_and_does_not_change_training():
    events, evaluations = [], []
    plain = build_algorithm(create_config(episodes=3))
    config = create_config(episodes=3).evaluation(evaluation_interval=2, evaluation_duration=3)
    config.callbacks(
        on_episode_end=lambda env_runner, **_: events.append(env_runner.config.in_evaluation),
        on_evaluate_end=lambda evaluation_metrics, **_: evaluations.append(evaluation_metrics),
    )
    evaluated = build_algorithm(config)
    results = [evaluated.train() for _ in range(3)]
    assert ["evaluation" in result for result in results] == [False, True, False]
    assert events == [False, False, True, True, True, False]
    assert evaluations == [results[1]["evaluation"]]
    assert results[1]["evaluation"]["env_runners"]["num_episodes"] == 3

    for _ in range(3):
        assert plain.evaluate()["env_runners"]["num_episodes"] == 10
        plain.train()
    assert all((plain.latest_weights[key] == values).all() for key, values in evaluated.latest_weights.items())


def test_evaluation_duration_in_timesteps_is_rounded_up_to_episodes():
    config = create_config().evaluation(evaluation_duration=13, evaluation_duration_unit="timesteps")
    assert build_algorithm(config).evaluate()["env_runners"]["num_env_steps_sampled"] == 24
