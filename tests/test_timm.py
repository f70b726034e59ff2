import pytest
import timm
import torch
from mmengine.registry import init_default_scope
from timm.models._features import FeatureGetterNet
from timm.optim import create_optimizer_v2

import mmfractal.timm_models  # noqa: F401
from mmfractal.checkpoints import write_checkpoint
from mmfractal.errors import UserError
from mmfractal.nn import FractalMamba

IMAGES = torch.randn(2, 3, 40, 64, generator=torch.Generator().manual_seed(0))


def test_the_sizes_have_the_designs_parameters():
    with torch.device("meta"):
        models = [timm.create_model(name) for name in timm.list_models("fractalmamba*")]
    counts = [sum(p.numel() for p in model.parameters()) for model in models]
    assert counts == [89_397_501, 11_444_977, 6_975_026, 50_777_533, 30_456_438]


def test_features_are_the_backbones_in_the_order_asked_for():
    options = {"features_only": True, "out_indices": (-2, 0), "in_chans": 5}
    model, images = timm.create_model("fractalmamba_nano", **options), torch.randn(1, 5, 32, 48)
    backbone = FractalMamba("nano", 5, (0, 2))
    backbone.load_state_dict(model.backbone.state_dict())
    torch.testing.assert_close(model(images), list(backbone(images))[::-1])
    assert (model.feature_info.channels(), model.feature_info.reduction()) == ([192, 48], [16, 4])


def test_the_classifier_follows_timms_conventions():
    model = timm.create_model("fractalmamba_nano", num_classes=7, drop_path_rate=0.1).eval()
    pooled = model.forward_head(model.forward_features(IMAGES), pre_logits=True)
    torch.testing.assert_close(model.get_classifier()(pooled), model(IMAGES))
    assert timm.data.resolve_model_data_config(model)["crop_pct"] == 0.875
    groups = create_optimizer_v2(model, "adamw", 1e-3, 0.05, layer_decay=0.5).param_groups
    scales = {id(p): group["lr_scale"] for group in groups for p in group["params"]}
    backbone = model.backbone
    layers = backbone.stem[0].conv, backbone.downsamples[0].conv, backbone.stages[3][0].norm1
    assert (
        scales[id(layers[0].weight)] < scales[id(layers[1].weight)] < scales[id(layers[2].weight)]
    )
    model.reset_classifier(0)
    torch.testing.assert_close(model(IMAGES), pooled)


def test_a_checkpoint_of_this_project_gives_the_toolboxs_logits(tmp_path):
    from mmpretrain.models import ImageClassifier

    init_default_scope("mmpretrain")
    toolbox = ImageClassifier(
        backbone={"type": "mmfractal.FractalMamba", "arch": "nano"},
        neck={"type": "GlobalAveragePooling"},
        head={"type": "LinearClsHead", "num_classes": 4, "in_channels": 384},
    )
    write_checkpoint({"state_dict": toolbox.state_dict()}, file := tmp_path / "a.pth")
    options = {"pretrained": True, "pretrained_cfg_overlay": {"file": str(file)}}
    model = timm.create_model("fractalmamba_nano", num_classes=4, **options)
    torch.testing.assert_close(model(IMAGES), toolbox(IMAGES))
    features = timm.create_model("fractalmamba_nano", features_only=True, **options)
    torch.testing.assert_close(features(IMAGES)[-1], toolbox.backbone(IMAGES)[0])
    with pytest.raises(UserError, match=r"fractalmamba_nano.*pretrained=False"):
        timm.create_model("fractalmamba_nano", pretrained=True)


def test_intermediates_are_the_stages_outputs():
    model, seen = timm.create_model("fractalmamba_nano").eval(), []
    for stage in model.backbone.stages:
        stage.register_forward_hook(lambda _, __, x: seen.append(x.permute(0, 3, 1, 2)))
    final, stages = model.forward_features(IMAGES), list(seen)
    torch.testing.assert_close(model.forward_intermediates(IMAGES), (final, stages))
    normed = model.forward_intermediates(IMAGES, 2, norm=True, intermediates_only=True)
    torch.testing.assert_close(normed, [stages[2], final])
    seen.clear()
    early = model.forward_intermediates(IMAGES, [0, -3], stop_early=True)
    torch.testing.assert_close(early, (stages[1], stages[:2]))
    assert len(seen) == 2


@pytest.mark.parametrize("indices", [(0, 2), (1, 3)])
def test_pruning_keeps_the_maps_and_no_idle_parameter(indices):
    model = timm.create_model("fractalmamba_nano").eval()
    expected = model.forward_intermediates(IMAGES, indices, intermediates_only=True)
    getter = FeatureGetterNet(model, indices)  # prunes the model
    torch.testing.assert_close(maps := getter(IMAGES), expected)
    assert getter.feature_info.channels() == [x.shape[1] for x in maps]
    maps[-1].sum().backward()
    assert all(parameter.grad is not None for parameter in getter.parameters())
    model.reset_classifier(5, "avg")
    assert model(IMAGES).shape == (2, 5)
