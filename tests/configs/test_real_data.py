"""The papers' configs take steps and evaluate on real images.

By default this runs the smallest model of each task, and the dense ones on small inputs.
MMFRACTAL_ALL_CONFIGS=1 runs them all, at their full size and for longer.
"""

import json
import math
import os

import pytest

from ..commands import open_checkpoint, run
from .test_recipes import ADE20K, COCO, IMAGENET

EVERYTHING = os.environ.get("MMFRACTAL_ALL_CONFIGS") == "1"
TASKS = {
    "imagenet": ("imagenet", "accuracy/top5", 142 if EVERYTHING else 4),
    "coco": ("coco", "coco/segm_mAP", 1),
    "ade20k": ("ADEChallengeData2016", "mIoU", 1),
}
OPTIONS = {
    "imagenet": [
        "train_dataloader.dataset.split=val",
        "train_dataloader.batch_size=2",
        "allow_repeats=True",
    ],
    # An untrained detector has no confident box to be scored on.
    "coco": ["train_dataloader.batch_size=1", "model.test_cfg.rcnn.score_thr=0.0"],
    "ade20k": [],
}
SMALLEST = [
    next(path for path in paths if size in path.stem)
    for paths, size in ((IMAGENET, "nano"), (COCO, "micro"), (ADE20K, "nano"))
]
SMALL_INPUTS = {
    "imagenet": [],
    "coco": ["train_dataloader.dataset.pipeline.2.scale=(512,320)"],
    "ade20k": [
        "train_dataloader.dataset.pipeline.3.crop_size=(128,128)",
        "model.data_preprocessor.size=(128,128)",
        "val_dataloader.dataset.pipeline.1.scale=(512,128)",
    ],
}


@pytest.mark.parametrize(
    "path", IMAGENET + COCO + ADE20K if EVERYTHING else SMALLEST, ids=lambda path: path.stem
)
def test_config_trains_and_evaluates(shared, tmp_path, capsys, path):
    folder, metric, images = TASKS[path.parent.name]
    steps = 2 if EVERYTHING or path in IMAGENET else 1
    options = [f"{split}_dataloader.num_workers=0" for split in ("train", "val")]
    options += OPTIONS[path.parent.name] + ["default_hooks.checkpoint.save_best=None"]
    options += ["val_dataloader.batch_size=1", f"val_dataloader.dataset.indices={images}"]
    options += [] if EVERYTHING else SMALL_INPUTS[path.parent.name]
    data = shared / "data" / folder
    arguments = ("--data-root", data, "--work-dir", tmp_path, "--max-steps", steps)
    run("train", path, *arguments, "--accumulate", 1, "--cfg-options", *options)

    log = capsys.readouterr().out
    assert "Scan back end: " in next(tmp_path.glob("*/*.log")).read_text()
    assert ("NO PRETRAINED WEIGHTS" in log) == (path not in IMAGENET)
    checkpoint = tmp_path / f"iter_{steps}.pth"
    moments = open_checkpoint(checkpoint)["optimizer"]["state"].values()
    assert all(state["step"] == steps and state["exp_avg"].isfinite().all() for state in moments)
    checkpoint.unlink()
    scalars = next(tmp_path.glob("*/vis_data/scalars.json")).read_text().splitlines()
    assert math.isfinite(json.loads(scalars[-1])[metric])
