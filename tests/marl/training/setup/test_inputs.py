"""Inputs reach a worker that has none of the user's files."""

import pickle
import shutil
import subprocess
import sys

import pytest
from scenarios import write_crossroads

from marl_traffic import InputError
from marl_traffic.config import make_config
from marl_traffic.training.setup.inputs import JobInputs
from marl_traffic.training.setup.job import TrainingJob

WORKER_SCRIPT = """
import dataclasses, pickle, sys
job = pickle.load(sys.stdin.buffer)
(env,) = dataclasses.replace(job, inputs=job.inputs.unpack()).create_envs()
observation = env.reset(0)
print(env.step(observation.stage)[1])
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path / "project"
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(vars(module).get("__file__")):
            del sys.modules[name]


def test_scenario_and_plugins_work_without_their_files(project, tmp_path, monkeypatch):
    (project / "package").mkdir()
    (project / "package/__init__.py").touch()
    (project / "package/constants.py").write_text("REWARD = -7\n")
    (project / "package/rewards.py").write_text(
        "from . import constants\ndef constant(traffic):\n    return 0 * traffic.stage + constants.REWARD\n"
    )
    config = make_config(scenario=write_crossroads(project / "city"), seconds=120, reward="package.rewards:constant")
    job = TrainingJob.create(config, JobInputs())
    payload = pickle.dumps(TrainingJob(job.config, job.inputs.pack()))
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(project)
    worker = subprocess.run([sys.executable, "-c", WORKER_SCRIPT], input=payload, capture_output=True)
    assert worker.stdout.strip() == b"[-7.]", worker.stderr.decode()


def test_module_with_an_unpicklable_global_is_reported(project):
    (project / "locking.py").write_text(
        "import threading\nLOCK = threading.Lock()\ndef reward(traffic):\n    return traffic.stage\n"
    )
    job = TrainingJob.create(make_config(scenario="grid:1x1", seconds=60, reward="locking:reward"), JobInputs())
    with pytest.raises(InputError, match=r"Cannot send the modules locking.*install the modules on every node"):
        job.inputs.pack()
