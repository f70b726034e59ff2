"""``mmfractal distill``, from small teachers with random weights."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from timm.models import SwinTransformer

from mmfractal.apis import load_config, load_model
from mmfractal.checkpoints import read_checkpoint
from mmfractal.distillation import distiller, layerwise
from mmfractal.distillation.images import UnlabelledImages

from ..checkpoints.test_vmamba import vmamba_weights
from ..commands import derive_config, refusal, run
from ..ranks import run_on_two_ranks
from ..synthetic import noise, save

SWIN = "timm:small_swin"
SMALL = """
model = dict(backbone=dict(arch=dict(embed_dims=WIDTH, depths=(1, 3))))
layerwise = dict(crops=24, steps=STEPS, tokens=256)
train_dataloader = dict(batch_size=2, dataset=dict(sizes=(32, 64)))
val_dataloader = dict(dataset=dict(sizes=(32, 64)))
param_scheduler = [dict(type="PolyLR", by_epoch=False)]
train_cfg = dict(max_iters=4)
default_hooks = dict(checkpoint=dict(interval=2))
"""


def small_swin():
    with torch.random.fork_rng():
        torch.manual_seed(1)
        swin = SwinTransformer(32, num_classes=7, embed_dim=64, depths=(1, 2), num_heads=(2, 2))
        swin.requires_grad_(False)
        for block in (*swin.layers[0].blocks, *swin.layers[1].blocks):
            # Larger values, or the mixers would hardly matter.
            torch.nn.init.normal_(block.attn.qkv.weight.chunk(3)[2], std=0.1)
            torch.nn.init.normal_(block.attn.proj.weight, std=0.1)
    swin.pretrained_cfg = {"mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.25)}
    return swin.eval()


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch):
    def create(name, pretrained=False, create=timm.create_model):
        assert name == "small_swin" or not pretrained
        return small_swin() if name == "small_swin" else create(name)

    monkeypatch.setattr(timm, "create_model", create)
    monkeypatch.chdir(tmp_path)


def blobs(seed):
    return Image.fromarray(noise(3, 4, seed)).resize((48, 36), Image.Resampling.BICUBIC)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for index in range(100):
        image = blobs(index).convert("L" if index % 7 == 0 else "RGB")
        save(image, root / f"{index % 3}" / f"{index}.{('png', 'JPG')[index % 2]}")
    return root


def arguments(teacher, photos, work_dir="run", width=64, steps=2):
    text = SMALL.replace("WIDTH", str(width)).replace("STEPS", str(steps))
    config = derive_config(Path("small.py").absolute(), "distill.py", text)
    return "distill", teacher, "--data-root", photos, "--config", config, "--work-dir", work_dir


def test_a_swins_student_is_an_ordinary_checkpoint_that_answers_as_it_does(photos):
    run(
        *arguments(SWIN, photos, steps=40),
        "--cfg-options",
        "layerwise.crops=168",
        "layerwise.tokens=784",
    )
    student, swin = load_model("run"), small_swin()
    assert student.backbone.variant == {"curve": "hilbert", "fhsc": "hilbert", "rope": "fractal"}
    for ours, theirs in zip(student.backbone.stages[1], swin.layers[1].blocks, strict=False):
        assert torch.equal(ours.mlp.fc1.weight, theirs.mlp.fc1.weight)

    def answers(images):
        """Of uint8 RGB images, each normalised by its own means."""
        mean, std = (torch.tensor(swin.pretrained_cfg[k]).view(3, 1, 1) for k in ("mean", "std"))
        inputs = student.data_preprocessor({"inputs": images.flip(1)})["inputs"]
        with torch.no_grad():
            return student(inputs), swin((images / 255 - mean) / std)

    held_out = UnlabelledImages(str(photos), "val", 32)
    assert not set(held_out.files) & set(UnlabelledImages(str(photos), "train", 32).files)
    found, wanted = answers(torch.stack([held_out[i]["teacher"] for i in range(len(held_out))]))
    record = json.loads(Path("run/distill.json").read_text())
    assert record["agreement_32"] == 100 * (found.argmax(1) == wanted.argmax(1)).float().mean()
    divergence = (wanted.softmax(1) * (wanted.log_softmax(1) - found.log_softmax(1))).sum(1)
    assert record["kl_32"] == pytest.approx(divergence.mean().item(), abs=1e-5)

    unseen = np.stack([blobs(1000 + i).resize((32, 32)) for i in range(32)])
    images = torch.tensor(unseen).permute(0, 3, 1, 2)
    found, wanted = answers(images)
    for block in (*student.backbone.stages[0], *student.backbone.stages[1]):
        torch.nn.init.zeros_(block.mixer.out_proj.weight)
    assert (found - wanted).square().mean() < (answers(images)[0] - wanted).square().mean() / 5
    assert not list(Path("run").rglob("*.npy"))
    run("predict", "run", photos / "0/0.png", "--out", "results")


def test_photos_of_12_bits_teach_what_those_of_8_do(capsys):
    for index in range(100):
        grey = np.asarray(blobs(index).convert("L"))
        save(grey, Path(f"narrow/{index}.png"))
        save(np.round(grey * (4095 / 255)).astype(np.uint16), Path(f"wide/{index}.png"))
    for name in ("narrow", "wide"):
        run(*arguments(SWIN, name, f"{name}_run"))
    assert capsys.readouterr().out.count("0 is read as black and 4095 as white") == 1
    narrow, wide = (read_checkpoint(f"{name}_run")["state_dict"] for name in ("narrow", "wide"))
    torch.testing.assert_close(wide, narrow, rtol=0, atol=0)


def test_an_interrupted_run_goes_on_to_the_same_weights(photos, monkeypatch, capsys):
    def stop_at(owner, name, call):
        original, calls = getattr(owner, name), iter(range(call))

        def stopping(*values, **options):
            if next(calls, None) is None:
                raise InterruptedError("stopped")
            return original(*values, **options)

        with monkeypatch.context() as patch:
            patch.setattr(owner, name, stopping)
            assert "stopped" in refusal(capsys, *arguments(SWIN, photos))

    run(*arguments(SWIN, photos, "whole"))
    stop_at(layerwise, "write_checkpoint", 3)
    stop_at(layerwise, "stream_error", 4)
    stop_at(distiller.Distiller, "train_step", 3)
    monkeypatch.setattr(layerwise, "Soap", None)  # the first step is not taken again
    run(*arguments(SWIN, photos))
    whole, resumed = (read_checkpoint(name)["state_dict"] for name in ("whole", "run"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)

    assert "layerwise" in refusal(capsys, *arguments(SWIN, photos, steps=3))
    other = ("--cfg-options", "train_dataloader.dataset.sizes=[32]")
    assert "train_dataloader.dataset" in refusal(capsys, *arguments(SWIN, photos), *other)
    torch.save({"state_dict": {name: -x for name, x in whole.items()}}, "other.pth")
    other = ("--pretrained", "other.pth")
    assert "other.pth" in refusal(capsys, *arguments(SWIN, photos, "more"), *other)
    still = ("--cfg-options", "optim_wrapper.optimizer.lr=0")
    run(*arguments(SWIN, photos, "more"), "--pretrained", "whole", *still)
    torch.testing.assert_close(read_checkpoint("more")["state_dict"], whole, rtol=0, atol=0)
    assert "init_cfg" not in read_checkpoint("more")["config"]["model"]["backbone"]


@pytest.mark.parametrize("ratio", [1, 2])
def test_vmamba_teaches_alone_and_on_two_ranks(photos, ratio):
    torch.save({"model": vmamba_weights(depths=(1, 2), ratio=ratio)}, "vmamba.pth")
    launch = run if ratio == 1 else run_on_two_ranks
    here = Path.cwd()
    launch(*arguments(here / "vmamba.pth", photos, here / "run", width=8))
    student, teacher = (read_checkpoint(name)["state_dict"] for name in ("run", "vmamba.pth"))
    kept = [name for name in teacher if name.startswith("head") or name.endswith("fc2.weight")]
    assert all(torch.equal(student[name], teacher[name]) for name in kept)
    assert load_model("run").backbone.arch["depths"] == (1, 3)


@pytest.mark.parametrize(
    ("teacher", "cause"),
    [
        ("timm:swin_small_patch4_window7_224", "(2, 2, 18, 2)"),
        ("timm:swinv2_tiny_window8_256", "SwinTransformerV2"),
        ("timm:resnet18", "ResNet"),
        ("timm:no_such_model", "no_such_model"),
        ("vmamba-base", "128"),
        ("upernet-vmamba-tiny-ade20k", "classifier"),
        ("fractalmamba-tiny", "VMamba"),
    ],
)
def test_a_teacher_that_does_not_fit_is_refused_before_any_work(photos, capsys, teacher, cause):
    message = refusal(capsys, "distill", teacher, "--data-root", photos)
    assert teacher in message and cause in message
    assert not Path("work_dirs").exists()


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("model.backbone.curve=hilbrt", "hilbrt"),
        ("model.backbone.mlp_ratio=2", "mlp_ratio"),
        ("layerwise.crops=0", "crops"),
    ],
)
def test_a_student_that_does_not_fit_is_refused_before_any_work(photos, capsys, setting, cause):
    assert cause in refusal(capsys, *arguments(SWIN, photos), "--cfg-options", setting)
    assert not Path("run").exists()


def test_bad_folders_are_named_and_nothing_is_replaced(photos, capsys):
    assert "at least 100" in refusal(capsys, *arguments(SWIN, photos / "0"))
    damaged = shutil.copytree(photos, Path("damaged"))
    (damaged / "notes.jpg").write_text("no image")
    assert "notes.jpg" in refusal(capsys, *arguments(SWIN, damaged))
    (damaged / "notes.jpg").unlink()
    (damaged / "cut.png").write_bytes((damaged / "1/4.png").read_bytes()[:200])
    assert "cut.png" in refusal(capsys, *arguments(SWIN, damaged))
    Path("run/distilled.pth").write_text("mine")
    assert "distilled.pth" in refusal(capsys, *arguments(SWIN, photos))
    assert Path("run/distilled.pth").read_text() == "mine"
    assert "classify" in refusal(capsys, *arguments(SWIN, photos), "--config", "classify")


def test_a_runs_own_plots_are_no_data(photos):
    shutil.copytree(photos, "mine")
    for _ in range(2):
        run(*arguments(SWIN, "."))
    assert list(Path("run").rglob("*.png"))
    assert read_checkpoint("run/network")["meta"]["pace"]["training samples"] == 84


def test_the_imagenet_config_runs_when_shrunk(photos):
    assert load_config("distill-in1k").train_dataloader.batch_size == 128
    command = arguments(SWIN, photos)
    config = Path("small.py")
    config.write_text(config.read_text().replace("distill.py", "distill-in1k.py"))
    run(*command, "--cfg-options", "train_dataloader.num_workers=0", "val_dataloader.num_workers=0")
    assert all(x.isfinite().all() for x in read_checkpoint("run")["state_dict"].values())
