"""Train RLlib's built-in DQN or PPO on the traffic environment, with one policy for all signals or one each.

python examples/stock_rllib.py ppo --independent
"""

import argparse

from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig

import marl_traffic


def build_algorithm(name, independent, scenario="grid:2x2", seconds=600):
    env_config = {"scenario": scenario, "seconds": seconds}
    # RLlib's policy names may not hold the characters that signal ids often do.
    signals = marl_traffic.make_env(**env_config).layout.ids
    policies = {signal: f"signal_{index}" if independent else "shared" for index, signal in enumerate(signals)}
    if name == "dqn":
        replay = {"type": "MultiAgentEpisodeReplayBuffer", "capacity": 50_000}
        config = DQNConfig().training(replay_buffer_config=replay, num_steps_sampled_before_learning_starts=100)
        config.reporting(min_sample_timesteps_per_iteration=120)
    else:
        config = PPOConfig().training(train_batch_size_per_learner=256, num_epochs=4)
    return (
        config.environment(marl_traffic.register_env(), env_config=env_config)
        .env_runners(num_env_runners=0)
        .multi_agent(policies=set(policies.values()), policy_mapping_fn=lambda signal, *_, **__: policies[signal])
        .build_algo()
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithm", choices=["dqn", "ppo"])
    parser.add_argument("--independent", action="store_true", help="one policy per signal")
    parser.add_argument("--iterations", type=int, default=10)
    options = parser.parse_args()
    algorithm = build_algorithm(options.algorithm, options.independent)
    for iteration in range(options.iterations):
        print(iteration + 1, "return:", algorithm.train()["env_runners"].get("episode_return_mean"))
    algorithm.stop()
