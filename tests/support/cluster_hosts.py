"""Hosts for `ray up`, each in its own network, PID and mount namespace, on a bridge with no external route."""

import contextlib
import os
import subprocess
import sys
import threading
from pathlib import Path

import psutil
from commands import wait_until
from moto.core import DEFAULT_ACCOUNT_ID
from moto.ec2.models import ec2_backends

ROOT = Path(__file__).parents[2]
SERVER_ADDRESS = "172.31.255.1"  # of the test process, in moto's default VPC but outside its subnets
AWS_VARIABLES = {
    "AWS_ENDPOINT_URL": f"http://{SERVER_ADDRESS}:9000",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "a",
    "AWS_SECRET_ACCESS_KEY": "b",
}


def run_shell(command):
    subprocess.run(command, shell=True, check=True)


class HostNetwork:
    """Starts and kills hosts. A host's home is `directory / name`, where it sees `shared_directory` as `shared`."""

    def __init__(self, directory):
        assert os.getpid() == 1, "Run this through `make test-cluster`, which disconnects it from the network."
        self.directory = directory
        self.shared_directory = directory / "shared"
        self.key_file = directory / "key"
        self.hosts = {}
        self.shared_directory.mkdir()
        run_shell("ip link set lo up && ip link add lan type bridge && ip link set lan up")
        run_shell(f"ip addr add {SERVER_ADDRESS}/16 dev lan && ip addr add 10.77.0.1/16 dev lan")
        run_shell(f"ssh-keygen -q -t ed25519 -N '' -f {self.key_file}")
        self._create_home_template(directory / "template")

    def _create_home_template(self, home):
        """A host mounts the installed libraries, as it has no network access. The package comes from the bundle."""
        run_shell(f"{sys.executable} -m venv {home}/marl-venv && cp {self.key_file} {self.key_file}.pub {home}")
        run_shell(f"rm -rf {home}/marl-venv/lib/*/site-packages/*tools*")  # the bundled setuptools is too old for torch
        (next(home.glob("marl-venv/lib/*/site-packages")) / "libraries.pth").write_text("/mnt/libraries")
        ray_script = home / "marl-venv/bin/ray"
        ray_script.write_text("#!/mnt/marl-venv/bin/python\nfrom ray.scripts.scripts import main\nmain()")
        ray_script.chmod(0o755)
        run_shell(f"sed -i 's|{home}|/mnt|' {home}/marl-venv/bin/pip")
        variables = {**AWS_VARIABLES, "PIP_NO_INDEX": "1", "PATH": f"{Path(sys.base_prefix, 'bin')}:$PATH"}
        (home / ".bashrc").write_text("".join(f"export {key}={value}\n" for key, value in variables.items()))

    def start_host(self, name, address):
        home = self.directory / name
        run_shell(f"cp -a {self.directory}/template {home}")
        namespaces = ["unshare", "--net", "--pid", "--mount", "--uts", "--fork", "--kill-child", "--mount-proc"]
        script = Path(__file__).with_name("host.sh")
        host = psutil.Popen([*namespaces, "bash", script, name, address, home, ROOT, self.shared_directory])
        wait_until((home / "waiting").exists)
        run_shell(f"ip link add {name} type veth peer name wire netns {host.pid} && ip link set {name} master lan up")
        self.hosts[name] = host

    def kill_host(self, name):
        if host := self.hosts.pop(name, None):
            host.kill()
            host.wait()

    def find_hosts(self, title_suffix):
        """Return the names of the hosts with a process whose title ends with `title_suffix`, such as an idle actor."""
        names = set()
        for name, host in list(self.hosts.items()):
            with contextlib.suppress(psutil.Error):
                for process in host.children(recursive=True):
                    if "".join(process.cmdline()[:1]).strip().endswith(title_suffix):
                        names.add(name)
        return names


class InstanceRunner(threading.Thread):
    """Runs one host for each of moto's EC2 instances, and kills it when the instance is terminated.

    A host is named after its node type and its position in launch order, as in `spot-1`.

    Attributes:
        has_capacity: While this is clear, new instances do not boot.
    """

    def __init__(self, network, region):
        super().__init__(daemon=True)
        self.network = network
        self.instances = {}
        self.has_capacity = threading.Event()
        self.has_capacity.set()
        self.is_stopped = threading.Event()
        self._backend = ec2_backends[DEFAULT_ACCOUNT_ID][region]

    def run(self):
        while not self.is_stopped.wait(0.5):
            for instance in self._backend.all_instances():
                tags = {tag["key"]: tag["value"] for tag in instance.get_tags()}
                if tags and instance not in self.instances.values() and self.has_capacity.is_set():
                    name = f"{tags['ray-user-node-type']}-{len(self.instances)}"
                    self.instances[name] = instance
                    self.network.start_host(name, instance.private_ip)
            for name, instance in self.instances.items():
                if instance.state == "terminated":
                    self.network.kill_host(name)

    def reclaim_instance(self, name):
        """Terminate an instance without notice to Ray, as EC2 does with a spot instance."""
        self._backend.terminate_instances([self.instances[name].id])
        wait_until(lambda: name not in self.network.hosts)
