"""Remote learners on a real Ray: references, sharded checkpoints, and the loss of a learner or a runner."""

import copy

import games
import numpy as np
import pytest
import ray
from games import TRAINING_SETTINGS, IrregularGame

from marl_traffic.algorithms.rllib import private
from marl_traffic.algorithms.rllib.algorithm import MultiAgentAlgorithm

SETTINGS = TRAINING_SETTINGS | {"algo": "qmix", "episodes": 8, "hidden": 8, "batch_size": 24, "fragment": 4}
SETTINGS |= {"updates_per_step": 0.1, "priority": 0.5, "recurrent": True, "stagger": True, "validation_episodes": 3}


@pytest.fixture(scope="module")
def algorithm(ray_running):
    ray.cloudpickle.register_pickle_by_value(games)
    config = MultiAgentAlgorithm.get_default_config().environment(IrregularGame).training(**SETTINGS)
    algorithm = config.env_runners(num_env_runners=2).learners(num_learners=2).build_algo()
    yield algorithm
    algorithm.stop()
    ray.cloudpickle.unregister_pickle_by_value(games)


def train_to_end(algorithm):
    """Return the weights, and the episodes and losses that the iterations reported."""
    results = [algorithm.train()]
    while not results[-1]["done"]:
        results.append(algorithm.train())
    return copy.deepcopy(dict(algorithm.latest_weights)), [
        (result["episodes"], result.get("loss")) for result in results
    ]


@pytest.fixture(scope="module")
def reference(algorithm):
    """The result of an undisturbed run, its snapshots, and the types of the fragments that the driver held."""
    snapshots, fragment_types = [algorithm.create_snapshot()], set()

    def record_round():
        fragment_types.update(map(type, algorithm._state.pending_fragments))
        snapshots.append(algorithm.create_snapshot())

    algorithm.on_fragment = record_round
    result = train_to_end(algorithm)
    algorithm.on_fragment = lambda: None
    return result, snapshots, fragment_types


def test_fragments_pass_by_reference_into_disjoint_replay_shards(reference):
    _, snapshots, fragment_types = reference
    assert fragment_types == {ray.ObjectRef}
    training, shards = snapshots[-1]["training"], snapshots[-1]["updater"]["shards"]
    shard_sizes = [np.count_nonzero(shard["replay"]["step_counts"]) for shard in shards]
    pending_count = sum(len(fragment["rewards"]) for fragment in training["pending_fragments"])
    assert min(shard_sizes) > 0
    assert sum(shard_sizes) == training["step_count"] - pending_count
    np.testing.assert_equal(shards[0]["networks"], shards[1]["networks"])


def test_validation_and_evaluation_do_not_interrupt_running_episodes(algorithm, reference, monkeypatch):
    algorithm.restore_snapshot(reference[1][0])
    call_runners, busy_counts = algorithm.runner_pool.call_runners, []

    def check_call(method, kwargs_by_runner, **options):
        if method != "sample_in_parts":
            histories = zip(algorithm.runner_pool.remote_ids, algorithm._state.running_episodes, strict=True)
            busy_ids = {runner_id for runner_id, history in histories if history}
            assert not busy_ids & kwargs_by_runner.keys()
            busy_counts.append(len(busy_ids))
        return call_runners(method, kwargs_by_runner, **options)

    monkeypatch.setattr(algorithm.runner_pool, "call_runners", check_call)
    while not algorithm.train()["done"]:
        algorithm.evaluate()
    assert max(busy_counts) > 0


def test_snapshot_resumes_to_same_weights(algorithm, reference):
    (expected_weights, _), snapshots, _ = reference
    algorithm.restore_snapshot(snapshots[len(snapshots) // 2])
    np.testing.assert_equal(train_to_end(algorithm)[0], expected_weights)


def test_rllib_checkpoint_holds_every_shard(algorithm, reference, tmp_path):
    (expected_weights, _), snapshots, _ = reference
    algorithm.restore_snapshot(snapshots[len(snapshots) // 3])
    algorithm.save_to_path(tmp_path)
    algorithm.restore_snapshot(snapshots[0])
    algorithm.restore_from_path(tmp_path)
    np.testing.assert_equal(train_to_end(algorithm)[0], expected_weights)


def test_loss_of_a_learner_and_a_runner_changes_no_result(algorithm, reference, monkeypatch):
    expected, snapshots, _ = reference
    monkeypatch.setattr("marl_traffic.algorithms.rllib.algorithm.MAX_ROLLBACK", 1)  # roll back over whole iterations
    algorithm.restore_snapshot(snapshots[0])
    learner_faults, runner_faults = [], []
    algorithm.learner_pool.on_fault, algorithm.runner_pool.on_fault = learner_faults.append, runner_faults.append
    # The request for CPUs is refused, so the new learners share those of the runners.
    requests = []
    algorithm.learner_pool.wait_for_bundles = lambda bundles: bool(requests.append(bundles))
    algorithm.learner_pool._group_arguments["config"].num_cpus_per_learner = 1
    victims = [
        private.get_remote_learners(algorithm.learner_group)[1],
        private.get_remote_runners(algorithm.env_runner_group)[1],
    ]

    def kill_victims():
        while victims and algorithm.progress > 0.6:
            ray.kill(victims.pop())

    algorithm.on_fragment = kill_victims
    np.testing.assert_equal(train_to_end(algorithm), expected)
    assert (len(learner_faults), len(runner_faults)) == (1, 1)
    assert requests == [[{"CPU": 1}] * 2]
