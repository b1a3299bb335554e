"""The calls of the head's autoscaler, with the roles of aws-roles.yaml, against moto with IAM enforcement."""

import contextlib
import json
import os
from pathlib import Path
from unittest import mock

import boto3
import pytest
from botocore.exceptions import ClientError
from moto.core import DEFAULT_ACCOUNT_ID, enable_iam_authentication
from moto.core.exceptions import AccessDeniedError
from moto.ec2.responses.instances import InstanceResponse
from moto.iam.access_control import IAMPolicy, PermissionResult, create_access_key
from moto.iam.models import iam_backends
from moto.server import ThreadedMotoServer
from ray.autoscaler._private.aws import node_provider, utils
from ray.autoscaler._private.aws.config import bootstrap_aws
from ray.autoscaler._private.util import prepare_config
from ray.autoscaler.tags import TAG_RAY_NODE_STATUS

from marl_traffic.config.yaml_files import read_yaml

CLUSTER_DIRECTORY = Path(__file__).parents[2] / "cluster"
REGION = "us-west-2"
IMAGE_PREFIX = "resolve:ssm:"


def list_dependent_permissions(response):
    """Return the actions and resources that AWS checks for RunInstances besides its own, and moto does not."""
    iam = iam_backends[DEFAULT_ACCOUNT_ID]["aws"]
    profile = iam.get_instance_profile(response._get_param("IamInstanceProfile.Name"))
    permissions = [("iam:PassRole", role.arn) for role in profile.roles]
    if (image := response._get_param("ImageId")).startswith(IMAGE_PREFIX):
        permissions.append(("ssm:GetParameters", f"arn:aws:ssm:{REGION}::parameter{image.removeprefix(IMAGE_PREFIX)}"))
    if response._get_param("InstanceMarketOptions.MarketType") == "spot":
        role = f"arn:aws:iam::{DEFAULT_ACCOUNT_ID}:role/aws-service-role/spot.amazonaws.com/AWSServiceRoleForEC2Spot"
        permissions.append(("iam:CreateServiceLinkedRole", role))
    return permissions


def run_instances_with_dependent_permissions(response, run_instances=InstanceResponse.run_instances):
    key_id = response.headers["Authorization"].partition("Credential=")[2].partition("/")[0]
    caller = create_access_key(DEFAULT_ACCOUNT_ID, "aws", key_id, response.headers)
    policies = [IAMPolicy(policy) for policy in caller.collect_policies()]
    for action, resource in list_dependent_permissions(response):
        if PermissionResult.PERMITTED not in [policy.is_action_permitted(action, resource) for policy in policies]:
            raise AccessDeniedError(user_arn=caller.arn, action=action)
    return run_instances(response)


@pytest.fixture(scope="module")
def cluster_config(tmp_path_factory):
    """The config as `ray up` completes it, in an account that has the roles and the bucket."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    variables = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
        "HOME": str(tmp_path_factory.mktemp("home")),
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "a",
        "AWS_SECRET_ACCESS_KEY": "b",
        "AWS_DEFAULT_REGION": REGION,
        "MOTO_EC2_LOAD_DEFAULT_AMIS": "false",
    }
    with (
        mock.patch.dict(os.environ, variables, clear=True),
        mock.patch.object(boto3, "DEFAULT_SESSION", None),
        mock.patch.object(InstanceResponse, "run_instances", run_instances_with_dependent_permissions),
        mock.patch.multiple(node_provider, BOTO_CREATE_MAX_RETRIES=1, TAG_BATCH_DELAY=0),
    ):
        boto3.client("s3", "us-east-1").create_bucket(Bucket="results")
        boto3.client("cloudformation").create_stack(
            StackName="marl-traffic",
            TemplateBody=(CLUSTER_DIRECTORY / "aws-roles.yaml").read_text(),
            Parameters=[{"ParameterKey": "Bucket", "ParameterValue": "results"}],
            Capabilities=["CAPABILITY_NAMED_IAM"],
        )
        yield bootstrap_aws(prepare_config(read_yaml(CLUSTER_DIRECTORY / "aws.yaml")))
    utils.resource_cache.cache_clear()
    utils.client_cache.cache_clear()
    server.stop()


@contextlib.contextmanager
def assume_role(role_arn):
    """Yield the role's credentials, as boto3's arguments, and enforce IAM within the block."""
    credentials = boto3.client("sts").assume_role(RoleArn=role_arn, RoleSessionName="node")["Credentials"]
    with enable_iam_authentication():
        yield {
            "aws_access_key_id": credentials["AccessKeyId"],
            "aws_secret_access_key": credentials["SecretAccessKey"],
            "aws_session_token": credentials["SessionToken"],
        }


def get_node_role(config, node_type):
    profile_name = config["available_node_types"][node_type]["node_config"]["IamInstanceProfile"]["Name"]
    (role,) = boto3.client("iam").get_instance_profile(InstanceProfileName=profile_name)["InstanceProfile"]["Roles"]
    return role["Arn"]


def create_provider(config, credentials):
    return node_provider.AWSNodeProvider(config["provider"] | {"aws_credentials": credentials}, config["cluster_name"])


def launch_node(provider, config, node_type):
    (node_id,) = provider.create_node(config["available_node_types"][node_type]["node_config"], {}, count=1)
    return node_id


def test_head_launches_tags_and_terminates_every_worker_type(cluster_config):
    with assume_role(get_node_role(cluster_config, "head")) as credentials:
        provider = create_provider(cluster_config, credentials)
        node_ids = [launch_node(provider, cluster_config, node_type) for node_type in ("spot", "gpu-learner")]
        assert sorted(provider.non_terminated_nodes({})) == sorted(node_ids)
        provider.set_node_tags(node_ids[0], {TAG_RAY_NODE_STATUS: "up-to-date"})
        assert provider.non_terminated_nodes({TAG_RAY_NODE_STATUS: "up-to-date"}) == node_ids[:1]
        provider.terminate_nodes(node_ids)
        assert not provider.non_terminated_nodes({})
        with pytest.raises(Exception, match="iam:PassRole"):  # it cannot give a node its own role
            launch_node(provider, cluster_config, "head")


def test_role_with_rays_default_permissions_cannot_launch_a_worker(cluster_config):
    iam = boto3.client("iam")
    trust_policy = iam.get_role(RoleName="marl-traffic-head")["Role"]["AssumeRolePolicyDocument"]
    role = iam.create_role(RoleName="default", AssumeRolePolicyDocument=json.dumps(trust_policy))["Role"]
    policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": ["ec2:*", "s3:*"], "Resource": "*"}]}
    iam.put_role_policy(RoleName="default", PolicyName="default", PolicyDocument=json.dumps(policy))
    with assume_role(role["Arn"]) as credentials, pytest.raises(Exception, match="iam:PassRole"):
        launch_node(create_provider(cluster_config, credentials), cluster_config, "spot")


@pytest.mark.parametrize("node_type", ["head", "spot"])
def test_node_reaches_only_its_bucket(cluster_config, node_type):
    with assume_role(get_node_role(cluster_config, node_type)) as credentials:
        s3 = boto3.client("s3", **credentials)
        s3.put_object(Bucket="results", Key="sweeps/file", Body=b"content")
        assert s3.list_objects_v2(Bucket="results")["KeyCount"] == 1
        assert s3.get_object(Bucket="results", Key="sweeps/file")["Body"].read() == b"content"
        s3.delete_object(Bucket="results", Key="sweeps/file")
        with pytest.raises(ClientError, match="AccessDenied"):
            s3.create_bucket(Bucket="other")
