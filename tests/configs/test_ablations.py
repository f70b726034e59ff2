import itertools

import pytest
import torch
from mmengine.logging import MessageHub
from mmengine.registry import MODELS

from mmfractal.apis import load_config, load_model, train

from ..commands import CONFIGS, open_checkpoint
from .test_real_data import EVERYTHING

ABLATIONS = sorted((CONFIGS / "ablations").glob("*.py"))
FULL = CONFIGS / "imagenet/fractalmamba-tiny_8xb128_in1k.py"


def shrinking(path):
    if path.name.startswith("vim"):
        return {
            "model.backbone.embed_dims": 64,
            "model.backbone.depth": 1,
            "model.head.in_channels": 64,
        }
    arch = {"_delete_": True, "embed_dims": 8, "depths": (1, 1, 1, 1)}
    return {"model.backbone.arch": arch, "model.head.in_channels": 64}


def output_of(path):
    """Of weights that depend only on their name, so that only the switches differ."""
    backbone = MODELS.build(load_config(path, options=shrinking(path)).model.backbone).eval()
    for name, parameter in backbone.named_parameters():
        torch.manual_seed(sum(name.encode()))
        # Equal rates, since FA-RoPE gives Vim half as many.
        parameter.data = torch.randn_like(parameter) / 2 * ("A_log" not in name)
        parameter.data += name.endswith("gamma") - 3 * name.endswith("step_bias")
    torch.manual_seed(0)
    return backbone(torch.randn(1, 3, 96, 96))[0].flatten()


@pytest.mark.parametrize("is_vim", [False, True], ids=["vmamba", "vim"])
def test_every_switch_changes_the_output(is_vim):
    paths = [p for p in (*ABLATIONS, FULL) if p.name.startswith("vim") == is_vim]
    outputs = {path.stem: output_of(path) for path in paths if "multiscale" not in path.name}
    assert len(outputs) == (4 if is_vim else 10)
    assert torch.equal(output_of(paths[0]), outputs[paths[0].stem])
    for (first, one), (second, other) in itertools.combinations(outputs.items(), 2):
        assert (one - other).abs().max() > 1e-4, (first, second)


def test_multi_scale_training_gives_each_batch_one_of_its_sizes():
    config = load_config(CONFIGS / "ablations/vmamba-raster-multiscale_8xb128_in1k.py")
    preprocessor = MODELS.build(config.data_preprocessor)
    hub, shapes = MessageHub.get_current_instance(), set()
    for step in range(12):
        hub.update_info("iter", step)
        shapes.add(preprocessor({"inputs": torch.zeros(2, 3, 8, 8)}, training=True)["inputs"].shape)
    assert shapes == {(2, 3, side, side) for side in (224, 384, 512)}
    assert preprocessor({"inputs": torch.zeros(2, 3, 8, 8)})["inputs"].shape == (2, 3, 8, 8)
    assert config.train_dataloader.dataset.pipeline[1].scale == 512


@pytest.mark.parametrize("path", ABLATIONS, ids=lambda path: path.stem)
def test_each_takes_a_step_on_real_images(shared, tmp_path, path):
    """At its full size with MMFRACTAL_ALL_CONFIGS=1."""
    loader = {"batch_size": 2, "num_workers": 0, "dataset": {"split": "val"}}
    options = {"train_dataloader": loader, "work_dir": str(tmp_path)}
    options |= {} if EVERYTHING else shrinking(path)
    config = load_config(path, data_root=shared / "data/imagenet", options=options)
    train(config, max_steps=1, validate=False, accumulate=1)
    moments = open_checkpoint(tmp_path / "iter_1.pth")["optimizer"]["state"].values()
    assert all(state["exp_avg"].isfinite().all() for state in moments)
    assert len(moments) == len(list(load_model(tmp_path / "iter_1.pth").parameters()))
    (tmp_path / "iter_1.pth").unlink()
