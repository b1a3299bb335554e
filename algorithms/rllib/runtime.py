"""The only module that starts Ray or joins a cluster. Importing it imports neither Ray nor torch."""

import atexit
import contextlib
import fcntl
import importlib
import logging
import math
import os
import secrets
import shutil
import site
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

MAX_DIRECTORY_LENGTH = 39
"""Ray appends up to 68 bytes to its temporary directory, and the path of a Unix socket is limited to 107."""

_LOCAL_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every platform, this makes Ray listen on loopback only
    "RAY_AUTH_MODE": "token",
    # Ray would start one worker per CPU without this job's environment, which no task could use.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_worker_niceness": "0",  # at Ray's default, any other busy process starves the workers
}
_OBJECT_STORE_BYTES = 2**30  # only fragments and weights pass through the object store
_CONNECT_TIMEOUT_S = 5
_LOCK_FILE_NAME = ".marl-traffic.lock"  # as in `envs.temporary_files`, which this package may not import


def start_ray(workers: int = 0, dashboard: bool = False, temporary_directory: Path | None = None) -> bool:
    """Start a local Ray that listens on loopback only and opens no outside connection, unless Ray is running.

    By default, Ray listens on every interface and queries the cloud metadata addresses.

    Args:
        workers: The number of worker processes that start importing RLlib at once, in parallel with the caller.
        dashboard: Whether to serve Ray's dashboard on loopback.
        temporary_directory: An existing directory for Ray's sockets and logs, which the caller removes. Its path
            may have at most `MAX_DIRECTORY_LENGTH` bytes. By default, a new directory that is removed at exit.

    Returns:
        Whether this call started Ray.
    """
    if is_running():
        return False
    os.environ.update(_LOCAL_ENVIRONMENT)
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    import ray

    from marl_traffic.algorithms.rllib import private, raylet_watchdog

    private.restrict_to_loopback()
    directory, real_home = temporary_directory or _create_short_directory(), str(Path.home())
    # Ray skips the metadata addresses only if its HOME holds a cluster config. Workers get the real HOME back.
    (directory / "ray_bootstrap_config.yaml").write_text("{}")
    with _override_environment(HOME=str(directory), PYTHONUSERBASE=site.getuserbase()):
        torch_import = threading.Thread(target=importlib.import_module, args=["torch"])  # ray.init mostly waits
        torch_import.start()
        private.initialise_ray(
            directory,
            address="local",
            num_cpus=max(count_cores(), workers + 1),
            object_store_memory=_OBJECT_STORE_BYTES,
            include_dashboard=dashboard,
            dashboard_host="127.0.0.1",
            log_to_driver=False,
            logging_level=logging.ERROR,
            runtime_env={"env_vars": {"HOME": real_home}},
        )
    raylet_watchdog.start_watchdog(private.get_raylet_pid())
    for _ in range(workers):
        ray.remote(_import_runner).remote()
    torch_import.join()
    return True


def join_ray(address: str) -> bool:
    """Join a running cluster from one of its machines, unless Ray is running. Return whether this call joined.

    Args:
        address: `auto`, or the HOST:PORT of the cluster's head.
    """
    if is_running():
        return False
    if address != "auto":  # Ray would retry an unreachable address for minutes
        host, _, port = address.rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), timeout=_CONNECT_TIMEOUT_S).close()
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys() or (Path.home() / ".ray/auth_token").exists():
        os.environ.setdefault("RAY_AUTH_MODE", "token")
    from marl_traffic.algorithms.rllib import private

    private.initialise_ray(address=address, log_to_driver=False, logging_level=logging.ERROR)
    return True


def needs_ray(workers: int | None) -> bool:
    """Return whether training with `workers` other processes, learners included, needs Ray."""
    return workers != 0 or is_running()


@contextlib.contextmanager
def without_ray() -> Iterator[None]:
    """Run RLlib in this process alone, which saves the time to start and stop Ray."""
    os.environ.update(_LOCAL_ENVIRONMENT)
    from marl_traffic.algorithms.rllib import private

    private.restrict_to_loopback()
    with private.disable_auto_init():
        yield


def is_running() -> bool:
    """Return whether this process is connected to Ray."""
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def is_cluster() -> bool:
    """Return whether Ray is running and may schedule work on other machines."""
    return is_running() and sys.modules["ray"].util.get_node_ip_address() != "127.0.0.1"


def count_learner_gpus(device: str, learner_count: int) -> float:
    """Return the GPUs that each of `learner_count` learners reserves for the setting `device`.

    On a cluster each gets a whole one. On one machine they share those that it has.
    """
    if device == "cpu":
        return 0
    import torch

    if is_cluster():
        return int(device == "cuda" or torch.cuda.is_available())
    if not torch.cuda.is_available():
        return 0
    learners_per_gpu = math.ceil(max(learner_count, 1) / torch.cuda.device_count())
    return math.floor(1000 / learners_per_gpu) / 1000  # rounded down, so that the fractions fit after Ray rounds them


def count_ray_cpus() -> float:
    """Return the CPUs of the running Ray, or infinity if it has yet to be started with as many as are needed."""
    return float(sys.modules["ray"].cluster_resources().get("CPU", 0)) if is_running() else math.inf


def count_cores() -> int:
    """Return the number of cores that this process may use, within any container limit."""
    from loky import cpu_count

    return int(cpu_count())


def _import_runner() -> None:
    importlib.import_module("marl_traffic.algorithms.rllib.runner")


def _create_short_directory() -> Path:
    """Create a directory in TMPDIR, or in /tmp if that path would be too long, and remove it at exit."""
    directory = tempfile.mkdtemp(prefix="marl-")
    if len(os.fsencode(directory)) > MAX_DIRECTORY_LENGTH:
        Path(directory).rmdir()
        directory = tempfile.mkdtemp(prefix="marl-", dir="/tmp")
    # If this process is killed, the next `marl` command finds the lock released and removes the directory.
    lock_descriptor, lock_file = tempfile.mkstemp(dir=directory)
    fcntl.flock(lock_descriptor, fcntl.LOCK_EX)
    Path(lock_file).rename(Path(directory, _LOCK_FILE_NAME))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    atexit.register(sys.modules["ray"].shutdown)  # runs first, so that Ray writes no log after the removal
    return Path(directory)


@contextlib.contextmanager
def _override_environment(**variables: str) -> Iterator[None]:
    original_values = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(original_values)
