# Create the instance profiles from aws-roles.yaml first: Ray's default role cannot launch these workers.
# Ray's security group allows ssh, and traffic between the cluster's nodes. Nothing else is opened.
cluster_name: marl-traffic
auth_mode: token
max_workers: 9
idle_timeout_minutes: 5
provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # kept free for the learner of `marl train`
    node_config:
      InstanceType: m7i.xlarge
      ImageId: &ubuntu resolve:ssm:/aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 100}}
      IamInstanceProfile: {Name: marl-traffic-head}
  spot:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16}
    node_config:
      InstanceType: m7i.4xlarge
      ImageId: *ubuntu
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: &worker-profile {Name: marl-traffic-worker}
  # For `device: cuda`, and for a sweep with `gpus`.
  gpu-learner:
    min_workers: 0
    max_workers: 1
    resources: {CPU: 16, GPU: 1}
    node_config:
      InstanceType: g6.4xlarge
      ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings: *disk
      IamInstanceProfile: *worker-profile

# `make bundle` writes this directory. Run `ray up` from the root of the checkout.
file_mounts:
  ~/marl-bundle: dist/cluster
setup_commands:
  - bash ~/marl-bundle/setup.sh boto3
head_setup_commands: []

# Ray sends one usage report even when told not to, so its address is a closed port on loopback.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
    --dashboard-host=127.0.0.1 --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9
    ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
