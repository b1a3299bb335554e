"""`ray up` on hosts in network namespaces, following docs/cluster.md. `make test-cluster` runs this.

`aws.yaml` runs with autoscaler v2 and Ray's AWS provider, against moto. Its tests share one cluster.
"""

import json
import logging
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import boto3
import pytest
from cluster_hosts import AWS_VARIABLES, ROOT, SERVER_ADDRESS, HostNetwork, InstanceRunner
from gcs_emulator import serve_gcs_bucket
from moto.server import ThreadedMotoServer
from scenarios import write_crossroads

from marl_traffic.config.yaml_files import read_yaml

TIMEOUT_S = 900
REGION = "us-west-2"
HEAD = "head-0"
LEARNER_TITLE = "_WrappedExecutable"  # the actor class in which RLlib runs a learner
# After a few checkpoints, a Ray worker waits while the file `block` exists, so that a host is lost during training.
USER_MODULE = """
import pathlib, socket, sys, time
call_count = 0
def queue(traffic):
    global call_count
    call_count += 1
    shared_directory = pathlib.Path("/mnt/shared")
    while call_count == 100 and "default_worker" in sys.argv[0] and (shared_directory / "block").exists():
        (shared_directory / f"blocked-{socket.gethostname()}").touch()
        time.sleep(1)
    return -traffic.per_agent(traffic.vehicles.queued)
def keep_stage(traffic):
    assert socket.gethostname() != "local-head"
    return traffic.stage
"""
SETTINGS = {"scenario": "city", "reward": "mine:queue", "episodes": 4, "discount": 0.9, "reward_scale": 0.1}
SETTINGS |= {"updates_per_step": 0.1, "validations": 1, "validation_episodes": 1, "confirmation_episodes": 0}
TRAIN = "marl train --config train.yaml --address auto --no-compare"


class Cluster:
    """Runs Ray's commands on one cluster file, as the user does on their own machine."""

    def __init__(self, network, name, config):
        self.network = network
        self.directory = network.directory / f"client-{name}"
        self.file = self.directory / "cluster.yaml"
        self.executor = ThreadPoolExecutor()
        self.directory.mkdir()
        config["auth"] = {"ssh_user": "root", "ssh_private_key": str(network.key_file)}
        self.file.write_text(json.dumps(config))

    def run_ray(self, verb, *arguments, check=True):
        variables = dict.fromkeys(["HOME", "RAY_TMPDIR", "TMPDIR"], str(self.directory))
        completed = subprocess.run(
            [Path(sys.executable).with_name("ray"), verb, self.file, *arguments],
            cwd=ROOT,
            env=os.environ | variables | AWS_VARIABLES | {"RAY_USAGE_STATS_ENABLED": "0"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIMEOUT_S,
        )
        print(completed.stdout)
        assert not (check and completed.returncode), f"`ray {verb}` exited with {completed.returncode}"
        return completed.stdout

    def start(self):
        """Start the cluster, with a scenario and a module that only the head has."""
        job_directory = self.directory / "job"
        write_crossroads(job_directory / "city")
        (job_directory / "mine.py").write_text(USER_MODULE)
        (job_directory / "train.yaml").write_text(json.dumps(SETTINGS))
        (job_directory / "sweep.yaml").write_text(json.dumps({"settings": SETTINGS, "seeds": 2, "test_seeds": 1}))
        self.run_ray("up", "--yes")
        self.run_ray("rsync-up", f"{job_directory}/", "job")
        shutil.rmtree(job_directory)

    def submit_job(self, command, check=True):
        return self.executor.submit(self.run_ray, "exec", f"cd job && {command}", check=check)

    def wait_until(self, condition, job=None):
        """Return the first true result of `condition`. Fail if `job` ends before that."""
        deadline = time.monotonic() + TIMEOUT_S
        while not (result := condition()):
            assert not (job and job.done()), job.result()
            assert time.monotonic() < deadline, f"The condition was still false after {TIMEOUT_S} s."
            time.sleep(1)
        return result

    def list_blocked_hosts(self):
        return [file.name.removeprefix("blocked-") for file in self.network.shared_directory.glob("blocked-*")]

    def count_finished_runs(self, name):
        self.run_ray("rsync-down", f"job/runs/{name}/", str(self.directory / name))
        return sum(json.loads(file.read_text())["finished"] for file in (self.directory / name).rglob("run.json"))


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return HostNetwork(tmp_path_factory.mktemp("hosts"))


@pytest.fixture
def block_file(network):
    (file := network.shared_directory / "block").touch()
    yield file
    for marker in network.shared_directory.iterdir():
        marker.unlink()


def test_local_file_starts_its_workers_and_evaluates_on_them(network):
    config = read_yaml(ROOT / "cluster/local.yaml")
    addresses = [config["provider"]["head_ip"], *config["provider"]["worker_ips"]]
    for name, address in zip(["local-head", "local-1", "local-2"], addresses, strict=True):
        network.start_host(name, address)
    # All hosts share this machine's cores, so each gets a set number.
    config["head_start_ray_commands"][-1] += " --num-cpus=0"
    config["worker_start_ray_commands"][-1] += " --num-cpus=1"
    cluster = Cluster(network, "local", config)
    try:
        cluster.start()
        command = "marl evaluate city --controller mine:keep_stage --seeds 2 --workers 2 --address auto --json"
        assert '"delay_s"' in cluster.submit_job(command).result()
        rejection = cluster.submit_job("RAY_AUTH_MODE=token RAY_AUTH_TOKEN=wrong ray status", check=False).result()
        assert "uthentication" in rejection
        cluster.run_ray("down", "--yes")
        cluster.wait_until(lambda: not network.find_hosts("raylet"))
    finally:
        for name in list(network.hosts):
            network.kill_host(name)


@pytest.fixture(scope="module")
def instance_runner(network):
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name, value in (AWS_VARIABLES | {"MOTO_EC2_LOAD_DEFAULT_AMIS": "false"}).items():
            monkeypatch.setenv(name, value)
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = ThreadedMotoServer(SERVER_ADDRESS, 9000, verbose=False)
        server.start()
        boto3.client("cloudformation", REGION).create_stack(
            StackName="marl-traffic",
            TemplateBody=(ROOT / "cluster/aws-roles.yaml").read_text(),
            Parameters=[{"ParameterKey": "Bucket", "ParameterValue": "results"}],
            Capabilities=["CAPABILITY_NAMED_IAM"],
        )
        public_key = network.key_file.with_suffix(".pub").read_bytes()
        boto3.client("ec2", REGION).import_key_pair(KeyName="key", PublicKeyMaterial=public_key)
        runner = InstanceRunner(network, REGION)
        runner.start()
        yield runner
        runner.is_stopped.set()
        server.stop()


@pytest.fixture(scope="module")
def cloud(network, instance_runner):
    config = read_yaml(ROOT / "cluster/aws.yaml")
    config["provider"]["use_internal_ips"] = True
    config["idle_timeout_minutes"] = 60  # until the last test, so that the others reuse their nodes
    config["head_start_ray_commands"][-1] += " --include-dashboard=false"
    for node_type in config["available_node_types"].values():
        node_type["node_config"]["KeyName"] = "key"
        node_type["resources"]["CPU"] = min(node_type["resources"]["CPU"], 2)
    cluster = Cluster(network, "aws", config)
    cluster.start()
    yield cluster
    cluster.run_ray("down", "--yes")
    cluster.wait_until(lambda: not network.hosts)


def test_training_grows_the_cluster_from_zero_and_moves_to_a_replacement_node(cloud, instance_runner, block_file):
    assert list(cloud.network.hosts) == [HEAD]
    job = cloud.submit_job(f"{TRAIN} --episodes 6 --workers 1 --out runs/train")
    assert cloud.wait_until(cloud.list_blocked_hosts, job) == ["spot-1"]
    instance_runner.has_capacity.clear()
    instance_runner.reclaim_instance("spot-1")
    cloud.wait_until(lambda: HEAD in cloud.list_blocked_hosts(), job)
    instance_runner.has_capacity.set()
    cloud.wait_until(lambda: cloud.network.find_hosts("EnvRunner") - {HEAD}, job)
    block_file.unlink()
    for message in "waiting for the cluster: 0 of 1 CPUs", "is replayed", "shares a CPU", "has moved to a free CPU":
        assert message in job.result()
    assert list(cloud.network.hosts) == [HEAD, "spot-2"]
    assert cloud.count_finished_runs("train") == 1


def test_job_beyond_max_workers_is_rejected(cloud):
    output = cloud.submit_job("marl evaluate city --seeds 20 --workers 17 --address auto", check=False).result()
    assert "the job needs 17 CPUs, and the cluster has at most 16" in output


def test_two_learners_train_on_two_hosts(cloud, block_file):
    job = cloud.submit_job(f"{TRAIN} --episodes 6 --workers 2 --learners 2 --out runs/learners")
    cloud.wait_until(lambda: len(cloud.network.find_hosts(LEARNER_TITLE) - {HEAD}) == 2, job)
    block_file.unlink()
    job.result()
    assert cloud.count_finished_runs("learners") == 1


def test_sweep_on_gcs_survives_the_loss_of_a_host(cloud, instance_runner, block_file):
    rejection = cloud.submit_job("marl sweep sweep.yaml --address auto --out unshared", check=False).result()
    assert "needs shared storage" in rejection
    assert "--storage" in rejection
    with serve_gcs_bucket(SERVER_ADDRESS, "results") as create_uri:
        storage = create_uri("results/new/prefix")
        job = cloud.submit_job(f"marl sweep sweep.yaml --address auto --storage '{storage}' --out runs/sweep")
        instance_runner.reclaim_instance(cloud.wait_until(cloud.list_blocked_hosts, job)[0])
        block_file.unlink()
        assert "To train the best" in job.result()
    assert cloud.count_finished_runs("sweep") == 2
    logs = list(cloud.directory.glob("sweep/trials/*/episodes.csv"))
    assert [len(file.read_text().splitlines()) for file in logs] == [1 + SETTINGS["episodes"]] * 2
    worker_homes = [cloud.network.directory / name for name in cloud.network.hosts if name != HEAD]
    assert not [file for home in worker_homes for file in home.rglob("town.net.xml")]


def test_cuda_launches_the_gpu_node_for_the_learner(cloud, block_file):
    """The node only declares a GPU, so the learner on it falls back to the CPU."""
    assert not [name for name in cloud.network.hosts if name.startswith("gpu")]
    job = cloud.submit_job(f"{TRAIN} --workers 1 --set device=cuda --out runs/gpu")
    (learner_host,) = cloud.wait_until(lambda: cloud.network.find_hosts(LEARNER_TITLE), job)
    assert learner_host.startswith("gpu-learner")
    block_file.unlink()
    assert "finds no GPU" in job.result()
    assert cloud.count_finished_runs("gpu") == 1


def test_idle_workers_are_terminated(cloud):
    assert len(cloud.network.hosts) > 1
    config_file = cloud.network.directory / HEAD / "ray_bootstrap_config.yaml"  # the autoscaler rereads it
    config_file.write_text(re.sub(r'(?<="idle_timeout_minutes": )\d+', "0.1", config_file.read_text()))
    cloud.wait_until(lambda: list(cloud.network.hosts) == [HEAD])
