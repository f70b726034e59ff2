"""Weights that are damaged or not finite, and a PyTorch that cannot open them safely."""

import argparse
import pickle
import zipfile

import pytest
import timm
import torch
from mmengine.model import initialize
from torch.utils.serialization import config

from mmfractal.apis import load_model
from mmfractal.checkpoints import read_checkpoint, write_checkpoint
from mmfractal.cli import main
from mmfractal.errors import UserError
from mmfractal.models.timm_backbone import TimmBackbone

from ..commands import open_checkpoint, refusal
from .test_vmamba import vmamba_weights

RESNET = "test_resnet.r160_in1k"


def zero_some_bytes(path):
    """In the middle of the largest tensor."""
    with zipfile.ZipFile(path) as archive:
        tensors = (record for record in archive.infolist() if "/data/" in record.filename)
        record = max(tensors, key=lambda record: record.file_size)
    with path.open("r+b") as file:
        file.seek(record.header_offset + record.file_size // 2 + 128)
        file.write(bytes(64))
    torch.load(path, weights_only=False)  # PyTorch does not notice


def start_as_a_toolbox_does(path):
    initialize(torch.nn.Linear(32, 32), {"type": "Pretrained", "checkpoint": str(path)})


def start_timm():
    init_cfg = {"type": "Pretrained", "checkpoint": f"timm:{RESNET}"}
    TimmBackbone(RESNET, init_cfg=init_cfg).init_weights()


@pytest.mark.parametrize("fault", ["is damaged", "not finite"])
def test_no_command_takes_a_faulty_file(classifier, tmp_path, capsys, fault):
    ours, theirs = open_checkpoint(classifier.checkpoint), vmamba_weights()
    del ours["optimizer"]
    layer = torch.nn.Linear(32, 32).state_dict()
    if fault == "not finite":
        ours["state_dict"]["head.fc.bias"][1] = theirs["patch_embed.7.bias"][0] = torch.nan
        layer["weight"][0, 0] = torch.inf
    files = own, vmamba, bare = [tmp_path / f"{name}.pth" for name in ("own", "vmamba", "bare")]
    write_checkpoint(ours, own)
    torch.save({"model": theirs, "args": argparse.Namespace()}, vmamba)
    torch.save(layer, bare)
    for file in files if fault == "is damaged" else ():
        zero_some_bytes(file)

    out, photo = tmp_path / "out", classifier.data / "val/ant/0.png"
    for command in (
        ("predict", own, photo, "--out", out),
        ("predict", vmamba, photo, "--out", out),
        ("convert", "vmamba", vmamba, out),
        ("train", classifier.config, "--work-dir", out, "--pretrained", own),
    ):
        assert fault in refusal(capsys, *command)
    with pytest.raises(UserError, match=fault):
        start_as_a_toolbox_does(bare)


def test_timms_weights_must_be_finite_too(monkeypatch):
    create = timm.create_model

    def create_diverged(name, pretrained=False, **options):
        model = create(name, **options)
        model.bn1.running_var[0] = torch.nan if pretrained else 1
        return model

    monkeypatch.setattr(timm, "create_model", create_diverged)
    with pytest.raises(UserError, match=r"not finite.*bn1\.running_var"):
        start_timm()


def test_sound_files_of_unusual_kinds_open(tmp_path):
    weights = {
        "mask": torch.full((3, 3), -torch.inf).triu(1),
        "large": torch.full((9,), 3e38),
        "half": torch.full((9,), 6e4).half(),
        "count": torch.tensor(3),
    }
    with config.patch("save.compute_crc32", False):
        torch.save(weights, tmp_path / "unsummed.pth")
    torch.save(weights, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    for name in ("unsummed.pth", "old.pth"):
        torch.testing.assert_close(read_checkpoint(tmp_path / name)["state_dict"], weights)


class FilledWhileRead:
    """Pickles as a tensor, and then as an assignment to its first element."""

    def __reduce__(self):
        return *torch.zeros(3).__reduce_ex__(2), None, None, iter([(0, 1.0)])


def test_a_write_into_a_tensor_is_refused_as_by_pytorchs_safe_reader(tmp_path):
    torch.save({"state_dict": {"weight": FilledWhileRead()}}, path := tmp_path / "a.pth")
    assert torch.load(path, weights_only=False)["state_dict"]["weight"][0] == 1
    with pytest.raises(pickle.UnpicklingError):
        torch.load(path, weights_only=True)
    with pytest.raises(UserError, match="not a PyTorch checkpoint"):
        read_checkpoint(path)


@pytest.mark.parametrize("release", ["2.5.1", "2.9.1+cu128"])
def test_an_unsafe_pytorch_opens_nothing(classifier, downloads, monkeypatch, capsys, release):
    monkeypatch.setattr(torch, "__version__", release)
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("a file was opened"))
    path = classifier.checkpoint
    for opening in (lambda: load_model(path), lambda: start_as_a_toolbox_does(path), start_timm):
        with pytest.raises(UserError, match=r"was not opened.*torch>=2\.10"):
            opening()
    assert "was not opened" in refusal(capsys, "convert", "vmamba", path, path.with_name("new.pth"))
    assert not downloads
    assert main(["doctor"]) == 1
    assert "torch>=2.10" in capsys.readouterr().out


def test_the_first_safe_pytorch_opens_a_file(classifier, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.10.0+cpu")
    assert "head.fc.bias" in read_checkpoint(classifier.checkpoint)["state_dict"]
