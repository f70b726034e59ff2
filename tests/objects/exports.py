"""Writes a COCO file's content as each labelling tool exports it, with none of the package's code.

A writer takes the folder, and for each split its COCO content, whose images have a ``path``.
"""

import json
import shutil
from xml.sax.saxutils import escape

from .. import synthetic

CLASSES = ("crate", "fût & <co>", "no")


def made_up(folder, counts=(("train", 4), ("val", 2))):
    """A triangle and an L on each image, but nothing on the last of a split."""
    splits = {}
    for split, count in counts:
        images, entries = [], []
        for index in range(count):
            height, width, x = 48 + index, 64, 4.0 + index
            name = f"{split[0]}é {index}.jpg"
            path = synthetic.save(
                synthetic.noise(height, width, (len(split), index)), folder / name
            )
            size = {"height": height, "width": width}
            images.append({"id": 7 + index, "file_name": name, "path": path, **size})
            shapes = [
                ([x, 6, 20, 22], [x, 6, x + 20, 6, x, 28], 220),
                ([36, 10, 24, 30], [36, 10, 46, 10, 46, 30, 60, 30, 60, 40, 36, 40], 440),
            ]
            for turn, (box, polygon, area) in enumerate(shapes if index < count - 1 else ()):
                owner = {"image_id": 7 + index, "category_id": 1 + (index + turn) % 3}
                shape = {"bbox": box, "segmentation": [polygon], "area": area, "iscrowd": 0}
                entries.append({"id": len(entries) + 1, **owner, **shape})
        categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES, 1)]
        splits[split] = {"images": images, "annotations": entries, "categories": categories}
    return splits


def real_coco(shared, writer):
    """Twelve images of the sample, with the objects that the writer's format can hold."""
    content = json.loads((shared / "data/coco/annotations/instances_val2017.json").read_text())
    content["images"] = [
        image | {"path": shared / "data/coco/val2017" / image["file_name"]}
        for image in content["images"][:12]
    ]
    parts = 1 if writer is yolo_polygons else 99  # a line holds one polygon
    content["annotations"] = [
        e for e in content["annotations"] if not e["iscrowd"] and len(e["segmentation"]) <= parts
    ]
    return content


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def each_image(content, folder):
    """Copies it into ``folder``, and gives it with its stem and its (class, entry) pairs."""
    folder.mkdir(parents=True, exist_ok=True)
    names = {category["id"]: category["name"] for category in content["categories"]}
    for image in content["images"]:
        shutil.copy(image["path"], folder)
        entries = [e for e in content["annotations"] if e["image_id"] == image["id"]]
        yield image, image["path"].stem, [(names[e["category_id"]], e) for e in entries]


def _coco_file(path, content, folder):
    images = [image | {"path": None} for image, _, _ in each_image(content, folder)]
    write(path, json.dumps(content | {"images": images}, ensure_ascii=False, indent=1))


def coco(root, splits):
    for split, content in splits.items():
        _coco_file(root / f"annotations/instances_{split}2017.json", content, root / f"{split}2017")


def roboflow(root, splits):
    """Ids start at 0, and an unused parent has the name of its first class."""
    for split, content in splits.items():
        parent = content["categories"][0]["name"]
        categories = [{"id": 0, "name": parent, "supercategory": "none"}]
        categories += [category | {"supercategory": parent} for category in content["categories"]]
        entries = [entry | {"id": number} for number, entry in enumerate(content["annotations"])]
        folder = root / split.replace("val", "valid")
        changed = content | {"categories": categories, "annotations": entries}
        _coco_file(folder / "_annotations.coco.json", changed, folder)


def cvat(root, splits):
    for split, content in splits.items():
        subset = {"train": "Train" if "val" in splits else "default", "val": "Validation"}[split]
        _coco_file(root / f"annotations/instances_{subset}.json", content, root / "images" / subset)


def _yolo_labels(content, images, labels, polygons):
    order = [category["name"] for category in content["categories"]]
    for image, stem, objects in each_image(content, images):
        lines = []
        for name, entry in objects:
            x, y, width, height = entry["bbox"]
            values = entry["segmentation"][0] if polygons else [x + width / 2, y + height / 2]
            values = values if polygons else [*values, width, height]
            sides = (image["width"], image["height"])
            fractions = (f"{value / sides[i % 2]:.12f}" for i, value in enumerate(values))
            lines.append(f"{order.index(name)} {' '.join(fractions)}\n")
        write(labels / f"{stem}.txt", "".join(lines))
    return order


def yolo_boxes(root, splits):
    """As Roboflow does, with paths that lead out of the folder and a test split that is absent."""
    for split, content in splits.items():
        folder = root / split.replace("val", "valid")
        names = _yolo_labels(content, folder / "images", folder / "labels", False)
    paths = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    write(root / "data.yaml", f"{paths}\nnc: {len(names)}\nnames: {names}\n")
    write(root / "README.roboflow.txt", "This data set was exported.\n")


def yolo_polygons(root, splits):
    """As CVAT does, with lists of images."""
    text = "path: .\n"
    for split, content in splits.items():
        names = _yolo_labels(content, root / "images" / split, root / "labels" / split, True)
        listed = (f"data/images/{split}/{image['file_name']}\n" for image in content["images"])
        write(root / f"{split}.txt", "".join(listed))
        text += f"{split.title()}: {split}.txt\n"
    numbered = "".join(f"  {number}: {name}\n" for number, name in enumerate(names))
    write(root / "data.yaml", f"{text}names:\n{numbered}")


def darknet(root, splits):
    """As labelImg does, beside the images."""
    for split, content in splits.items():
        names = _yolo_labels(content, root / split, root / split, False)
        write(root / split / "classes.txt", "\n".join(names))


def _xml(image, objects, database, first, last):
    text = f"<annotation>\n<filename>{image['file_name']}</filename>\n"
    text += f"<source><database>{database}</database></source>\n"
    text += f"<size><width>{image['width']}</width><height>{image['height']}</height></size>\n"
    for name, entry in objects:
        x, y, width, height = entry["bbox"]
        sides = {"xmin": x + first, "ymin": y + first}
        sides |= {"xmax": x + width + last, "ymax": y + height + last}
        box = "".join(f"<{side}>{value}</{side}>" for side, value in sides.items())
        part = "<part><name>lid</name><bndbox><xmin>1</xmin></bndbox></part>"
        text += f"<object><name>{escape(name)}</name>{part}<bndbox>{box}</bndbox></object>\n"
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}</annotation>\n'


def voc(root, splits):
    for split, content in splits.items():
        stems = []
        for image, stem, objects in each_image(content, root / "JPEGImages"):
            text = _xml(image, objects, "The VOC2007 Database", 1, 0)
            write(root / f"Annotations/{stem}.xml", text)
            stems.append(stem)
        write(root / f"ImageSets/Main/{split}.txt", "\n".join(stems))
        write(root / f"ImageSets/Main/crate_{split}.txt", f"{stems[0]} -1")


def roboflow_voc(root, splits):
    for split, content in splits.items():
        folder = root / split.replace("val", "valid")
        for image, stem, objects in each_image(content, folder):
            write(folder / f"{stem}.xml", _xml(image, objects, "roboflow.com", 1, 1))


def labelme(root, splits):
    for split, content in splits.items():
        folder = root / {"train": "Training", "val": "Validation"}[split]
        for image, stem, objects in each_image(content, folder / "img"):
            shapes = [
                {
                    "label": name,
                    "points": list(zip(part[::2], part[1::2], strict=True)),
                    "group_id": entry["id"] if len(entry["segmentation"]) > 1 else None,
                    "shape_type": "polygon",
                }
                for name, entry in objects
                for part in entry["segmentation"]
            ]
            size = {"imageHeight": image["height"], "imageWidth": image["width"]}
            link = {"imagePath": f"..\\img\\{image['file_name']}", "imageData": None}
            text = json.dumps({"shapes": shapes, **link, **size}, ensure_ascii=False, indent=1)
            write(folder / f"ann/{stem}.json", text)


WITH_MASKS = (coco, roboflow, cvat, yolo_polygons, labelme)
WRITERS = (*WITH_MASKS, yolo_boxes, darknet, voc, roboflow_voc)
