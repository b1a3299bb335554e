"""Jobs that request resources from a running Ray. `make test-cluster` does the same with an autoscaler."""

import contextlib
import shutil
import types

import pytest
from commands import wait_until
from scenarios import write_crossroads

import marl_traffic
from marl_traffic import InputError
from marl_traffic.cluster import capacity, tasks
from marl_traffic.cluster.limits import ClusterLimits, get_cluster_limits

pytestmark = pytest.mark.usefixtures("ray_running")

CPU = {"CPU": 1}
TRAINING = {"seconds": 60, "episodes": 3, "discount": 0.9, "reward_scale": 0.1, "address": "auto"}


@pytest.fixture(autouse=True)
def _poll_quickly(monkeypatch):
    monkeypatch.setattr(capacity, "POLL_INTERVAL_S", 0.05)


@contextlib.contextmanager
def reserve_all_cpus():
    import ray

    group = ray.util.placement_group([{"CPU": get_cluster_limits().cpu_count}])
    assert group.wait(timeout_seconds=60)
    try:
        yield lambda: ray.util.remove_placement_group(group)
    finally:
        ray.util.remove_placement_group(group)


def count_placement_groups():
    import ray

    return sum(group["state"] != "REMOVED" for group in ray.util.placement_group_table().values())


def test_request_reports_progress_until_cpus_are_free_and_is_released():
    descriptions = []
    with reserve_all_cpus() as release_cpus:

        def on_progress(fraction, description):
            descriptions.append(description)
            if "0 of 2" in description:
                release_cpus()

        capacity.wait_for_capacity([CPU] * 2, on_progress)
        assert "waiting for the cluster: 0 of 2 CPUs are free" in descriptions
        assert count_placement_groups() == 0


def test_training_times_out_instead_of_running_on_the_head(tmp_path, monkeypatch):
    monkeypatch.setenv(capacity.TIMEOUT_VARIABLE, "0.3")
    with reserve_all_cpus():
        with pytest.raises(TimeoutError, match=r"within 0\.3 s: . of 1 CPUs are free"):
            marl_traffic.train("grid:2x2", out=tmp_path / "run", **TRAINING)
        assert count_placement_groups() == 1
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("bundle", "message"), [(CPU, "workers: the job needs 999 CPUs"), ({"GPU": 1}, "device: ")])
def test_request_beyond_the_maximum_size_is_rejected(bundle, message):
    with pytest.raises(InputError, match=message):
        capacity.wait_for_capacity([bundle] * 999, on_progress=pytest.fail)


@pytest.mark.parametrize("text", ["soon", "0", "nan"])
def test_invalid_timeout_is_rejected(monkeypatch, text):
    monkeypatch.setenv(capacity.TIMEOUT_VARIABLE, text)
    with pytest.raises(InputError, match=capacity.TIMEOUT_VARIABLE):
        capacity.get_capacity_timeout_s()


def test_job_waits_for_the_first_undeclared_node(monkeypatch):
    states = (ClusterLimits([CPU] * node_count, undeclared_node_count=2) for node_count in (1, 1, 2))
    monkeypatch.setattr(capacity, "get_cluster_limits", states.__next__)
    notes = []
    capacity.wait_for_first_worker(notes.append)
    assert notes == [
        "Waiting for the first of the cluster's 2 worker machines to join.",
        "1 of the cluster's 2 worker machines have not joined yet.",
    ]


def test_evaluation_on_a_cluster_needs_no_local_files_and_gives_the_same_result(tmp_path, monkeypatch):
    write_crossroads(tmp_path / "city")
    (tmp_path / "cluster_rule.py").write_text("def decide(traffic):\n    return traffic.stage\n")
    monkeypatch.chdir(tmp_path)
    arguments = {"controllers": ["fixed", "cluster_rule:decide"], "seeds": 2, "seconds": 60}
    expected = marl_traffic.evaluate("city", workers=0, **arguments)
    create_shared_inputs = tasks._SharedInputs

    def delete_scenario(*fields):
        shutil.rmtree(tmp_path / "city")
        monkeypatch.setattr(tasks, "_SharedInputs", create_shared_inputs)
        return create_shared_inputs(*fields)

    monkeypatch.setattr(tasks, "_SharedInputs", delete_scenario)
    assert marl_traffic.evaluate("city", workers=1, address="auto", **arguments).to_json() == expected.to_json()
    assert not (tmp_path / "city").exists()


@pytest.mark.parametrize(("arguments", "message"), [({"keep": "outputs"}, "--keep"), ({"workers": 0}, "workers=0")])
def test_evaluation_rejects_what_cannot_run_on_a_cluster(arguments, message):
    with pytest.raises(InputError, match=message):
        marl_traffic.evaluate("grid:2x2", "fixed", seconds=60, address="auto", **arguments)


def test_displaced_runner_moves_to_a_free_cpu(monkeypatch):
    """The actors are minimal, since each real runner would spend seconds on its imports."""
    import ray

    from marl_traffic.algorithms.rllib import private, runner_pool

    @ray.remote
    class Runner:
        def ping(self):
            return ray.get_runtime_context().get_assigned_resources().get("CPU", 0)

    created_actors = []

    def create_runner(group, runner_id, cpu_count):
        created_actors.append(Runner.options(num_cpus=cpu_count).remote())
        return created_actors[-1]

    def get_reserved_cpu_count():
        return pool.call_runners("ping", {1: {}})[1]

    monkeypatch.setattr(private, "create_runner", create_runner)
    monkeypatch.setattr(runner_pool, "REPLACEMENT_TIMEOUT_S", 0.1)
    actors, notes, faults = {1: create_runner(None, 1, cpu_count=1)}, [], []
    pool = runner_pool.EnvRunnerPool(
        types.SimpleNamespace(_worker_manager=types.SimpleNamespace(_actors=actors, actors=actors.copy))
    )
    pool.on_note, pool.on_fault = notes.append, faults.append
    ray.kill(actors[1])
    with reserve_all_cpus():
        assert get_reserved_cpu_count() == 0
        lost_replacement = created_actors[1]
        ray.kill(lost_replacement)  # as if its node were lost too
        wait_until(lambda: get_reserved_cpu_count() == 0 and len(created_actors) == 4)
    wait_until(lambda: get_reserved_cpu_count() == 1)
    assert ray.get(actors[1].ping.remote()) == 1
    assert notes == ["Worker 1 shares a CPU until the cluster has a free one.", "Worker 1 has moved to a free CPU."]
    assert len(faults) == 1
    ray.kill(actors[1])
