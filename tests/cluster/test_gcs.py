"""A sweep's storage on a GCS emulator. `make test-cluster` runs a whole sweep on it."""

import pickle

import pytest
from gcs_emulator import serve_gcs_bucket
from pyarrow import fs

from marl_traffic import InputError
from marl_traffic.sweeps.storage import Storage
from marl_traffic.training.run_directory import CHECKPOINT_FILE, RECORD_FILE


@pytest.fixture(scope="module")
def create_uri():
    with serve_gcs_bucket("127.0.0.1", "results") as function:
        yield function


def read_files(directory):
    return {str(file.relative_to(directory)): file.read_bytes() for file in directory.rglob("*") if file.is_file()}


def test_emulator_denies_arrows_own_directory_creation(create_uri):
    file_system, path = fs.FileSystem.from_uri(create_uri("results/denied/directory"))
    with pytest.raises(OSError, match=r"storage\.buckets"):
        file_system.create_dir(path)


@pytest.mark.parametrize("path", ["results", "results/new/prefix/"])
def test_trial_with_subdirectories_is_stored_under_a_new_prefix(create_uri, tmp_path, path):
    storage = pickle.loads(pickle.dumps(Storage.create(create_uri(path), "sweep-1")))  # as a trial receives it
    assert storage.is_reachable()
    storage.file_system.create_dir(f"{storage.root}/tune")  # as Tune does
    files = {RECORD_FILE: b"{}", CHECKPOINT_FILE: b"state", "tensorboard/deep/events": b"events"}
    with storage.open_directory("trials/001") as directory:
        for name, content in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content)
        storage.upload(directory, "trials/001")
    resumed_storage = Storage.create(create_uri(path), "sweep-1")
    with resumed_storage.open_directory("trials/001") as directory:
        assert read_files(directory) == files
        (directory / CHECKPOINT_FILE).unlink()
        resumed_storage.upload(directory, "trials/001")
    storage.download("trials/001", tmp_path / "trial")
    assert read_files(tmp_path / "trial").keys() == files.keys() - {CHECKPOINT_FILE}
    storage.remove_marker()
    assert not storage.is_reachable()


def test_missing_bucket_is_rejected(create_uri):
    with pytest.raises(InputError, match="existing bucket"):
        Storage.create(create_uri("missing/prefix"), "sweep-1")
