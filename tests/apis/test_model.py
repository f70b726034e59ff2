import shlex
import shutil
from collections import OrderedDict

import pytest
import torch

from mmfractal.apis import load_model
from mmfractal.errors import UserError

from ..commands import open_checkpoint, refusal, run


def hiding(entries):
    """A dictionary that seems to have no values, even after a ``weights_only`` load."""
    hidden = OrderedDict(entries)
    hidden.values = OrderedDict
    return hidden


def edited(task, folder, path, value):
    """A copy of the task's checkpoint, with one dotted entry of its config set."""
    checkpoint = open_checkpoint(task.checkpoint)
    *parents, key = path.split(".")
    node = checkpoint["config"]
    for parent in parents:
        node = node[int(parent) if parent.isdigit() else parent]
    node[key] = value
    torch.save(checkpoint, folder / "edited.pth")
    return folder / "edited.pth"


@pytest.mark.parametrize("given", [False, True], ids=["stored config", "config file"])
def test_the_model_has_the_checkpoints_weights_and_classes(task, given):
    model = load_model(task.checkpoint, config=task.config if given else None)
    stored = open_checkpoint(task.checkpoint)
    torch.testing.assert_close(dict(model.state_dict()), stored["state_dict"], rtol=0, atol=0)
    assert model.dataset_meta["classes"] == stored["meta"]["dataset_meta"]["classes"]
    assert not any(module.training for module in model.modules())
    assert model.data_preprocessor.mean.flatten().tolist() == pytest.approx(
        [123.675, 116.28, 103.53]
    )


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("model.neck", {"type": "os.mkdir", "path": "ran"}),
        ("model.neck.type", "os.FPN"),
        ("model.neck._scope_", "antigravity"),
        ("default_scope", "antigravity"),
        ("model.test_cfg.rpn.nms.type", "__import__('os').mkdir('ran')"),
        ("model.test_cfg.rpn.nms", [("type", "__import__('os').mkdir('ran')")]),
        ("model.test_cfg.rpn.nms", [{"type": "nms", "__import__('os').mkdir('ran')": 0}]),
        ("model.neck", hiding({"inner": {"type": "os.mkdir", "path": "ran"}})),
        ("model.backbone.patch_cfg", {"conv_type": "os.mkdir"}),
        ("model.backbone.patch_cfg", [("conv_type", "os.mkdir")]),
        ("model.neck", {"type": "ConvModule", "padding_mode": "os.mkdir"}),
        ("model.backbone", {"type": "mmpretrain.TIMMBackbone", "model_name": "resnet18"}),
        ("model.type", "KnowledgeDistillationSingleStageDetector"),
        ("test_dataloader.dataset.pipeline.1.type", "torchvision/Resize"),
    ],
)
def test_a_stored_config_that_could_run_code_is_refused(
    detector, tmp_path, monkeypatch, path, value
):
    monkeypatch.chdir(tmp_path)
    checkpoint = edited(detector, tmp_path, path, value)
    with pytest.raises(UserError, match="Pass the config file"):
        load_model(checkpoint)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("custom_imports", {"imports": ["absent_module"]}),
        ("model.backbone.init_cfg", {"type": "Pretrained", "checkpoint": "absent.pth"}),
        ("model.decode_head.loss_decode.class_weight", "absent.pkl"),
    ],
)
def test_stored_references_to_other_files_are_dropped(segmentor, tmp_path, path, value):
    model = load_model(edited(segmentor, tmp_path, path, value))
    assert "absent" not in str(model.cfg.to_dict())


@pytest.mark.parametrize("fault", ["type", "curve", "no config"])
def test_a_refusal_names_the_runs_config_which_then_works(classifier, tmp_path, capsys, fault):
    folder = tmp_path / "my run"
    folder.mkdir()
    resolved = shutil.copy(classifier.work_dir / "tiny.py", folder)
    (folder / "plot.py").write_text("model = 3")
    entry = ("model.backbone.curve", "mine") if fault == "curve" else ("model.neck.type", "Mine")
    checkpoint = edited(classifier, folder, *entry)
    if fault == "no config":
        torch.save({"state_dict": open_checkpoint(checkpoint)["state_dict"]}, checkpoint)
    (folder / "last_checkpoint").write_text(str(checkpoint))
    command = ("predict", folder, classifier.data / "val/ant/0.png", "--out", tmp_path / "out")
    advice = refusal(capsys, *command).partition("that folder, add ")[2].partition(" (among")[0]
    assert shlex.split(advice) == ["--config", resolved]
    if fault == "type":
        run(*command, *shlex.split(advice), "--no-pictures")


ENDLESS = []
ENDLESS.append(ENDLESS)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("model", "x"),
        ("model.head", "x"),
        ("model.backbone.in_channels", -1),
        ("test_dataloader", "x"),
        ("test_dataloader.dataset.pipeline", 3),
        ("test_dataloader.dataset.pipeline", [[("type", "Resize")]]),
        ("notes", ENDLESS),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_malformed_config_gets_a_message(classifier, tmp_path, path, value):
    with pytest.raises(UserError):
        load_model(edited(classifier, tmp_path, path, value))


@pytest.mark.parametrize("meta", [None, [1], {"dataset_meta": 3}, {"dataset_meta": {"classes": 3}}])
def test_another_projects_descriptions_are_passed_over(segmentor, tmp_path, meta):
    weights = open_checkpoint(segmentor.checkpoint)["state_dict"]
    torch.save({"state_dict": weights, "meta": meta, "config": "text"}, tmp_path / "a.pth")
    assert load_model(tmp_path / "a.pth", config=segmentor.config).dataset_meta == {}


def test_bare_weights_need_a_config(segmentor, tmp_path):
    torch.save(open_checkpoint(segmentor.checkpoint)["state_dict"], tmp_path / "bare.pth")
    with pytest.raises(UserError, match="stores no config"):
        load_model(tmp_path / "bare.pth")
    assert load_model(tmp_path / "bare.pth", config=segmentor.config).num_classes == 150


def test_an_unknown_device_is_named(classifier):
    with pytest.raises(UserError, match="device gpu"):
        load_model(classifier.checkpoint, "gpu")
