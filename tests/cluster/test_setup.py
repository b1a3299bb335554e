"""The set-up script of a node, with the commands that would install something replaced by ones that log their calls."""

import shutil
import subprocess
from pathlib import Path

import pytest

CLUSTER_DIRECTORY = Path(__file__).parents[2] / "cluster"
PYTHON_RELEASE = "3.14.2"


@pytest.fixture
def run_setup(tmp_path):
    """The node lacks the system libraries, and its first `apt-get update` calls fail."""

    def write_command(path, script=""):
        (file := tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f'#!/bin/sh\necho "{file.name} $*" >> ~/calls\n{script}\n')
        file.chmod(0o755)

    def run(apt_failure_count=0, has_gpu=False, venv_release=PYTHON_RELEASE, system_release=PYTHON_RELEASE):
        shutil.copytree(CLUSTER_DIRECTORY, tmp_path / "bundle")
        (tmp_path / "bundle/python-release").write_text(f"{PYTHON_RELEASE}\n")
        (tmp_path / ".bashrc").touch()
        write_command("bin/sudo", f'[ "$(grep -c "apt-get update" ~/calls)" -gt {apt_failure_count} ]')
        write_command("bin/sleep")
        write_command("bin/nvidia-smi", f"exit {int(not has_gpu)}")
        write_command("bin/python3", '[ "$1" = -m ] && cp -R ~/bootstrap/bin .')
        write_command("bin/python3.14", f"echo {system_release}")
        write_command("marl-venv/bin/python", f"echo Python {venv_release}")
        for path in "marl-venv/bin/pip", "bootstrap/bin/pip", "bootstrap/bin/uv":
            write_command(path)
        variables = {"HOME": str(tmp_path), "TMPDIR": str(tmp_path), "PATH": f"{tmp_path}/bin:/usr/bin:/bin"}
        exit_code = subprocess.run(["bash", tmp_path / "bundle/setup.sh", "boto3"], env=variables).returncode
        return exit_code, (tmp_path / "calls").read_text()

    return run


@pytest.mark.parametrize(("failure_count", "expected_counts"), [(2, (3, 1)), (99, (30, 0))])
def test_apt_update_is_retried_a_limited_number_of_times(run_setup, failure_count, expected_counts):
    exit_code, calls = run_setup(apt_failure_count=failure_count)
    assert (calls.count("apt-get update"), calls.count("marl-traffic[cluster] boto3")) == expected_counts
    assert (exit_code == 0) == (failure_count == 2)


@pytest.mark.parametrize("has_gpu", [False, True])
def test_only_a_node_without_a_gpu_installs_the_cpu_build_of_torch_first(run_setup, has_gpu):
    exit_code, calls = run_setup(has_gpu=has_gpu)
    assert exit_code == 0
    first_install = next(line for line in calls.splitlines() if line.startswith("pip install"))
    assert first_install.endswith("/whl/cpu torch") != has_gpu


@pytest.mark.parametrize(
    ("venv_release", "system_release", "expected_commands"),
    [
        (PYTHON_RELEASE, "3.14.1", []),
        ("3.14.1", PYTHON_RELEASE, ["python3.14 -m venv --clear"]),
        ("3.14.1", "3.14.20", [f"uv venv --quiet --clear --python {PYTHON_RELEASE}"]),
    ],
)
def test_node_gets_the_bundles_patch_release(run_setup, venv_release, system_release, expected_commands):
    exit_code, calls = run_setup(venv_release=venv_release, system_release=system_release)
    assert exit_code == 0
    assert [line.rpartition(" ")[0] for line in calls.splitlines() if "--clear" in line] == expected_commands
