"""samples.csv: what check-data and train write, and any command takes as its data."""

import csv
import json
import shutil

import numpy as np
import pytest

from mmfractal.apis import check_data, evaluate, train
from mmfractal.apis.classifiers import open_classifier
from mmfractal.errors import UserError
from mmfractal.tasks.detection.dataset import ObjectDataset, find_objects

from ..change.geotiff import save_geotiff
from ..change.synthetic import make_pair
from ..masks import exports as masks
from ..masks.reading import Read
from ..objects import exports as objects
from ..objects.conftest import source  # noqa: F401
from ..objects.test_readers import assert_same
from ..synthetic import noise, save
from .test_fair_scores import config, paths, write_photos


def write_list(file, rows, headings="image,label,split,group"):
    file.write_text("\n".join([headings, *(",".join(map(str, row)) for row in rows)]))
    return file


def rows_of(file):
    with file.open(encoding="utf-8-sig", newline="") as text:
        return list(csv.DictReader(text))


def write_pairs(root, write=save, suffix="png", count=6, side=32):
    for number in range(count):
        for name, values in zip(("old", "new", "cm"), make_pair(side, side, number), strict=True):
            write(values, root / name / f"{number}.{suffix}")
    return root


def write_scenes(root):
    for number in range(2):
        *_, mask = make_pair(256, 256, number)
        save_geotiff(noise(256, 256, number).astype(np.uint16), root / f"s2/{number}.tif")
        save_geotiff(mask, root / f"cover/{number}.tif")
    return root


DATA = {
    "classes": ("classify", write_photos, 20),
    "masks": ("segment", lambda root: masks.cvat(masks.scenes(), root), 6),
    "outlines": ("segment", lambda root: masks.coco(masks.scenes(), root), 6),
    "boxes": ("detect", lambda root: masks.coco(masks.scenes(), root), 6),
    "pairs": ("change", write_pairs, 6),
    "scenes": ("segment", write_scenes, 2),
}


@pytest.mark.parametrize("kind", DATA)
def test_the_written_list_gives_the_same_data_from_anywhere(tmp_path, kind):
    recipe, write, count = DATA[kind]
    top = tmp_path / "top"
    first = check_data(config(recipe, write(top / "data"), top), top / "out", workers=0)
    assert len(rows_of(top / "out/samples.csv")) == count
    moved = shutil.move(top, tmp_path / "moved")
    again = check_data(config(recipe, moved / "out/samples.csv", top), top / "again", workers=0)
    assert first == again and not any(split["faults"] for split in first.values())


@pytest.mark.parametrize("writer", objects.WRITERS, ids=lambda writer: writer.__name__)
def test_a_list_takes_each_format_of_objects(source, tmp_path, writer):  # noqa: F811
    writer(tmp_path / "data", source)
    samples = find_objects(tmp_path / "data").stored("train")
    file = write_list(
        tmp_path / "own.csv", ((s.images[0], s.label) for s in samples), "Image,Label"
    )
    found = find_objects(file).annotations("train")
    assert_same(found, source["train"], writer in objects.WITH_MASKS)


def test_a_list_trains_with_its_groups_and_is_tested_and_swept(tmp_path):
    write_photos(tmp_path)
    rows = [(f"{c}\\{n:02}.png", c, "", f"p{n // 2}") for c in ("cat", "dog") for n in range(10)]
    file = write_list(tmp_path / "mine.csv", rows)
    runner = train(config("classify", file, tmp_path / "run"))
    written = rows_of(tmp_path / "run/samples.csv")
    sides = [{row["group"] for row in written if row["split"] == s} for s in ("train", "val")]
    assert len(written) == 20 and all(sides) and sides[0].isdisjoint(sides[1])
    assert written[0]["image"].startswith("../cat/")
    scored = [path for path, _ in open_classifier(tmp_path / "run", "cpu").samples(file)]
    assert scored == list(map(str, paths(runner.val_dataloader)))
    assert evaluate(config("classify", file, tmp_path / "test"), tmp_path / "run")

    rows[0] = (*rows[0][:2], "Valid", "p0")
    runner = train(config("classify", write_list(file, rows), tmp_path / "second"))
    assert len(paths(runner.train_dataloader)) == 16


@pytest.mark.parametrize(
    ("headings", "row", "cause"),
    [
        ("file,class", "cat/00.png,cat", "headings image,label,split,group"),
        ("image,label", "cat/gone.png,cat", "line 4, there is no file"),
        ("image,label", "cat/01.png,dog", "line 4, .* another label than in line 2"),
        ("image,label", "cat/02.png,", "line 4, .* no label"),
        ("image,label,split", "cat/00.png,cat,later", "line 4, 'later' is not"),
    ],
)
def test_a_faulty_list_is_refused_with_its_line(tmp_path, headings, row, cause):
    rows = [["cat/01.png,cat"], ["dog/01.png,dog"], [row]]
    file = write_list(write_photos(tmp_path, 3) / "mine.csv", rows, headings)
    with pytest.raises(UserError, match=cause):
        train(config("classify", file, tmp_path / "run"), validate=False)


@pytest.mark.parametrize("recipe", ["classify", "detect", "segment", "change"])
def test_an_unknown_layout_ends_with_the_lists_columns(tmp_path, recipe):
    save(noise(8, 8), tmp_path / "data/a.png")
    with pytest.raises(UserError, match=r"label,split,group$"):
        train(config(recipe, tmp_path / "data", tmp_path / "run"))


def test_a_labelled_folder_in_no_split_stops_the_run(tmp_path):
    for number, split in enumerate(("train", "val", "more")):
        write_photos(tmp_path / "photos" / split, 2, first=2 * number)
        write_pairs(tmp_path / "pairs" / split, count=2, side=32 + number)
    for recipe, root in (("classify", tmp_path / "photos"), ("change", tmp_path / "pairs")):
        with pytest.raises(UserError, match=r"more/.* in no split"):
            train(config(recipe, root, tmp_path / "run"))


def test_instance_numbers_are_asked_about(tmp_path):
    for count in (1, 2, 3, 5):
        save(noise(16, 16, count), tmp_path / f"images/{count}.png")
        numbers = np.arange(16, dtype=np.uint8) * (np.arange(16) <= count)
        save(np.tile(numbers.astype(np.uint8), (16, 1)), tmp_path / f"masks/{count}.png")
    with pytest.raises(UserError, match=r"recipe\.mask_values=0,others"):
        Read(tmp_path)
    read = Read(tmp_path, mask_values=[0, "others"])
    assert read.classes == ["background", "foreground"]
    for count, labels in (read.labels() | read.labels("val")).items():
        assert labels[0].tolist() == [0] + [1] * int(count) + [0] * (15 - int(count))
    assert len(Read(tmp_path, mask_values=range(6)).classes) == 6


def test_each_tools_mark_for_ignore_and_any_spelling_count(tmp_path):
    def shape(label, left):
        return {"label": label, "points": [[left, 0], [left + 4, 0], [left + 4, 8], [left, 8]]}

    for name, label in (("a", "Étang"), ("b", "e\u0301tang")):
        save(noise(8, 12, ord(name)), tmp_path / f"labelme/{name}.png")
        shapes = [shape(label, 0), shape("__ignore__", 8)]
        (tmp_path / f"labelme/{name}.json").write_text(json.dumps({"shapes": shapes}))
        save(noise(8, 12, ord(name)), tmp_path / f"gis/images/{name}.png")
        mask = np.tile(np.repeat(np.uint8([7, 3, 9]), 4), (8, 1))
        save_geotiff(mask, tmp_path / f"gis/masks/{name}.tif", nodata=9)
    for tool in ("labelme", "gis"):
        read = Read(tmp_path / tool)
        found = [
            labels[0, ::4].tolist() for s in ("train", "val") for labels in read.labels(s).values()
        ]
        assert found == [[1, 0, 255]] * 2
    dataset = ObjectDataset(str(tmp_path / "labelme"), hold_out_by="nothing", serialize_data=False)
    assert len(dataset.metainfo["classes"]) == 1
    assert [len(dataset.get_data_info(n)["instances"]) for n in range(2)] == [1, 1]


def test_a_half_copied_folder_of_yolo_labels_is_refused(tmp_path):
    for number in range(12):
        save(noise(8, 8, number), tmp_path / f"images/{number}.png")
    objects.write(tmp_path / "labels/0.png.txt", "0 .5 .5 .5 .5")
    objects.write(tmp_path / "data.yaml", "names: [a]")
    assert "11 of 12 images have no label" in find_objects(tmp_path).annotations("train").faults[0]
