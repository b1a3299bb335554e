"""The cluster files against Ray's schema and its providers' source. Nothing here reaches a cloud."""

from pathlib import Path

import botocore.session
import pytest
from botocore.validate import validate_parameters
from ray.autoscaler._private.aws import config as aws
from ray.autoscaler._private.util import prepare_config, validate_config

from marl_traffic.config.yaml_files import read_yaml

CLUSTER_DIRECTORY = Path(__file__).parents[2] / "cluster"


@pytest.mark.parametrize("name", ["local", "aws", "gcp"])
def test_file_matches_schema_installs_bundle_and_keeps_ray_private(name):
    config = prepare_config(read_yaml(CLUSTER_DIRECTORY / f"{name}.yaml"))
    validate_config(config)
    assert config["auth_mode"] == "token"
    for node in "head", "worker":  # none of Ray's defaults, which install its nightly build
        assert [command.split()[:2] for command in config[f"{node}_setup_commands"]] == [
            ["bash", "~/marl-bundle/setup.sh"]
        ]
        assert "RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1" in config[f"{node}_start_ray_commands"][-1]
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert "0.0.0.0" not in str(config)


def test_aws_node_configs_are_valid_and_only_ssh_is_open():
    config = read_yaml(CLUSTER_DIRECTORY / "aws.yaml")
    request = botocore.session.get_session().get_service_model("ec2").operation_model("RunInstances").input_shape
    for node in config["available_node_types"].values():
        validate_parameters({**node["node_config"], "MinCount": 1, "MaxCount": 1}, request)
    assert "security_group" not in config["provider"]
    assert [rule["ToPort"] for rule in aws._create_default_inbound_rules(["group"]) if "IpRanges" in rule] == [22]


def test_gcp_uses_ray_service_account_and_opens_no_port():
    source = "".join(file.read_text() for file in (Path(aws.__file__).parents[1] / "gcp").glob("*.py"))
    (account,) = read_yaml(CLUSTER_DIRECTORY / "gcp.yaml")["available_node_types"]["spot"]["node_config"][
        "serviceAccounts"
    ]
    assert account["email"].startswith("ray-autoscaler-sa-v1@")
    assert all(line in source for line in ('RAY = "ray-autoscaler"', 'VERSION = "v1"', 'RAY + "-sa-" + VERSION'))
    assert "firewalls()" not in source
