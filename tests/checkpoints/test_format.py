import argparse
import tarfile
import zipfile

import numpy as np
import pytest
import torch

from mmfractal.checkpoints import FORMAT_VERSION, read_checkpoint, write_checkpoint
from mmfractal.errors import UserError

from ..commands import open_checkpoint

WEIGHTS = {"weight": torch.arange(3.0)}


class Payload:
    """Unpickling this creates a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_trained_checkpoint_is_plain_data_with_its_config(task):
    checkpoint = open_checkpoint(task.checkpoint)
    assert checkpoint["format_version"] == FORMAT_VERSION
    assert type(checkpoint["config"]) is dict
    assert checkpoint["config"]["model"]["backbone"]["type"] == "mmfractal.FractalMamba"


def test_numpy_values_and_paths_are_stored_as_plain_ones(tmp_path):
    meta = {"score": np.float32(0.5), "palette": np.eye(2, dtype=int), "root": tmp_path}
    write_checkpoint({"state_dict": WEIGHTS, "meta": meta}, tmp_path / "a.pth")
    expected = {"score": 0.5, "palette": [[1, 0], [0, 1]], "root": str(tmp_path)}
    assert open_checkpoint(tmp_path / "a.pth")["meta"] == expected


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(content, file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    write_checkpoint({"state_dict": WEIGHTS}, tmp_path / "a.pth")
    monkeypatch.setattr(torch, "save", full_disk)
    with pytest.raises(UserError, match="No space left"):
        write_checkpoint({"state_dict": {}}, tmp_path / "a.pth")
    assert [path.name for path in tmp_path.iterdir()] == ["a.pth"]
    torch.testing.assert_close(read_checkpoint(tmp_path / "a.pth")["state_dict"], WEIGHTS)


def test_pickled_objects_are_skipped_not_run(tmp_path):
    meta = {"dataset_meta": {"classes": ["a", "b"]}, "args": argparse.Namespace(x=np.ones(2))}
    content = {"state_dict": WEIGHTS, "meta": meta, "trap": Payload(tmp_path / "ran")}
    torch.save(content, tmp_path / "a.pth")
    checkpoint = read_checkpoint(tmp_path / "a.pth")
    assert not (tmp_path / "ran").exists()
    assert checkpoint["meta"] == {"dataset_meta": {"classes": ["a", "b"]}}
    torch.testing.assert_close(checkpoint["state_dict"], WEIGHTS)
    torch.load(tmp_path / "a.pth", weights_only=False)["trap"].close()
    assert (tmp_path / "ran").exists()


def test_the_old_serialisation_runs_no_code_either(tmp_path):
    content = {"state_dict": WEIGHTS, "trap": Payload(tmp_path / "ran")}
    torch.save(content, tmp_path / "a.pth", _use_new_zipfile_serialization=False)
    with pytest.raises(UserError):
        read_checkpoint(tmp_path / "a.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_truncated_file_is_named(tmp_path, kept):
    path = tmp_path / "a.pth"
    write_checkpoint({"state_dict": WEIGHTS}, path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(UserError, match=r"a\.pth is truncated"):
        read_checkpoint(path)


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    torch.save({"state_dict": WEIGHTS, "format_version": FORMAT_VERSION + 1}, tmp_path / "a.pth")
    with pytest.raises(UserError, match="Upgrade mmfractal"):
        read_checkpoint(tmp_path / "a.pth")


def test_torchscript_and_tar_files_never_reach_pytorch(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "script.pth", "w") as archive:
        archive.writestr("a/version", "3")
        archive.writestr("a/constants.pkl", "")
    with tarfile.open(tmp_path / "old.pth", "w") as archive:
        archive.add(__file__, "storages")
    monkeypatch.setattr(torch, "load", lambda *_, **__: {"state_dict": WEIGHTS})
    for name in ("script.pth", "old.pth"):
        with pytest.raises(UserError, match="not a PyTorch checkpoint"):
            read_checkpoint(tmp_path / name)
