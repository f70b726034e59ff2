"""What large data sets cost before the first step.

python -m tools.measure.large_listing boxes DIR
torchrun --nproc-per-node 8 -m tools.measure.large_listing photos DIR
"""

import argparse
import io
import os
import resource
import sys
import time
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image

from mmfractal.apis import load_config
from mmfractal.cli import main as run_command
from mmfractal.registry import DATASETS, METRICS, TASKS

_SCRATCH = ("model.backbone.init_cfg=None", "recipe.size=32", "recipe.batch_size=2")


def write_images(paths: list[Path]) -> None:
    """Small JPEGs that differ after their end."""
    Image.new("RGB", (64, 64)).save(content := io.BytesIO(), "JPEG")
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.getvalue() + b"%d" % number)


def boxes(root: Path) -> None:
    """100,000 images with ten boxes each, in YOLO's form and without splits."""
    if not (root / "data.yaml").exists():
        write_images([root / f"images/{number}.jpg" for number in range(100_000)])
        (root / "labels").mkdir(exist_ok=True)
        for number, own in enumerate(np.random.default_rng(0).uniform(0.2, 0.4, (100_000, 10, 4))):
            lines = (
                f"{n % 3} {' '.join(map('{:.4f}'.format, box))}\n" for n, box in enumerate(own)
            )
            (root / f"labels/{number}.txt").write_text("".join(lines))
        (root / "data.yaml").write_text("train: images\nnames: [a, b, c]")
    start, config = time.process_time(), load_config("detect", data_root=root)
    TASKS.of_config(config).complete(config)
    loaders = config.train_dataloader, config.val_dataloader
    datasets = [DATASETS.build({**loader.dataset, "pipeline": []}) for loader in loaders]
    METRICS.build(config.val_evaluator)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"{list(map(len, datasets))} images in {time.process_time() - start:.0f} s, {peak:.2f} GB"
    )


def photos(root: Path) -> None:
    """A tenth of ImageNet's files. Each rank counts those that it opens in a run of one step."""
    counts = {"train": 1280, "val": 50}
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / ".lock"):
        if not (root / "val/99/49.jpg").exists():
            names = ((s, c, n) for s in counts for c in range(100) for n in range(counts[s]))
            write_images([root / f"{split}/{c}/{n}.jpg" for split, c, n in names])
    opened: set[str] = set()
    sys.addaudithook(lambda event, args: opened.add(str(args[0])) if event == "open" else None)
    start, work_dir = time.process_time(), f"--work-dir={root}/work_dirs"
    flags = f"--data-root={root}", work_dir, "--max-steps=1", "--cfg-options", *_SCRATCH
    status = run_command(["train", "classify", *flags])
    count = sum(name.endswith(".jpg") for name in opened)
    seconds, rank = time.process_time() - start, os.environ.get("RANK", 0)
    print(
        f"Rank {rank} opened {count:,} of 133,000 images in {seconds:.0f} s, with status {status}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("boxes", "photos"))
    parser.add_argument("folder", type=Path, help="where the made-up data is written")
    arguments = parser.parse_args()
    {"boxes": boxes, "photos": photos}[arguments.kind](arguments.folder)
