# Enter your project's id twice below. Ray adds no firewall rule, and the default network blocks Ray's ports.
cluster_name: marl-traffic
auth_mode: token
max_workers: 9
idle_timeout_minutes: 5
provider:
  type: gcp
  project_id: YOUR-PROJECT
  region: us-west1
  availability_zone: us-west1-a
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # kept free for the learner of `marl train`
    node_config:
      machineType: n2-standard-4
      disks: &disks
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 100
            sourceImage: projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64
  spot:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16}
    node_config:
      machineType: n2-standard-16
      disks: *disks
      scheduling:
        - {provisioningModel: SPOT, instanceTerminationAction: DELETE}
      serviceAccounts: &service-accounts  # Ray creates it for the head
        - email: ray-autoscaler-sa-v1@YOUR-PROJECT.iam.gserviceaccount.com
          scopes: [https://www.googleapis.com/auth/cloud-platform]
  # For `device: cuda`, and for a sweep with `gpus`.
  gpu-learner:
    min_workers: 0
    max_workers: 1
    resources: {CPU: 16, GPU: 1}
    node_config:
      machineType: g2-standard-16
      disks:
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 100
            sourceImage: projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2404-amd64-with-nvidia-580
      scheduling:
        - {onHostMaintenance: TERMINATE}
      serviceAccounts: *service-accounts

# `make bundle` writes this directory. Run `ray up` from the root of the checkout.
file_mounts:
  ~/marl-bundle: dist/cluster
setup_commands:
  - bash ~/marl-bundle/setup.sh google-api-python-client cryptography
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
