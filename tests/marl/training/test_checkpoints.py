"""The checkpoint file."""

from pathlib import Path

import numpy as np
import pytest

from marl_traffic import InputError
from marl_traffic.training.checkpoints import load_checkpoint, save_checkpoint

FORMAT_1_FILE = Path(__file__).parents[2] / "compatibility/release-0.3.0/interrupted/sarsa/checkpoint.safetensors"


@pytest.fixture
def file(tmp_path):
    save_checkpoint(tmp_path / "checkpoint.safetensors", load_checkpoint(FORMAT_1_FILE))
    return tmp_path / "checkpoint.safetensors"


def test_format_1_checkpoint_survives_saving_in_the_current_format(file):
    np.testing.assert_equal(vars(load_checkpoint(file)), vars(load_checkpoint(FORMAT_1_FILE)))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "the checksum does not match"),
        (lambda content: content.replace(b"episodes.csv", b"episodez.csv"), "the checksum does not match"),
        (lambda content: content[:900], "delete it to restart the run"),
        (lambda content: content.replace(b'"format":"2"', b'"format":"9"'), "Upgrade"),
    ],
    ids=["array", "header", "truncated", "newer"],
)
def test_corrupted_checkpoint_is_rejected(file, corrupt, message):
    file.write_bytes(corrupt(file.read_bytes()))
    with pytest.raises(InputError, match=message):
        load_checkpoint(file)
