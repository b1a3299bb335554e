"""Every use of Ray's private API, so that a new Ray release has to be checked against one module."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
import ray
from ray._private import auto_init_hook, ray_constants, worker
from ray.experimental import internal_kv
from ray.job_config import JobConfig

_PATCH_LOCK = threading.RLock()
_KEY_VALUE_NAMESPACE = "marl-traffic"


def restrict_to_loopback() -> None:
    """Apply RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 even if Ray, which reads it once on import, is already imported."""
    ray_constants.ENABLE_RAY_CLUSTER = False


def initialise_ray(temporary_directory: Path | None = None, **options: Any) -> None:
    """Call `ray.init(**options)` with Ray's session files in `temporary_directory`, and an `_IsolatedJobConfig`."""
    ray.init(_temp_dir=temporary_directory and str(temporary_directory), job_config=_IsolatedJobConfig(), **options)


class _IsolatedJobConfig(JobConfig):
    """Keeps the working directory off the workers' import path, unless the driver itself imports from it first.

    Ray puts it at the front, where a `torch.py` in someone else's run directory would be imported by every worker.
    """

    def _serialize(self) -> bytes:
        working_directory = Path.cwd()
        if not sys.path or Path(sys.path[0]).resolve() != working_directory:
            self._py_driver_sys_path: list[str] = [
                entry for entry in self._py_driver_sys_path if Path(entry) != working_directory
            ]
        return super()._serialize()


@contextlib.contextmanager
def disable_auto_init() -> Iterator[None]:
    """Let RLlib run without Ray. With no remote runners it only calls `ray.put`; any other Ray call fails."""
    with _PATCH_LOCK:
        original_auto_connect, original_put = auto_init_hook.enable_auto_connect, ray.put
        auto_init_hook.enable_auto_connect, ray.put = None, lambda value: value
        try:
            yield
        finally:
            auto_init_hook.enable_auto_connect, ray.put = original_auto_connect, original_put


def is_auto_init_disabled() -> bool:
    """Return whether the caller is inside `disable_auto_init`."""
    return auto_init_hook.enable_auto_connect is None


def get_raylet_pid() -> int:
    """Return the process id of the raylet that this process started."""
    return int(worker._global_node.all_processes[ray_constants.PROCESS_TYPE_RAYLET][0].process.pid)


def get_dashboard_url() -> str:
    """Return the HOST:PORT of the running Ray's dashboard."""
    return str(worker.get_dashboard_url())


def find_autoscaling_config() -> Path | None:
    """Return the config file of the running Ray's autoscaler, if one runs on this machine. No API exposes it."""
    address_argument = f"--gcs-address={ray.get_runtime_context().gcs_address}"
    for process in psutil.process_iter(["cmdline"]):
        arguments = process.info["cmdline"] or []
        for argument in arguments if address_argument in arguments else ():
            option, _, path = argument.partition("=")
            if option == "--autoscaling-config":
                return Path(process.cwd(), Path(path).expanduser())
    return None


def get_launch_failure() -> str | None:
    """Return the node type and the cause of the latest launch that failed. Only autoscaler v2 reports them."""
    from ray.autoscaler.v2.sdk import get_cluster_status

    failures = get_cluster_status(ray.get_runtime_context().gcs_address).failed_launches
    if not failures:
        return None
    latest = max(failures, key=lambda launch: launch.failed_ts_s or 0)
    return f"{latest.ray_node_type_name}: {' '.join(str(latest.details).split())}"


def disable_connector_sync(config: Any) -> None:
    """Skip RLlib's state broadcast. `ArrayEnvRunner` has no connectors, and receives weights with each request."""
    config._dont_auto_sync_env_runner_states = True


def get_remote_runners(group: Any) -> dict[int, Any]:
    """Return the actors of an `EnvRunnerGroup` by id. The group's calls drop a failed request, then wait a minute."""
    return dict(group._worker_manager.actors())


def create_runner(group: Any, runner_id: int, cpu_count: float) -> Any:
    """Create an actor for `set_runner`. Enabling Ray's restarts would print a warning at every start."""
    group._remote_args["num_cpus"] = cpu_count
    return group._make_worker(
        env_creator=group._env_creator,
        validate_env=None,
        worker_index=runner_id,
        num_workers=group.num_remote_env_runners(),
        config=group._remote_config_obj_ref,
    )


def set_runner(group: Any, runner_id: int, actor: Any) -> None:
    """Make `actor` the runner `runner_id` of an `EnvRunnerGroup`."""
    group._worker_manager._actors[runner_id] = actor


def get_remote_learners(group: Any) -> list[Any]:
    """Return the actors of a `LearnerGroup` by rank. A local group has none."""
    return list(group._workers or ())


@contextlib.contextmanager
def disable_learner_process_group() -> Iterator[None]:
    """Create a `LearnerGroup` without torch's process group, whose TCP store would listen on every interface."""
    from ray.rllib.core.learner import learner_group
    from ray.train.backend import BackendConfig

    with _PATCH_LOCK:
        original_function = learner_group._get_backend_config
        learner_group._get_backend_config = lambda learner_class: BackendConfig()
        try:
            yield
        finally:
            learner_group._get_backend_config = original_function


def put_shared_value(key: str, value: str | bytes) -> None:
    """Store `value` in the cluster's key-value store, which needs Ray's authentication."""
    internal_kv._internal_kv_put(key, value, namespace=_KEY_VALUE_NAMESPACE)


def get_shared_value(key: str) -> bytes | None:
    """Return the value of `put_shared_value`, or None if there is none yet."""
    value: bytes | None = internal_kv._internal_kv_get(key, namespace=_KEY_VALUE_NAMESPACE)
    return value


class NoLogDirectoryMixin:
    """Stops a `Trainable` outside Tune from creating an empty directory in ~/ray_results."""

    _storage: Any

    def _setup_logdir(self) -> None:
        if self._storage:
            super()._setup_logdir()  # type: ignore[misc]
        else:
            self._logdir = ""
