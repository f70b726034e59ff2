"""What ``make quickstart`` runs: train a small model, evaluate it, and say where it is."""

import argparse
import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from mmfractal.errors import UserError
from mmfractal.io.folders import find_images

ROOT = Path(__file__).resolve().parents[1]
WORK_DIR = Path("work_dirs/quickstart")
# For the user's own data: a few minutes' worth of images on two cores.
IMAGES_SEEN, MOST_EPOCHS = 40_000, 60


def write_digits(root: Path) -> None:
    """scikit-learn's 1,797 handwritten digits of 8x8 pixels; every fifth is held out."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    for index, (image, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        folder = root / ("train" if index % 5 else "val") / str(label)
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.round(image * 255 / 16).astype(np.uint8)).save(folder / f"{index}.png")


def run_tool(name: str, *arguments: object) -> None:
    command = [sys.executable, str(ROOT / "tools" / name), *map(str, arguments)]
    print(f"$ {shlex.join(command)}", flush=True)
    if status := subprocess.call(command):
        sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="example: quickstart.py --data-root photos"
    )
    parser.add_argument(
        "--data-root",
        dest="data",
        type=Path,
        help="class folders, or train and val of such",
    )
    data, schedule = parser.parse_args().data, []
    if data:
        data = data.expanduser()
        config, work_dir = "imagenette.py", WORK_DIR / f"own_{data.resolve().name}"
        images = find_images(data / "train" if (data / "val").is_dir() else data)
        epochs = np.clip(IMAGES_SEEN // max(len(images), 1), 1, MOST_EPOCHS)
        schedule = ["--cfg-options", f"train_cfg.max_epochs={epochs}"]
    else:
        config, work_dir, data = "digits.py", WORK_DIR, WORK_DIR / "digits"
        write_digits(data)
    config_path, metrics = ROOT / "configs/examples" / config, work_dir / "metrics.json"
    folders = (f"--data-root={data}", f"--work-dir={work_dir}")
    run_tool("train.py", config_path, *folders, *schedule)
    checkpoint = (work_dir / "last_checkpoint").read_text()
    run_tool("test.py", config_path, checkpoint, *folders, "--out", metrics)
    accuracy = json.loads(metrics.read_text())["accuracy/top1"]
    print(f"\nTop-1 accuracy on the val split of {data}: {accuracy:.1f}%\nCheckpoint: {checkpoint}")


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"error: {error}")
