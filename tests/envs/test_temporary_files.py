import os
import subprocess
import sys
import tempfile

import pytest

from marl_traffic.envs.errors import TemporaryStorageError
from marl_traffic.envs.temporary_files import (
    LOCK_FILE_NAME,
    TemporaryDirectory,
    convert_storage_errors,
    remove_abandoned_directories,
)

CREATE_DIRECTORY = """
import os, sys
from marl_traffic.envs.temporary_files import create_temporary_directory
directory = create_temporary_directory(max_path_length=int(sys.argv[1]))
(directory / "data").touch()
print(directory, flush=True)
sys.stdin.read()
"""


def start_process(temporary_directory, max_path_length=1000):
    """Start a process that holds a temporary directory until its input is closed. Return it and that directory."""
    process = subprocess.Popen(
        [sys.executable, "-c", CREATE_DIRECTORY, str(max_path_length)],
        env={**os.environ, "TMPDIR": str(temporary_directory)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    return process, temporary_directory / process.stdout.readline().strip()


def test_next_process_removes_the_files_of_a_killed_one_but_not_of_a_running_one(tmp_path):
    running, running_directory = start_process(tmp_path)
    killed, killed_directory = start_process(tmp_path)
    with running, killed:
        killed.kill()
        killed.wait()
        assert (killed_directory / "data").exists()
        with start_process(tmp_path)[0]:
            assert not killed_directory.parent.exists()
            assert (running_directory / "data").exists()
    assert list(tmp_path.iterdir()) == []


def test_unrelated_directories_are_never_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for name in "marl-checkout", "marl-other-user", "link-target":
        (tmp_path / name).mkdir()
    (tmp_path / "link-target" / LOCK_FILE_NAME).touch()
    (tmp_path / "marl-link").symlink_to(tmp_path / "link-target")
    expected_files = set(tmp_path.rglob("*"))
    remove_abandoned_directories()
    (other_lock_file := tmp_path / "marl-other-user" / LOCK_FILE_NAME).touch()
    other_uid = os.getuid() + 1
    monkeypatch.setattr(os, "getuid", lambda: other_uid)
    remove_abandoned_directories()
    assert set(tmp_path.rglob("*")) == {*expected_files, other_lock_file}


def test_long_path_is_replaced_by_a_short_link(tmp_path):
    (long_directory := tmp_path / ("x" * 61)).mkdir()
    process, link = start_process(long_directory, max_path_length=39)
    with process:
        assert len(str(link)) <= 39
        assert link.resolve().is_relative_to(long_directory)
    assert not link.parent.exists()
    assert list(long_directory.iterdir()) == []


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_does_not_remove_the_directory_of_its_parent():
    directory = TemporaryDirectory()
    if (child_pid := os.fork()) == 0:
        directory.remove()
        os._exit(0)
    os.waitpid(child_pid, 0)
    remove_abandoned_directories()
    assert directory.path.exists()
    directory.remove()
    assert not directory.path.exists()


def test_only_lack_of_space_becomes_a_storage_error(tmp_path):
    (tmp_path / "full").symlink_to("/dev/full")
    with pytest.raises(TemporaryStorageError, match=r"No space left.*TMPDIR"), convert_storage_errors():
        (tmp_path / "full").write_text("data")
    with pytest.raises(FileNotFoundError), convert_storage_errors():
        (tmp_path / "missing").read_text()
