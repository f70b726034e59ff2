"""Fixtures: a tiny config of each task on made-up data, and a short run of it."""

from types import SimpleNamespace

import pytest

from . import synthetic
from .change.synthetic import write_change_pairs
from .commands import derive_config, run

BACKBONE = "arch=dict(_delete_=True, embed_dims=8, depths=(1, 1, 1, 1))"

# The whole ImageNet recipe, shrunk: RandAugment, erasing, mixup, drop path, EMA and clipping.
CLASSIFIER = f"""
model = dict(backbone=dict({BACKBONE}), head=dict(in_channels=64))
pipeline = _base_.train_dataloader.dataset.pipeline
pipeline[1].scale = 32
test_pipeline = _base_.val_dataloader.dataset.pipeline
test_pipeline[1].scale, test_pipeline[2].crop_size = 36, 32
loader = dict(batch_size=4, num_workers=0, pin_memory=False)
train_dataloader = dict(**loader, dataset=dict(data_root=ROOT, pipeline=pipeline))
val_dataloader = dict(**loader, dataset=dict(data_root=ROOT, pipeline=test_pipeline))
test_dataloader = val_dataloader
optim_wrapper = dict(type="OptimWrapper")
param_scheduler = _base_.param_scheduler
param_scheduler[0].end = param_scheduler[1].begin = 1
train_cfg = dict(max_epochs=2)
custom_hooks = [dict(type="mmengine.EMAHook", momentum=0.3, priority="ABOVE_NORMAL")]
auto_scale_lr = dict(base_batch_size=4)
randomness = dict(seed=1)
"""
DETECTOR = f"""
model = dict(
    backbone=dict({BACKBONE}, drop_path_rate=0.2),
    neck=dict(in_channels=[8, 16, 32, 64]),
    train_cfg=dict(rcnn=dict(sampler=dict(num=8))),
    test_cfg=dict(rpn=dict(max_per_img=10), rcnn=dict(score_thr=0.0, max_per_img=5)),
)
train_pipeline, test_pipeline = _base_.train_pipeline, _base_.test_pipeline
train_pipeline[2].scale = test_pipeline[1].scale = (96, 64)
train_dataloader = dict(dataset=dict(data_root=ROOT, pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(data_root=ROOT, pipeline=test_pipeline, indices=5))
test_dataloader = val_dataloader
train_cfg = dict(max_iters=4)
default_hooks = dict(checkpoint=dict(interval=2))
"""
SEGMENTOR = f"""
model = dict(
    data_preprocessor=dict(size=(64, 64)),
    backbone=dict({BACKBONE}, drop_path_rate=0.2),
    decode_head=dict(in_channels=[8, 16, 32, 64], channels=8),
    auxiliary_head=dict(in_channels=32, channels=8),
)
train_pipeline, test_pipeline = _base_.train_pipeline, _base_.test_pipeline
train_pipeline[2].scale = test_pipeline[1].scale = (64, 64)
train_dataloader = dict(batch_size=2, dataset=dict(data_root=ROOT, pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(data_root=ROOT, pipeline=test_pipeline, indices=5))
test_dataloader = val_dataloader
train_cfg = dict(max_iters=4)
default_hooks = dict(checkpoint=dict(interval=2))
"""
CHANGE_DETECTOR = """
model = dict(
    backbone=dict(arch=dict(_delete_=True, embed_dims=16, depths=(1, 1)), out_indices=(0, 1)),
    decode_head=dict(in_channels=[16, 32], channels=16),
    test_cfg=dict(tile=64),
)
train_dataloader = dict(batch_size=2, num_workers=0)
val_dataloader = test_dataloader = dict(num_workers=0)
train_cfg = dict(max_iters=2)
optim_wrapper = dict(optimizer=dict(lr=1e-2))
randomness = dict(seed=0)
"""


def _task(factory, write_data, base, text, last_checkpoint):
    folder = factory.mktemp("task")
    data = write_data(folder / "data")
    config = derive_config(folder / "tiny.py", base, text.replace("ROOT", repr(str(data))))
    work_dir = folder / "run"
    run("train", config, "--work-dir", work_dir)
    return SimpleNamespace(
        config=config, data=data, work_dir=work_dir, checkpoint=work_dir / last_checkpoint
    )


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    """Two epochs of six steps, on 24 + 9 images of three classes."""
    base = "imagenet/fractalmamba-tiny_8xb128_in1k.py"
    return _task(tmp_path_factory, synthetic.write_class_folders, base, CLASSIFIER, "epoch_2.pth")


@pytest.fixture(scope="session")
def detector(tmp_path_factory):
    base = "examples/mask-rcnn.py"
    return _task(tmp_path_factory, synthetic.write_coco, base, DETECTOR, "iter_4.pth")


@pytest.fixture(scope="session")
def segmentor(tmp_path_factory):
    base = "examples/upernet.py"
    return _task(tmp_path_factory, synthetic.write_ade20k, base, SEGMENTOR, "iter_4.pth")


@pytest.fixture(scope="session")
def small_config(tmp_path_factory):
    """The template for users, with a very small model."""
    path = tmp_path_factory.mktemp("config") / "small.py"
    return derive_config(path, "_base_/change_detection.py", CHANGE_DETECTOR)


@pytest.fixture(scope="session")
def pairs(tmp_path_factory):
    """Shared: do not edit."""
    return write_change_pairs(tmp_path_factory.mktemp("pairs"))


@pytest.fixture(scope="session")
def change_checkpoint(small_config, pairs, tmp_path_factory):
    work = tmp_path_factory.mktemp("run")
    folders = ("--data-root", pairs, "--work-dir", work)
    options = ("train_cfg.max_iters=60", "train_cfg.val_interval=30")
    run("train", small_config, *folders, "--cfg-options", *options)
    return work / "iter_60.pth"


@pytest.fixture(params=["classifier", "detector", "segmentor"])
def task(request):
    return request.getfixturevalue(request.param)
