"""Requesting resources from a cluster's autoscaler, and waiting for them."""

import math
import os
import time
from collections.abc import Callable, Sequence

from marl_traffic.cluster.limits import Resources, get_cluster_limits
from marl_traffic.envs.errors import InputError

TIMEOUT_VARIABLE = "MARL_CAPACITY_TIMEOUT_S"
DEFAULT_TIMEOUT_S = 1200  # a new node boots and then installs its packages, which include CUDA on a GPU node
POLL_INTERVAL_S = 2
_MONITOR_HINT = "`ray monitor FILE` shows the autoscaler's log"


class CapacityTimeoutError(TimeoutError):
    """The cluster did not provide the requested resources in time."""


def get_capacity_timeout_s() -> float:
    """Return the longest time to wait for nodes, or raise `InputError` if `TIMEOUT_VARIABLE` is invalid."""
    text = os.environ.get(TIMEOUT_VARIABLE, str(DEFAULT_TIMEOUT_S))
    try:
        timeout_s = float(text)
    except ValueError:
        timeout_s = math.nan
    if not timeout_s > 0:
        raise InputError(f"{TIMEOUT_VARIABLE} must be a positive number of seconds, not '{text}'.")
    return timeout_s


def wait_for_capacity(bundles: Sequence[Resources], on_progress: Callable[[float, str], None]) -> None:
    """Grow the cluster until `bundles` fit into its free resources. The caller then starts its actors or tasks.

    The request is a placement group, which is removed on return. Unlike `request_resources`, it adds to the requests
    of other jobs, and Ray removes it if this process is killed, so that the nodes are not kept for ever.

    Raises:
        InputError: `bundles` exceed the cluster's maximum size.
        CapacityTimeoutError: They were not free within `get_capacity_timeout_s()`.
    """
    import ray

    if not bundles:
        return
    required = {name: sum(bundle.get(name, 0) for bundle in bundles) for name in ("CPU", "GPU")}
    _check_limits(bundles, required)
    timeout_s = get_capacity_timeout_s()
    deadline = time.monotonic() + timeout_s
    group = ray.util.placement_group([dict(bundle) for bundle in bundles])
    try:
        while not group.wait(timeout_seconds=POLL_INTERVAL_S):
            status = _describe_capacity(required)
            if time.monotonic() > deadline:
                raise CapacityTimeoutError(
                    f"The cluster did not provide the job's resources within {timeout_s:g} s: {status}. "
                    f"Use fewer workers, or raise {TIMEOUT_VARIABLE}. {_MONITOR_HINT}"
                )
            on_progress(0, f"waiting for the cluster: {status}")
    finally:
        ray.util.remove_placement_group(group)


def wait_for_first_worker(on_note: Callable[[str], None]) -> None:
    """Wait until one of the cluster's undeclared nodes has joined, if it has any, and report the missing ones.

    `ray up` returns before it has set them up, and until then the head would be the whole cluster.

    Raises:
        CapacityTimeoutError: None joined within `get_capacity_timeout_s()`.
    """
    timeout_s, limits = get_capacity_timeout_s(), get_cluster_limits()
    deadline = time.monotonic() + timeout_s
    node_count = limits.undeclared_node_count
    if node_count and len(limits.live_nodes) == 1:
        on_note(f"Waiting for the first of the cluster's {node_count} worker machines to join.")
    while node_count and len(limits.live_nodes) == 1:
        if time.monotonic() > deadline:
            raise CapacityTimeoutError(f"No worker machine joined the cluster within {timeout_s:g} s. {_MONITOR_HINT}")
        time.sleep(POLL_INTERVAL_S)
        limits = get_cluster_limits()
    if limits.missing_node_count:
        on_note(f"{limits.missing_node_count} of the cluster's {node_count} worker machines have not joined yet.")


def _check_limits(bundles: Sequence[Resources], required: Resources) -> None:
    limits = get_cluster_limits()
    if limits.missing_node_count or limits.count_slots(bundles):
        return
    if required["GPU"] > limits.gpu_count:
        raise InputError(
            f"device: the job needs {required['GPU']:g} GPUs, and the cluster has at most {limits.gpu_count}. "
            "Use fewer learners or device=cpu, or raise max_workers of the GPU node type in the cluster's file."
        )
    raise InputError(
        f"workers: the job needs {required['CPU']:g} CPUs, and the cluster has at most {limits.cpu_count}. "
        "Use fewer workers, or allow more worker nodes in the cluster's file."
    )


def _describe_capacity(required: Resources) -> str:
    """Return the free part of the `required` resources, and the autoscaler's latest failure if it has one."""
    import ray

    from marl_traffic.algorithms.rllib import private

    available = ray.available_resources()
    counts = [
        f"{min(available.get(name, 0), quantity):g} of {quantity:g} {name}s"
        for name, quantity in required.items()
        if quantity
    ]
    status = f"{' and '.join(counts)} are free"
    failure = private.get_launch_failure()
    return f"{status}; a node failed to launch ({failure})" if failure else status
