"""Staged outputs, checksums and versioned JSON records."""

from dataclasses import dataclass

import numpy as np
import pytest

from marl_traffic import InputError
from marl_traffic.files import (
    compute_checksum,
    parse_record,
    replace_file,
    stage_output_directory,
    stage_output_file,
    validate_output_directory,
)


def list_tree(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*"))


@pytest.mark.parametrize("stage_output", [stage_output_directory, stage_output_file])
@pytest.mark.parametrize("error_type", [KeyboardInterrupt, RuntimeError])
def test_failure_leaves_neither_output_nor_parents(tmp_path, stage_output, error_type):
    def write_and_fail():
        with stage_output(tmp_path / "parent/output") as staged_path:
            (staged_path / "a" if staged_path.is_dir() else staged_path).write_text("partial")
            raise error_type

    with pytest.raises(error_type):
        write_and_fail()
    assert list_tree(tmp_path) == []


@pytest.mark.parametrize("name", ["parent/output", "."])
def test_staged_directory_appears_on_success(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with stage_output_directory(name) as directory:
        (directory / "a").write_text("content")
        assert not (tmp_path / name / "a").exists()
    assert (tmp_path / name / "a").read_text() == "content"
    assert not list(tmp_path.rglob(".*"))


def test_file_created_during_staging_is_not_overwritten(tmp_path):
    def write_concurrently():
        with stage_output_file(tmp_path / "a") as staged_file:
            staged_file.write_text("output")
            (tmp_path / "a").write_text("user data")

    with pytest.raises(InputError, match="never overwritten"):
        write_concurrently()
    assert list_tree(tmp_path) == ["a"]
    assert (tmp_path / "a").read_text() == "user data"


def test_checksum_covers_names_dtypes_shapes_and_values():
    zeros = np.zeros((2, 3), np.float32)
    variants = [{"a": zeros}, {"b": zeros}, {"a": zeros.view(np.int32)}, {"a": zeros.T}, {"a": zeros + 1}]
    assert len(set(map(compute_checksum, variants))) == len(variants)
    scalar, empty = np.array(1.0), np.zeros((0, 2), bool)
    assert compute_checksum({"a": scalar, "b": empty}) == compute_checksum({"b": empty, "a": scalar})


@dataclass
class ExampleRecord:
    values: list[float]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "damaged"),
        ("[]", "'format'"),
        ('{"format": 2}', "Upgrade"),
        ('{"format": 1}', "values: Field required"),
        ('{"format": 1, "values": [null]}', r"values\.0: Input should be a valid number"),
    ],
)
def test_invalid_record_error_names_file_and_field(content, message):
    with pytest.raises(InputError, match=rf"a\.json: .*{message}"):
        parse_record(content, "a.json", 1, ExampleRecord)


def test_replacing_a_file_does_not_follow_a_link_at_its_staging_path(tmp_path):
    (tmp_path / "notes.txt").write_text("notes")
    (tmp_path / ".run.json.partial").symlink_to("notes.txt")
    replace_file(tmp_path / "run.json", "{}")
    assert [(tmp_path / name).read_text() for name in ("notes.txt", "run.json")] == ["notes", "{}"]


def test_lock_file_with_content_is_not_ours(tmp_path):
    (tmp_path / ".lock").write_text("pinned versions")
    with pytest.raises(InputError, match="never overwritten"):
        validate_output_directory(tmp_path)
