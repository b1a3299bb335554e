"""Joining the cluster that `--address` names."""

import contextlib
from collections.abc import Callable, Iterator

from marl_traffic.algorithms.rllib import runtime
from marl_traffic.cluster.capacity import wait_for_first_worker
from marl_traffic.envs.errors import InputError


@contextlib.contextmanager
def join_cluster(address: str, on_note: Callable[[str], None]) -> Iterator[bool]:
    """Be connected to the cluster at `address` within the block.

    Yields:
        Whether this call connected. If so, it also disconnects afterwards.

    Raises:
        InputError: No cluster answers.
    """
    try:
        is_new_connection = runtime.join_ray(address)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--address {address}: no cluster answers ({' '.join(str(error).split())}). "
            "Run this on the cluster's head node, with `auto` or HOST:PORT."
        ) from None
    import ray

    try:
        wait_for_first_worker(on_note)
        yield is_new_connection
    finally:
        if is_new_connection:
            ray.shutdown()
