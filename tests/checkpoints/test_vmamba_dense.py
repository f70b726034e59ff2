import pytest
import torch
import torch.nn.functional as F

from mmfractal.apis import load_model
from mmfractal.checkpoints import read_checkpoint, to_plain
from mmfractal.checkpoints.toolbox_tables import ade20k_meta, coco_meta, imagenet_meta

from ..commands import open_checkpoint, run
from .authors_files import dense_weights, save_as_mmengine, swin_config
from .test_format import Payload
from .test_vmamba import vmamba_weights


@pytest.mark.parametrize(("toolbox", "class_count"), [("mmdet", 80), ("mmseg", 150)])
def test_a_dense_model_is_swins_on_the_classifiers_features(tmp_path, toolbox, class_count):
    classifier = vmamba_weights(ratio=2)
    weights = dense_weights(toolbox, classifier)
    torch.save({"model": classifier}, tmp_path / "classifier.pth")
    save_as_mmengine(weights, tmp_path / "in.pth", trap=Payload(tmp_path / "ran"))
    run("convert", "vmamba", tmp_path / "in.pth", tmp_path / "out.pth")
    assert not (tmp_path / "ran").exists()

    reference, stages = load_model(tmp_path / "classifier.pth"), []
    for stage in reference.backbone.stages:
        stage.register_forward_hook(lambda _, __, x: stages.append(x))
    model, images = load_model(tmp_path / "out.pth"), torch.randn(1, 3, 40, 64)
    reference(images)
    for index, (x, found) in enumerate(zip(stages, model.backbone(images), strict=True)):
        norm = [weights[f"backbone.outnorm{index}.{part}"] for part in ("weight", "bias")]
        torch.testing.assert_close(found, F.layer_norm(x, x.shape[3:], *norm).permute(0, 3, 1, 2))

    own = model.state_dict()
    assert all(own[k].equal(v) for k, v in weights.items() if not k.startswith("backbone."))
    stored, swin = (
        open_checkpoint(tmp_path / "out.pth")["config"],
        to_plain(swin_config(toolbox).to_dict()),
    )
    assert stored["model"] | {"backbone": None} == swin["model"] | {"backbone": None}
    assert stored["test_dataloader"]["dataset"] == swin["test_dataloader"]["dataset"]
    assert len(model.dataset_meta["classes"]) == class_count


def test_the_files_own_classes_come_first(tmp_path):
    weights = dense_weights("mmseg", vmamba_weights())
    two = {k: v[:2] if "conv_seg" in k else v for k, v in weights.items()}
    own = {
        "classes": ("land", "sea"),
        "palette": [[0, 9, 0], [0, 0, 9]],
        "reduce_zero_label": False,
    }
    model = load_model(save_as_mmengine(two, tmp_path / "a.pth", dataset_meta=own))
    assert (model.dataset_meta, model.num_classes) == (own, 2)

    odd = own | {"palette": [Payload(tmp_path / "ran")] * 2}
    meta = read_checkpoint(save_as_mmengine(two, tmp_path / "a.pth", dataset_meta=odd))["meta"]
    assert meta["dataset_meta"].keys() == {"classes", "reduce_zero_label"}
    assert read_checkpoint(save_as_mmengine(two, tmp_path / "a.pth"))["meta"]["dataset_meta"] == {}


def test_the_usual_classes_are_those_of_the_toolboxes_data_sets():
    from mmdet.datasets import CocoDataset
    from mmpretrain.datasets import ImageNet
    from mmseg.datasets import ADE20KDataset

    assert imagenet_meta(1000)["classes"] == ImageNet.METAINFO["classes"]
    assert coco_meta(80)["classes"] == CocoDataset.METAINFO["classes"]
    assert ade20k_meta(150) == ADE20KDataset.METAINFO | {"reduce_zero_label": True}
