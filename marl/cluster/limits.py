"""The size that a cluster has now, and the size to which its autoscaler may grow it."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from marl_traffic.config.yaml_files import read_yaml

_RESOURCE_TOLERANCE = 1e-6  # for rounding in sums of fractional GPUs

type Resources = Mapping[str, float]
"""Quantities by Ray's resource name, such as {"CPU": 1, "GPU": 0.5}: those of a node, or of a bundle that needs one."""


@dataclass(frozen=True)
class ClusterLimits:
    """The resources of each node, now and at the cluster's maximum size."""

    live_nodes: Sequence[Resources]
    maximum_cpu_nodes: Sequence[Resources] = ()
    """The nodes at the maximum size for work without a GPU. This is empty without an autoscaler."""
    maximum_gpu_nodes: Sequence[Resources] = ()
    """The same for work that needs a GPU, for which the GPU nodes are launched first."""
    undeclared_node_count: int = 0
    """The number of permanent workers whose resources are unknown until they join, as with the `local` provider."""

    @classmethod
    def from_config(cls, live_nodes: Sequence[Resources], config: Mapping[str, Any]) -> Self:
        """Return the limits that the autoscaler's `config`, a file for `ray up`, sets."""
        node_types = config["available_node_types"]
        max_worker_count = config["max_workers"]
        head = node_types[config["head_node_type"]].get("resources", {})
        cpu_workers: list[Resources] = []
        gpu_workers: list[Resources] = []
        undeclared_node_count = 0
        for name, node_type in node_types.items():
            if resources := node_type.get("resources"):
                default_count = 0 if name == config["head_node_type"] else max_worker_count
                workers = gpu_workers if resources.get("GPU") else cpu_workers
                workers += [resources] * node_type.get("max_workers", default_count)
            else:
                undeclared_node_count += node_type.get("min_workers", 0)
        cpu_workers.sort(key=lambda resources: resources.get("CPU", 0), reverse=True)
        return cls(
            live_nodes,
            maximum_cpu_nodes=[head, *(cpu_workers or gpu_workers)[:max_worker_count]],
            maximum_gpu_nodes=[head, *(gpu_workers + cpu_workers)[:max_worker_count]],
            undeclared_node_count=undeclared_node_count,
        )

    @property
    def cpu_count(self) -> int:
        """The most CPUs that work without a GPU can use."""
        return self.count_slots([{"CPU": 1}])

    @property
    def gpu_count(self) -> int:
        """The most GPUs that the cluster can have."""
        return self.count_slots([{"GPU": 1}])

    @property
    def missing_node_count(self) -> int:
        """The number of undeclared nodes that have not joined. The other counts omit their resources."""
        return max(self.undeclared_node_count - (len(self.live_nodes) - 1), 0)

    def count_slots(self, bundles: Sequence[Resources]) -> int:
        """Return how many copies of `bundles` fit at once, with each bundle on one node. At least one is not empty."""
        needs_gpu = any(bundle.get("GPU") for bundle in bundles)
        maximum_nodes = self.maximum_gpu_nodes if needs_gpu else self.maximum_cpu_nodes
        return max(_count_copies(bundles, self.live_nodes), _count_copies(bundles, maximum_nodes))


def get_cluster_limits() -> ClusterLimits:
    """Return the limits of the running Ray. Call this on the head node, where the autoscaler's config is."""
    import ray

    from marl_traffic.algorithms.rllib import private

    live_nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    config_file = private.find_autoscaling_config()
    return ClusterLimits.from_config(live_nodes, read_yaml(config_file)) if config_file else ClusterLimits(live_nodes)


def count_free_gpus() -> float:
    """Return the GPUs of the live nodes that no job has reserved."""
    import ray

    return float(ray.available_resources().get("GPU", 0))


def _count_copies(bundles: Sequence[Resources], nodes: Sequence[Resources]) -> int:
    """First-fit packing. The GPU nodes come last, so that bundles without a GPU leave their CPUs free."""
    free_resources = [dict(node) for node in sorted(nodes, key=lambda node: node.get("GPU", 0))]
    ordered_bundles = sorted(bundles, key=lambda bundle: bundle.get("GPU", 0), reverse=True)
    # Resources only decrease, so a bundle never needs to retry a node on which it did not fit.
    node_indices = [0] * len(bundles)
    for bundle_count, (position, bundle) in enumerate(itertools.cycle(enumerate(ordered_bundles))):
        while node_indices[position] < len(nodes) and not _fits(bundle, free_resources[node_indices[position]]):
            node_indices[position] += 1
        if node_indices[position] == len(nodes):
            return bundle_count // len(bundles)
        node = free_resources[node_indices[position]]
        node |= {name: node.get(name, 0) - quantity for name, quantity in bundle.items()}
    raise ValueError("bundles is empty")


def _fits(bundle: Resources, node: Resources) -> bool:
    return all(quantity <= node.get(name, 0) + _RESOURCE_TOLERANCE for name, quantity in bundle.items())
