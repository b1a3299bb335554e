"""The maximum size of a cluster, from the autoscaler's config."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from marl_traffic.cluster.limits import ClusterLimits
from marl_traffic.config.yaml_files import read_yaml

CLUSTER_DIRECTORY = Path(__file__).parents[3] / "cluster"
CPU = {"CPU": 1}


@pytest.mark.parametrize("name", ["aws", "gcp"])
def test_cloud_file_without_workers_can_grow_to_eight_cpu_nodes_and_a_gpu_node(name):
    limits = ClusterLimits.from_config([{"memory": 1e9}], read_yaml(CLUSTER_DIRECTORY / f"{name}.yaml"))
    assert (limits.cpu_count, limits.gpu_count, limits.missing_node_count) == (128, 1, 0)
    assert limits.count_slots([CPU] * 32) == 4
    assert limits.count_slots([{"CPU": 1, "GPU": 1 / 3}, *[CPU] * 20]) == 3
    assert limits.count_slots([{"CPU": 17}]) == 0


def test_global_max_workers_limits_the_node_types():
    node_types = {
        "head": {"resources": {"CPU": 1}},
        "small": {"resources": {"CPU": 2}},
        "large": {"resources": {"CPU": 8}, "max_workers": 2},
    }
    config = {"head_node_type": "head", "available_node_types": node_types, "max_workers": 3}
    assert ClusterLimits.from_config([CPU], config).cpu_count == 1 + 8 + 8 + 2


def test_undeclared_nodes_count_once_they_have_joined():
    node_type = {"resources": {}, "min_workers": 2, "max_workers": 2}
    config = {"head_node_type": "machine", "available_node_types": {"machine": node_type}, "max_workers": 2}
    limits = [ClusterLimits.from_config([{"CPU": 4}] * node_count, config) for node_count in (1, 2, 3)]
    assert [(item.cpu_count, item.missing_node_count) for item in limits] == [(4, 2), (8, 1), (12, 0)]


@settings(max_examples=25)
@given(st.lists(st.integers(0, 9), max_size=5), st.integers(1, 7), st.integers(0, 9))
def test_slots_are_limited_by_cpus_and_by_gpus(cpu_counts, bundle_count, gpu_node_cpu_count):
    nodes = [{"CPU": gpu_node_cpu_count, "GPU": 1}, *({"CPU": count} for count in cpu_counts)]
    cpu_slot_count = (gpu_node_cpu_count + sum(cpu_counts)) // bundle_count
    assert ClusterLimits(nodes).count_slots([CPU] * bundle_count) == cpu_slot_count
    bundles = [*[CPU] * (bundle_count - 1), {"CPU": 1, "GPU": 0.25}]
    assert ClusterLimits(nodes).count_slots(bundles) == min(cpu_slot_count, gpu_node_cpu_count, 4)
