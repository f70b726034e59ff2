"""CVAT's exports, boxes in a CSV, and a data.yaml from another machine."""

import json

import numpy as np
import pytest

from mmfractal.io.annotations import rasterise

from ..synthetic import noise, save
from .test_readers import read


def boxes(found):
    assert found.faults == []
    return [[(each.name, each.box) for each in image.objects] for image in found.images]


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\n1.png,9,8,kite,1,2,5.5,6\n2.png",
        "\ufeffLabel;X_min;X_max;Y_min;Y_max;Image\r\n\r\nkite;1;5,5;2;6;1.png\r\n;;;;;2.png\r\n",
    ],
)
def test_boxes_in_a_csv(tmp_path, text):
    for name in ("valid/1.png", "valid/2.png"):
        save(noise(8, 9), tmp_path / name)
    (tmp_path / "valid/_annotations.csv").write_bytes(text.encode())
    assert boxes(read(tmp_path, "val")) == [[("kite", (1, 2, 5.5, 6))], []]


def test_a_csv_gives_way_to_the_files_that_it_was_made_from(tmp_path):
    save(noise(8, 9), tmp_path / "val/1.png")
    square = {"label": "json", "shape_type": "rectangle", "points": [[1, 1], [4, 4]]}
    (tmp_path / "val/1.json").write_text(json.dumps({"shapes": [square]}))
    (tmp_path / "val.csv").write_text("file,class,xmin,ymin,xmax,ymax\n1.png,csv,1,1,4,4")
    assert [read(tmp_path, "val", name).classes for name in (None, "csv")] == [["json"], ["csv"]]


def test_cvats_own_xml(tmp_path):
    shapes = """
        <box label="kite" xtl="1.0" ytl="2.0" xbr="5.0" ybr="4.0"/>
        <box label="kite" xtl="1" ytl="2" xbr="5" ybr="4" rotation="90"/>
        <polygon label="pond" points="1,1;4,1;4,3;1,3"/>
        <mask label="pond" rle="1, 3, 2" left="2" top="5" width="3" height="2"/>
        <polyline label="kite" points="0,0;3,3"/>"""
    images = "".join(
        f'<image name="a.png" subset="{subset}" width="9" height="8">{inner}</image>'
        for subset, inner in (("Train", ""), ("Validation", shapes))
    )
    (tmp_path / "annotations.xml").write_text(f"<annotations>{images}</annotations>")
    paths = [save(noise(8, 9), tmp_path / f"images/{s}/a.png") for s in ("Train", "Validation")]
    assert boxes(read(tmp_path)) == [[]]
    [image] = (found := read(tmp_path, "val")).images
    expected = [(1, 2, 5, 4), (2, 1, 4, 5), (1, 1, 4, 3), (2, 5, 5, 7)]
    np.testing.assert_allclose([each.box for each in image.objects], expected, atol=1e-9)
    assert np.argwhere(rasterise(image.objects[3], 8, 9)).tolist() == [[5, 3], [5, 4], [6, 2]]
    assert image.path == str(paths[1]) and len(found.warnings()) == 1


def test_cvats_painted_masks_are_objects(tmp_path):
    save(noise(4, 4), tmp_path / "val/1.png")
    painted = {"image_id": 1, "category_id": 1, "iscrowd": 1}
    painted["segmentation"] = {"counts": [4, 8, 4], "size": [4, 4]}
    marks = [{}, {"occluded": False}, {"occluded": False, "is_crowd": True}]
    content = {"images": [{"id": 1, "file_name": "1.png"}], "categories": [{"id": 1, "name": "a"}]}
    content["annotations"] = [painted | {"attributes": own} for own in marks]
    (tmp_path / "val/instances_val.json").write_text(json.dumps(content))
    assert [each.is_crowd for each in read(tmp_path, "val").objects()] == [True, False, True]


def test_a_yolo_path_of_another_machine_may_end_in_a_subfolder(tmp_path):
    for split in ("train", "val"):
        save(noise(8, 8), tmp_path / f"shots/{split}/images/1.png")
        (tmp_path / f"shots/{split}/labels").mkdir()
        (tmp_path / f"shots/{split}/labels/1.txt").write_text("0 0.5 0.5 0.5 0.25")
    text = "path: C:\\kites\\shots\ntrain: train/images\nval: val/images\nnames: [kite]"
    (tmp_path / "data.yaml").write_text(text)
    assert boxes(read(tmp_path, "val")) == [[("kite", (2, 3, 6, 5))]]
