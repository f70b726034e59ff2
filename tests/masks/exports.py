"""Writes labelled images as each tool does, with nothing but Pillow."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..synthetic import noise, save

VOID = 255


class Labelled(NamedTuple):
    classes: list
    colours: np.ndarray
    #: By split, then by stem: the image or its file, and its labels.
    splits: dict

    def samples(self):
        for split, samples in self.splits.items():
            yield from ((split, stem, *sample) for stem, sample in samples.items())


def scenes(train=4, val=2):
    """Bands and boxes. Only the validation split has a bird."""
    splits = {"train": {}, "val": {}}
    for split, count in (("train", train), ("val", val)):
        for index in range(count):
            labels = np.zeros((32, 40), np.uint8)
            labels[20 + index :] = 1
            labels[22:30, 4 + index : 20] = 2
            labels[4:10, 24:36] = 3 * (split == "val")
            image = noise(32, 40, (len(split), index)) // 4 + 60 * labels[..., None]
            splits[split][f"{split[0]}.{index}"] = image, labels
    colours = np.array([(0, 0, 0), (0, 90, 200), (128, 128, 128), (250, 50, 83)], np.uint8)
    return Labelled(["background", "café, open", "=boat", "bird: small"], colours, splits)


def put(image, path):
    if isinstance(image, Path):
        path.parent.mkdir(parents=True, exist_ok=True)
        return shutil.copyfile(image, path)
    return save(image, path)


def write_text(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def table(data, void=(224, 224, 192)):
    colours = np.zeros((256, 3), np.uint8)
    colours[: len(data.colours)], colours[VOID] = data.colours, void
    return colours


def paletted(labels, data):
    image = Image.fromarray(labels)
    image.putpalette(table(data).tobytes())
    return image


def folders(data, root, image="images/{}", mask="masks/{}", paint=None, val="val", suffix=".png"):
    for split, stem, picture, labels in data.samples():
        split = val if split == "val" else split
        put(picture, root / image.format(split) / f"{stem}.jpg")
        save(paint(labels) if paint else labels, root / mask.format(split) / f"{stem}{suffix}")
    return root


def splits_first(data, root):
    return folders(data, root, "{}/Images", "{}/Masks", val="Validation", suffix="_mask.PNG")


def mmseg(data, root):
    return folders(data, root, "img_dir/{}", "ann_dir/{}", lambda m: m.astype(np.uint16))


def colours(data, root):
    return folders(data, root, paint=lambda labels: table(data)[labels], val="valid")


def _voc_lists(data, root):
    for split, samples in data.splits.items():
        write_text(root / f"ImageSets/Segmentation/{split}.txt", samples)


def voc(data, root):
    inner = root / "VOCdevkit/VOC2012"
    folders(data, inner, "JPEGImages", "SegmentationClass", lambda m: paletted(m, data))
    save(noise(8, 8), inner / "JPEGImages/only_boxes.jpg")
    _voc_lists(data, inner)
    write_text(inner / "ImageSets/Segmentation/trainval.txt", (s[1] for s in data.samples()))
    write_text(inner / "ImageSets/Segmentation/test.txt", ["only_boxes"])
    write_text(inner / "class_names.txt", data.classes)
    return root


def cvat(data, root, paint=None):
    folders(data, root, "JPEGImages", "SegmentationClass", paint or (lambda m: table(data)[m]))
    _voc_lists(data, root)
    rows = zip(data.classes, data.colours, strict=True)
    lines = [f"{name}:{r},{g},{b}::" for name, (r, g, b) in rows]
    write_text(root / "labelmap.txt", ["# label:color_rgb:parts:actions", *lines])
    return root


def roboflow(data, root):
    folders(data, root, "{}", "{}", val="valid", suffix="_mask.png")
    rows = [f"{value}, {name}" for value, name in enumerate(data.classes)]
    for split in ("train", "valid"):
        write_text(root / split / "_classes.csv", ["Pixel Value, Class", *rows])
    return root


def coco(data, root):
    """One run-length mask for each class of an image. Class 0 is what they leave."""
    from pycocotools.mask import encode

    for split, samples in data.splits.items():
        images, objects = [], []
        for number, (stem, (picture, labels)) in enumerate(samples.items()):
            put(picture, root / split / f"{stem}.jpg")
            size = dict(zip(("height", "width"), labels.shape, strict=True))
            images.append({"id": number, "file_name": f"{stem}.jpg", **size})
            for label in sorted({*np.unique(labels).tolist()} - {0}):
                runs = encode(np.asfortranarray(labels == label, np.uint8))
                runs["counts"] = runs["counts"].decode()
                ids = {"id": len(objects), "image_id": number, "category_id": label}
                objects.append({**ids, "segmentation": runs})
        categories = [{"id": n, "name": name} for n, name in enumerate(data.classes) if n]
        content = {"images": images, "annotations": objects, "categories": categories}
        (root / split / "_annotations.coco.json").write_text(json.dumps(content))
    return root


NAMED = [voc, cvat, roboflow, coco]
UNNAMED = [folders, splits_first, mmseg, colours]
