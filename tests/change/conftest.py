import pytest

from mmfractal.apis import load_model
from tests.commands import derive_config, run

from .synthetic import write_change_pairs

SMALL = """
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


@pytest.fixture(scope="session")
def small_config(tmp_path_factory):
    """The template for users, with a very small model."""
    path = tmp_path_factory.mktemp("config") / "small.py"
    return derive_config(path, "_base_/change_detection.py", SMALL)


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


@pytest.fixture(scope="session")
def detector(change_checkpoint):
    return load_model(change_checkpoint)
