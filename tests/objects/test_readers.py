"""Every export gives the same objects, or a message that names the cause."""

import base64
import io
import json
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as run_lengths

from mmfractal.errors import UserError
from mmfractal.io.annotations import rasterise
from mmfractal.io.folders import split_named
from mmfractal.tasks.detection.dataset import ObjectDataset, find_objects

from .. import synthetic
from . import exports

each_writer = pytest.mark.parametrize("writer", exports.WRITERS, ids=lambda w: w.__name__)


def read(root, split="train", layout=None):
    return find_objects(root, layout).read(split)


def assert_same(found, content, with_masks):
    assert found.faults == []
    images = {Path(image.path).name: image for image in found.images}
    assert sorted(images) == sorted(image["file_name"] for image in content["images"])
    names = {category["id"]: category["name"] for category in content["categories"]}
    for wanted in content["images"]:
        image, size = images[wanted["file_name"]], (wanted["height"], wanted["width"])
        assert Path(image.path).is_file() and (image.height, image.width) == size
        entries = [e for e in content["annotations"] if e["image_id"] == wanted["id"]]
        for one, entry in zip(image.objects, entries, strict=True):
            x, y, width, height = entry["bbox"]
            assert one.name == names[entry["category_id"]]
            assert one.box == pytest.approx((x, y, x + width, y + height), abs=0.011)
            assert (one.mask is not None) == with_masks
            if with_masks:
                pixels = run_lengths.decode(run_lengths.frPyObjects(entry["segmentation"], *size))
                assert np.array_equal(rasterise(one, *size), pixels.any(2))


@each_writer
@pytest.mark.parametrize("is_from_windows", [False, True])
def test_every_export_gives_the_same_objects(source, root, writer, is_from_windows):
    writer(root, source)
    for file in root.rglob("*.*") if is_from_windows else ():
        if file.suffix != ".jpg":
            text = "\n" + file.read_text("utf-8").replace("\n", " \n\n")
            text = text.lstrip() if file.suffix == ".xml" else text
            file.write_text(text, "utf-8-sig", newline="\r\n")
    before = sorted(root.rglob("*"))
    for split, content in source.items():
        assert_same(read(root, split), content, writer in exports.WITH_MASKS)
    assert read(root).classes == list(exports.CLASSES)
    assert sorted(root.rglob("*")) == before


@each_writer
def test_real_coco_gives_the_same_objects_in_every_format(shared, root, writer):
    content = exports.real_coco(shared, writer)
    writer(root, {"train": content, "val": content})
    assert_same(read(root, "val"), content, writer in exports.WITH_MASKS)


def test_each_format_holds_out_the_same_fifth(tmp_path):
    source, held = exports.made_up(tmp_path / "source", [("train", 10)]), set()
    for writer in exports.WRITERS:
        writer(root := tmp_path / writer.__name__, source)
        train, val, test = (
            sorted(Path(image.path).name for image in read(root, split).images)
            for split in ("train", "val", "test")
        )
        assert (len(val), len({*train, *val}), len(train), test) == (2, 10, 8, val)
        held.add(tuple(val))
    assert len(held) == 1


def test_roboflows_copies_of_a_picture_stay_in_one_split(root):
    for index in range(30):
        synthetic.save(
            synthetic.noise(8, 8, index), root / f"images/{index // 3}_jpg.rf.{index}.jpg"
        )
        exports.write(root / f"labels/{index // 3}_jpg.rf.{index}.txt", "0 .5 .5 .5 .5")
    exports.write(root / "data.yaml", "train: /content/gone/images\nval: images\nnames: [a]")
    held = [Path(image.path).name[0] for image in read(root, "val").images]
    assert (len(held), len(set(held))) == (6, 2)


def test_a_test_split_serves_only_with_labels(source, root):
    exports.yolo_boxes(root, source)
    shutil.copytree(root / "train/images", root / "test/images")
    assert len(read(root, "test").images) == 2
    shutil.copytree(root / "train/labels", root / "test/labels")
    assert len(read(root, "test").images) == 4


@each_writer
def test_image_names_may_spell_accents_as_macos_does(source, root, writer):
    writer(root, source)
    for path in list(root.rglob("*.jpg")):
        path.rename(path.with_name(unicodedata.normalize("NFD", path.name)))
    found = read(root)
    assert (found.faults, len(list(found.objects()))) == ([], 6)
    assert all(Path(image.path).is_file() for image in found.images)


def test_split_names():
    names = ["Train", "training", "VALID", "validation", "val2017", "obj_valid_data", "Test"]
    assert list(map(split_named, names)) == ["train"] * 2 + ["val"] * 4 + ["test"]
    assert not any(map(split_named, ["trains", "valve", "test_tubes", "trainval"]))


def test_two_formats_name_the_option_that_chooses(source, root):
    exports.roboflow(root, source)
    exports.roboflow_voc(root, source)
    with pytest.raises(UserError, match=r"recipe\.layout=coco or recipe\.layout=voc"):
        find_objects(root)
    assert_same(read(root, layout="voc"), source["train"], False)
    with pytest.raises(UserError, match="no YOLO annotations, but COCO and Pascal VOC"):
        find_objects(root, "yolo")
    with pytest.raises(UserError, match="no annotations of a known format"):
        find_objects(root.with_name("source"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("class x y w h", "not numbers"),
        ("0;0,5;0,5;0,2;0,2", "decimal points and spaces"),
        ("0 0.5 0.5 0.2", "has 4 numbers"),
        ("3 0.5 0.5 0.2 0.2", "has the class 3, but"),
        ("0 32 24 10 10", "Divide pixels"),
        ("0 nan 0.5 0.2 0.2", "not a finite number"),
    ],
)
def test_a_malformed_line_is_named_and_the_rest_read(source, root, line, cause):
    exports.yolo_boxes(root, source)
    file = root / "train/labels/té 1.txt"
    file.write_text(f"\n{line}\n{file.read_text()}")
    [fault] = (found := read(root)).faults
    assert fault.startswith(f"{file}, line 2, ") and cause in fault
    assert len(list(found.objects())) == 6


@pytest.mark.parametrize("writer", exports.WRITERS[3:], ids=lambda w: w.__name__)
def test_lone_and_damaged_label_files_are_all_named(source, root, writer):
    writer(root, source)
    next(root.rglob("té 0.jpg")).unlink()
    damaged = next(path for path in root.rglob("té 1.*") if path.suffix != ".jpg")
    damaged.write_bytes(b"\xe9" + damaged.read_bytes()[:20])
    first, second = read(root).faults
    assert "té 0" in first and ("has no image" in first or "is missing" in first)
    assert str(damaged) in second


def test_a_missing_image_is_not_replaced_by_another_splits(source, root):
    exports.labelme(root, source)
    shutil.move(root / "Training/img/té 0.jpg", root / "Validation/img")
    assert "has no image" in read(root).faults[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "nothing names their classes"),
        ("train: gone/train2\nnames: [a]", "gives gone/train2 for train, which does not exist"),
        ("names: [a", "data.yaml"),
    ],
)
def test_a_faulty_description_is_named(source, root, text, cause):
    exports.yolo_boxes(root, source)
    (root / "data.yaml").write_text(text) if text else (root / "data.yaml").unlink()
    assert cause in read(root).faults[0]


def test_labelmes_other_shapes(root):
    patch = np.tri(4, 6, dtype=bool)
    Image.fromarray(patch).save(png := io.BytesIO(), "PNG")
    shapes = [
        {"shape_type": "rectangle", "points": [[30, 20], [10, 5]]},
        {"shape_type": "circle", "points": [[20, 20], [26, 28]]},
        {"shape_type": "mask", "points": [[3, 2], [8, 5]]},
        {"shape_type": "point", "points": [[3, 2]]},
    ]
    shapes[2]["mask"] = base64.b64encode(png.getvalue()).decode()
    synthetic.save(synthetic.noise(40, 50), root / "renamed.PNG", format="PNG")
    synthetic.save(synthetic.noise(40, 50), root / "unlabelled.png")
    content = {"shapes": [shape | {"label": "a"} for shape in shapes], "imagePath": "old.png"}
    exports.write(root / "renamed.json", json.dumps(content))
    found = read(root)
    rectangle, circle, painted = found.objects()
    assert (rectangle.box, rectangle.mask) == ((10, 5, 30, 20), None)
    assert rasterise(rectangle, 40, 50).sum() == 20 * 15
    assert rasterise(circle, 40, 50).sum() == pytest.approx(np.pi * 100, rel=0.02)
    np.testing.assert_array_equal(rasterise(painted, 40, 50), np.pad(patch, [(2, 34), (3, 41)]))
    assert [len(places) for places in found.notes.values()] == [1]
    assert f"left out: 1 in {root}." in ObjectDataset(str(root), serialize_data=False).rest


def test_vocs_difficult_objects_and_polygons(root):
    synthetic.save(synthetic.noise(40, 50), root / "images/a.jpg")
    box = "<bndbox><xmin>2.5</xmin><ymin>3</ymin><xmax>9</xmax><ymax>8</ymax></bndbox>"
    points = "<x1>1</x1><y1>2</y1><x2>21</x2><y2>2</y2><x3>1</x3><y3>12</y3>"
    objects = [f"<difficult>1</difficult>{box}", f"<polygon>{points}</polygon>"]
    text = "".join(f"<object><name>a</name>{each}</object>" for each in objects)
    exports.write(root / "annotations/a.XML", f"<annotation>{text}</annotation>")
    hard, outlined = read(root).objects()
    assert (hard.box, hard.is_crowd, outlined.is_crowd) == ((2.5, 3, 9, 8), True, False)
    assert (outlined.box, outlined.area) == ((1, 2, 21, 12), 100)


@pytest.mark.parametrize(
    ("legend", "text", "more"),
    [("obj.names", "a", " 0.93"), ("pose.yaml", "names: [a]\nkpt_shape: [1, 2]", " 0.1 0.1")],
)
def test_scores_and_key_points_after_a_box_are_ignored(root, legend, text, more):
    synthetic.save(synthetic.noise(40, 50), root / "obj_train_data/a.jpg")
    exports.write(root / "obj_train_data/a.txt", f"0 0.5 0.5 0.2 0.5{more}")
    exports.write(root / legend, text)
    [found] = read(root).objects()
    assert (found.name, found.box, found.mask) == ("a", (20, 10, 30, 30), None)


def test_a_lone_coco_file_with_another_machines_paths(source, root):
    exports.cvat(root, {"train": source["train"]})
    file = root / "annotations/instances_default.json"
    text = file.read_text("utf-8").replace('"file_name": "', '"file_name": "C:\\\\upload\\\\')
    exports.write(root / "result.json", text)
    file.unlink()
    for path in list(root.glob("images/default/*")):
        path.rename(root / "images" / path.name)
    assert_same(find_objects(root).annotations("train"), source["train"], True)


@pytest.mark.filterwarnings("ignore:The link")
@pytest.mark.parametrize("writer", [exports.roboflow, exports.roboflow_voc])
@pytest.mark.parametrize(
    ("link", "target"), [("val", "valid"), ("train/up", "../.."), ("train/circle", "circle")]
)
def test_a_link_adds_no_images(source, root, writer, link, target):
    writer(root, source)
    writer(root.with_name("neighbour"), source)
    (root / link).symlink_to(target)
    for split, content in source.items():
        found = read(root, split)
        assert len(found.images) == len(content["images"])
        assert_same(found, content, writer in exports.WITH_MASKS)


def test_a_title_is_not_taken_for_yolos_first_class(source, root):
    exports.darknet(root, {"train": source["train"]})
    exports.write(root / "train/classes.txt", "\n".join(["Class names", *exports.CLASSES]))
    assert "line 1: 'Class names' looks like a title" in read(root).faults[0]
