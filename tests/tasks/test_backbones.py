"""``--backbone``: any backbone under any config."""

import json

import pytest
import timm
import torch

from mmfractal.apis import export, load_config, load_model, train
from mmfractal.checkpoints import write_checkpoint
from mmfractal.errors import UserError
from mmfractal.models.timm_backbone import TimmBackbone

from ..commands import derive_config, open_checkpoint, refusal, run

RESNET = "timm:test_resnet.r160_in1k"
COCO = "mask-rcnn_fractalmamba-tiny_fpn_8xb2-1x_coco"
ADE20K = "upernet_fractalmamba-tiny_8xb2-160k_ade20k-512x512"
IMAGENET = "fractalmamba-tiny_8xb128_in1k"


@pytest.mark.parametrize(
    ("name", "widths"),
    [
        ("nano", [48, 96, 192, 384]),
        ("vmamba-base", [128, 256, 512, 1024]),
        ("timm:resnet50.a1_in1k", [256, 512, 1024, 2048]),
        ("timm:mobilenetv3_small_100.lamb_in1k", [16, 24, 48, 576]),
    ],
)
def test_necks_and_heads_follow_the_backbone(name, widths):
    assert load_config(COCO, backbone=name).model.neck.in_channels == widths
    model = load_config(ADE20K, backbone=name).model
    assert (model.decode_head.in_channels, model.auxiliary_head.in_channels) == (widths, widths[2])
    assert (
        load_config("change-detection", backbone=name).model.decode_head.in_channels == widths[:3]
    )
    pooled = 1024 if "mobilenet" in name else widths[-1]  # its classifier has a hidden layer
    assert load_config(IMAGENET, backbone=name).model.head.in_channels == pooled


def test_widths_also_follow_an_arch_that_a_config_sets():
    model = load_config(ADE20K, options={"model.backbone.arch": "base"}).model
    assert model.decode_head.in_channels == [128, 256, 512, 1024]
    assert model.auxiliary_head.in_channels == 512


def test_a_size_keeps_the_variant_and_a_released_name_is_that_very_model(tmp_path):
    text = "backbone_name = 'nano'\nmodel = dict(backbone=dict(curve='zigzag'))"
    file = derive_config(tmp_path / "mine.py", f"imagenet/{IMAGENET}.py", text)
    own = load_config(file).model.backbone
    assert (own.arch, own.curve, own.get("init_cfg")) == ("nano", "zigzag", None)
    released = load_config(file, backbone="vmamba-tiny-r2").model.backbone
    assert (released.arch.depths, released.curve, released.d_state) == ((2, 2, 5, 2), "raster", 1)
    assert released.init_cfg == {"type": "Pretrained", "checkpoint": "vmamba-tiny-r2"}
    bare = load_config(file, backbone=RESNET, options={"model.backbone.init_cfg": None})
    assert bare.model.backbone.init_cfg is None


def test_the_flag_brings_its_weights_though_the_files_own_backbone_has_none(tmp_path):
    text = "model = dict(backbone=dict(init_cfg=None))\nfind_unused_parameters = True"
    file = derive_config(tmp_path / "mine.py", f"imagenet/{IMAGENET}.py", text)
    config = load_config(file, backbone=RESNET)
    assert config.model.backbone.init_cfg == {"type": "Pretrained", "checkpoint": RESNET}
    assert config.find_unused_parameters


def test_a_frozen_run_of_any_config_resumes_frozen(
    small_config, pairs, change_checkpoint, tmp_path
):
    config = load_config(small_config, data_root=pairs, options={"work_dir": str(tmp_path)})
    config.optim_wrapper.pop("paramwise_cfg", None)
    first = train(
        config, pretrained=change_checkpoint, freeze=True, max_steps=1, validate=False
    ).model
    second = train(config, resume=True, validate=False).model
    torch.testing.assert_close(second.backbone.state_dict(), first.backbone.state_dict())


def test_the_normalisation_is_that_of_the_weights_unless_it_was_measured():
    assert load_config(IMAGENET, backbone=RESNET).data_preprocessor.mean == [127.5] * 3
    assert load_config(COCO, backbone=RESNET).model.data_preprocessor.std == [127.5] * 3
    model = load_config("custom-change-detection", backbone=RESNET).model
    assert (model.data_preprocessor.mean, model.backbone.in_channels) == ([820, 940, 870, 2600], 4)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nanu", "Did you mean nano?"),
        ("resnet18", "timm:NAME"),
        ("timm:resnet18.a1_in1", "Did you mean timm:resnet18.a1_in1k"),
        ("timm:hf-hub:owner/model", "timm has no model"),
        ("timm:vit_tiny_patch16_224", "takes one size. timm:convnext_atto.d2_in1k"),
        ("timm:pit_ti_224", "timm:convnext_atto.d2_in1k"),
        ("timm:levit_conv_128s", "timm:convnext_atto.d2_in1k"),
    ],
)
def test_a_backbone_that_cannot_serve_is_refused_at_once(capsys, downloads, name, message):
    assert message in refusal(capsys, "train", COCO, "--backbone", name)
    assert not downloads


@pytest.mark.parametrize("name", ["test_convnext", "swin_tiny_patch4_window7_224"])
def test_the_maps_are_timms_at_any_size(name):
    backbone = TimmBackbone(name, in_channels=5, out_indices=(0, 1, 2)).eval()
    images = torch.randn(1, 5, 64, 96)
    options = {"strict_img_size": False} if "swin" in name else {}
    whole = timm.create_model(name, in_chans=5, **options).eval()
    flattened = {k.replace(".", "_"): v for k, v in whole.state_dict().items()}
    own = backbone.model.state_dict()
    backbone.model.load_state_dict({key: flattened[key.replace(".", "_")] for key in own})
    with torch.no_grad():
        expected = whole.forward_intermediates(images, intermediates_only=True)[:3]
        torch.testing.assert_close(list(backbone(images)), expected, atol=1e-4, rtol=1e-4)
        assert backbone(images[..., :61, :90])[0].shape[1] == backbone.out_channels[0]


def test_a_classifiers_backbone_starts_a_dense_one_with_other_bands(tmp_path):
    source = TimmBackbone("test_convnext")
    write_checkpoint({"state_dict": source.state_dict(prefix="backbone.")}, tmp_path / "a.pth")
    rule = {"type": "Pretrained", "checkpoint": str(tmp_path / "a.pth")}
    target = TimmBackbone("test_convnext", 1, (0, 1, 2), init_cfg=rule)
    target.init_weights()
    grey = torch.randn(1, 1, 32, 32)
    expected = source.model.forward_intermediates(grey.expand(1, 3, 32, 32))[1][2]
    torch.testing.assert_close(target(grey)[2], expected, atol=1e-4, rtol=1e-4)
    with pytest.raises(UserError, match="another size or kind"):
        TimmBackbone("test_resnet", init_cfg=rule).init_weights()


def test_a_run_on_timm_reopens_offline_for_every_command(classifier, tmp_path, downloads, capsys):
    work, name = tmp_path / "run", "timm:test_vit.r160_in1k"  # which takes one size
    config = load_config(classifier.config, backbone=name, options={"work_dir": str(work)})
    train(config, max_steps=2)
    assert "with {'lr': 0.0001}" in next(work.glob("*/*.log")).read_text()
    assert len(downloads) == 1
    assert load_model(work).backbone.model.patch_embed.img_size == (32, 32)
    scores = tmp_path / "scores.json"
    run("test", classifier.config, work, "--backbone", name, "--out", scores, "--work-dir", work)
    data = ("--data-root", classifier.data, "--workers", 0)
    run("sweep", work, *data, "--sizes", 32, 48, "--out", tmp_path / "sweep")
    rows = [row.split(",") for row in (tmp_path / "sweep/sweep.csv").read_text().splitlines()]
    top1 = json.loads(scores.read_text())["accuracy/top1"]
    assert float(rows[1][2]) == pytest.approx(top1, abs=0.01)
    assert rows[2][2]
    assert export(work, tmp_path / "model.pt2")["error"] < 1e-4
    export(work, tmp_path / "slim.pth")
    assert open_checkpoint(tmp_path / "slim.pth")["config"]["model"]["backbone"]["model_name"]
    assert len(downloads) == 1
