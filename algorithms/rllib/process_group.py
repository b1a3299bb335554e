"""torch's gloo process group for the learners, formed through Ray.

RLlib forms it through torch's TCP store, which listens on every interface without authentication.
"""

import os
import time
from collections.abc import Sequence
from datetime import timedelta

import psutil
import ray
from torch import distributed

from marl_traffic.algorithms.learning.parallel.collective import Collective
from marl_traffic.algorithms.rllib import private

_RENDEZVOUS_TIMEOUT = timedelta(minutes=5)
_POLL_INTERVAL_S = 0.02


class _RayStore(distributed.Store):
    """The part of torch's store that gloo needs to exchange addresses, in Ray's key-value store."""

    def __init__(self, group_name: str) -> None:
        super().__init__()
        self._group_name = group_name

    def set(self, key: str, value: str | bytes) -> None:
        private.put_shared_value(f"{self._group_name}/{key}", value)

    def get(self, key: str) -> bytes:
        deadline = time.monotonic() + _RENDEZVOUS_TIMEOUT.total_seconds()
        while (value := private.get_shared_value(f"{self._group_name}/{key}")) is None:
            if time.monotonic() > deadline:
                raise TimeoutError(f"A learner did not publish '{key}' within {_RENDEZVOUS_TIMEOUT}.")
            time.sleep(_POLL_INTERVAL_S)
        return value

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self.get(key)


def join_process_group(group_name: str, rank: int, size: int) -> Collective:
    """Connect this process to the other `size - 1` that pass the same unique `group_name`.

    gloo listens only on the interface that Ray uses, which is loopback in a local run. It serves learners on GPUs
    too, because a gradient has only thousands of values, and unlike NCCL it lets several learners share a GPU.
    """
    node_address = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == node_address for address in addresses):
            os.environ["GLOO_SOCKET_IFNAME"] = interface
    distributed.init_process_group("gloo", store=_RayStore(group_name), rank=rank, world_size=size)
    return Collective(rank, size)
