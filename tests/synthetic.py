"""Small made-up data sets in each task's layout. Needs only NumPy and Pillow."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

# The others are full-size recipes, which tests/configs/test_inheritance.py shrinks and trains, and
# the replication's tasks, which read no data.
SMALL_EXAMPLES = [
    path
    for path in sorted(Path(__file__).resolve().parents[1].glob("configs/examples/*.py"))
    if not path.stem.startswith(("custom-", "retinanet", "nearest-dot", "dot-direction"))
]


def noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8)


def save(array, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (array if isinstance(array, Image.Image) else Image.fromarray(array)).save(path, **options)
    return path


def write_class_folders(root, classes=("ant", "bee", "cow"), train=8, val=3):
    """Each class is noise with one colour channel brighter."""
    for first, (split, count) in enumerate((("train", train), ("val", val))):
        for label, name in enumerate(classes):
            for index in range(count):
                image = noise(40, 48, seed=(first, label, index)) // 2
                image[..., label % 3] += 100
                save(image, root / split / name / f"{index}.png")
    return root


def write_coco(root, count=9):
    """One box and polygon per image, but none on the first and also a crowd on the second."""
    from mmdet.datasets import CocoDataset

    categories = [{"id": i, "name": n} for i, n in enumerate(CocoDataset.METAINFO["classes"], 1)]
    images, annotations = [], []
    for index in range(count):
        height, width, left = 64, 80 + index, 8 + 2 * index
        image = noise(height, width, index) // 4
        images.append({"id": index, "file_name": f"{index}.jpg", "height": height, "width": width})
        common = {"image_id": index, "category_id": 1 + index % 2}
        if index > 0:
            image[10:50, left : left + 40, index % 2] = 255
            polygon = [left, 10, left + 40, 10, left + 40, 50, left, 50]
            shape = {"bbox": [left, 10, 40, 40], "area": 1600, "segmentation": [polygon]}
            annotations.append({**common, **shape, "iscrowd": 0})
        if index == 1:
            runs = {"size": [height, width], "counts": [0, 4 * height, (width - 4) * height]}
            shape = {"bbox": [0, 0, 4, height], "area": 4 * height, "segmentation": runs}
            annotations.append({**common, **shape, "iscrowd": 1})
        for split in ("train2017", "val2017"):
            image[:2] = 63 - image[:2]  # or the splits would repeat each other
            save(image, root / split / f"{index}.jpg")
    annotations = [{**entry, "id": number} for number, entry in enumerate(annotations, 1)]
    content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (root / "annotations").mkdir()
    for split in ("train2017", "val2017"):
        (root / f"annotations/instances_{split}.json").write_text(json.dumps(content))
    return root


def write_ade20k(root, count=9):
    """A sky above a wall, with an unlabelled first column."""
    for index in range(count):
        mask = np.ones((48, 64), np.uint8)
        mask[: 10 + 3 * index] = 3
        mask[:, 0] = 0
        image = noise(48, 64, index) // 4 + 60 * mask[..., None]
        for split in ("training", "validation"):
            image[-2:] = image[-2:, ::-1]  # or the splits would repeat each other
            save(image, root / "images" / split / f"{index}.jpg")
            save(mask, root / "annotations" / split / f"{index}.png")
    return root


def write_saliency_pairs(root, count=60):
    """A bright box on noise, in ECSSD's folders."""
    for index in range(count):
        mask = np.zeros((40, 56), np.uint8)
        mask[8:30, index % 20 : index % 20 + 24] = 255
        save(noise(40, 56, index) // 2 + mask[..., None] // 2, root / f"images/{index:02}.jpg")
        save(mask, root / f"ground_truth_mask/{index:02}.png")
    return root


def write_example_data(config_path, folder):
    """Fill ``folder`` so that it can be the ``--data-root`` of that config."""
    from mmfractal.apis import load_config
    from mmfractal.utils.config_tree import split_datasets

    kind = split_datasets(load_config(config_path), "train")[0]["type"]
    if kind.startswith("mmfractal.Change"):
        from tests.change.synthetic import write_change_pairs

        return write_change_pairs(Path(folder))
    writers = {
        "mmfractal.ImageFolder": lambda root: write_class_folders(root, train=48),
        "mmfractal.SaliencyDataset": write_saliency_pairs,
        "CocoDataset": write_coco,
        "ADE20KDataset": write_ade20k,
    }
    return writers[kind](Path(folder))


def offline_options(config_path):
    """The flags that keep an example from downloading weights."""
    downloads = Path(config_path).stem == "pgnet"
    return ["--cfg-options", "model.cnn.init_cfg=None"] if downloads else []
