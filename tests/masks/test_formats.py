"""Each layout gives the labels that were written into it, and serves every command."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from mmfractal.apis import check_data, evaluate, load_model, predict, train
from mmfractal.errors import UserError
from mmfractal.registry import TASKS
from mmfractal.tasks.segmentation import export

from ..commands import assert_same_training_state, run
from ..synthetic import noise, save
from . import exports
from .exports import NAMED, UNNAMED, Labelled, scenes, write_text
from .reading import Read, recipe

SCENES = scenes()


def assert_reads_as(read, data, labels=None):
    for split, samples in data.splits.items():
        found = read.labels(split)
        assert found.keys() == samples.keys()
        for stem, (_, written) in samples.items():
            np.testing.assert_array_equal(
                found[stem], written if labels is None else labels[written]
            )


@pytest.mark.parametrize("write", [*NAMED, *UNNAMED])
def test_each_layout_gives_the_same_labels_and_is_left_alone(tmp_path, write):
    root = write(SCENES, tmp_path)
    before = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    read = Read(root)
    assert_reads_as(read, SCENES)
    assert read.labels("test").keys() == SCENES.splits["val"].keys()
    assert read.classes == SCENES.classes or write in UNNAMED
    assert {path: path.stat().st_mtime_ns for path in root.rglob("*")} == before


def ade20k(shared, validation):
    """Unlabelled is class 0 here, since not every format can ignore a pixel."""
    root, splits = shared / "data/ADEChallengeData2016", {}
    for split, folder, count in (("train", "training", 7), ("val", "validation", validation)):
        images = sorted((root / "images" / folder).iterdir())[:count]
        masks = [Image.open(root / "annotations" / folder / f"{i.stem}.png") for i in images]
        splits[split] = {i.stem: (i, np.asarray(m)) for i, m in zip(images, masks, strict=True)}
    rows = (root / "objectInfo150.txt").read_text().splitlines()[1:]
    colours = np.array([(n, 7 * n % 256, 31 * n % 256) for n in range(151)], np.uint8)
    return Labelled(["background", *(row.split("\t")[4].strip() for row in rows)], colours, splits)


@pytest.mark.slow
@pytest.mark.parametrize("write", [*NAMED, *UNNAMED])
def test_ade20k_in_each_layout_reads_alike_and_trains_with_no_config(shared, tmp_path, write):
    data = ade20k(shared, validation=4)
    read = Read(root := write(data, tmp_path / "data"))
    present = np.unique(np.concatenate([labels.ravel() for *_, labels in data.samples()]))
    assert_reads_as(read, data, None if write in NAMED else np.searchsorted(present, range(151)))
    assert read.classes == data.classes if write in NAMED else len(read.classes) == len(present)
    short = ("--max-steps", 2, "--cfg-options", "model.backbone.init_cfg=None")
    run("train", "segment", "--data-root", root, "--work-dir", tmp_path / "run", *short)
    assert list(load_model(tmp_path / "run").dataset_meta["classes"]) == read.classes


def test_ade20k_itself_has_its_names_and_ignores_zero(shared):
    read = Read(shared / "data/ADEChallengeData2016")
    assert (len(read.classes), read.classes[:3]) == (150, ["wall", "building", "sky"])
    for stem, labels in read.labels().items():
        path = shared / f"data/ADEChallengeData2016/annotations/training/{stem}.png"
        np.testing.assert_array_equal(labels, np.asarray(Image.open(path)) - np.uint8(1))


@pytest.mark.parametrize("as_colours", [False, True])
def test_voc_itself_has_its_names_and_ignores_borders(tmp_path, as_colours):
    labels = np.repeat(np.array([[0, 255, 1, 2]], np.uint8), 4, 0)
    colours = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0)])
    mask = exports.paletted(labels, Labelled([], colours, {}))
    for stem in ("2007_000032", "2007_000033"):
        save(noise(4, 4), tmp_path / f"JPEGImages/{stem}.jpg")
        save(
            mask.convert("RGB") if as_colours else mask, tmp_path / f"SegmentationClass/{stem}.png"
        )
    assert len(Read(tmp_path).classes) == 3  # anyone may name files so
    names = "aeroplane bicycle bird boat bottle bus car cat chair cow dog".split()  # noqa: SIM905
    objects = (f"<object>\n<name>{name}</name></object>" for name in names)
    write_text(
        tmp_path / "Annotations/2007_000032.xml", ["<annotation>", *objects, "</annotation>"]
    )
    shutil.copytree(tmp_path / "SegmentationClass", tmp_path / "SegmentationObject")
    read = Read(tmp_path)
    assert (len(read.classes), read.classes[1:3]) == (21, ["aeroplane", "bicycle"])
    np.testing.assert_array_equal(*read.labels().values(), labels)


def test_without_splits_the_same_fifth_is_held_out_in_any_layout(tmp_path):
    data = SCENES._replace(splits={"default": scenes(train=10).splits["train"]})
    flat = exports.folders(data, tmp_path / "flat", "images", "masks")
    held = []
    for read in (Read(flat), Read(exports.cvat(data, tmp_path / "cvat"))):
        trained, validated = read.labels().keys(), read.labels("val").keys()
        assert (len(trained), len(validated), len(trained | validated)) == (7, 3, 10)
        held.append(validated)
    assert held[0] == held[1]


def test_a_test_split_is_for_test_and_legends_meet_by_name(tmp_path):
    root = exports.roboflow(SCENES, tmp_path)
    picture, labels = SCENES.splits["val"]["v.0"]
    save(picture, root / "test/x.jpg")
    save(3 - labels, root / "test/x_mask.png")
    write_text(root / "test/_classes.csv", [f"{3 - n},{c}" for n, c in enumerate(SCENES.classes)])
    np.testing.assert_array_equal(Read(root).labels("test")["x"], labels)


def test_two_layouts_that_fit_are_asked_about(tmp_path):
    root = exports.coco(SCENES, exports.roboflow(SCENES, tmp_path / "data"))
    shutil.rmtree(root / "val")
    with pytest.raises(UserError, match=r"recipe\.layout=mask or recipe\.layout=coco"):
        Read(root)
    assert_reads_as(Read(root, layout="roboflow"), SCENES)
    assert len(Read(root, layout="coco").labels()) == 3
    with pytest.raises(UserError, match=r"nothing for recipe\.layout=mmseg"):
        Read(root, layout="mmseg")


@pytest.mark.parametrize("tool", ["labelme", "yolo"])
def test_polygons_are_filled_with_the_smaller_on_top(tmp_path, tool):
    boxes = {"boat": (8, 8, 16, 12), "lake": (4, 4, 32, 24)}
    corners = {n: [(a, b), (c, b), (c, d), (a, d)] for n, (a, b, c, d) in boxes.items()}
    for stem in "ab":
        save(noise(32, 40), tmp_path / f"images/{stem}.jpg")
        if tool == "labelme":
            shapes = [{"label": name, "points": points} for name, points in corners.items()]
            content = {"imagePath": f"{stem}.jpg", "imageHeight": 32, "imageWidth": 40}
            write_text(
                tmp_path / f"images/{stem}.json", [json.dumps({**content, "shapes": shapes})]
            )
        else:
            lines = [" ".join(f"{x / 40} {y / 32}" for x, y in each) for each in corners.values()]
            write_text(tmp_path / f"labels/{stem}.txt", [f"0 {lines[0]}", f"1 {lines[1]}"])
            write_text(tmp_path / "data.yaml", ["train: images", "names: [boat, lake]"])
    expected = np.zeros((32, 40), np.uint8)
    expected[4:24, 4:32], expected[8:12, 8:16] = 2, 1
    read = Read(tmp_path)
    assert read.classes == ["background", "boat", "lake"]
    np.testing.assert_array_equal(*read.labels().values(), expected)
    if tool == "yolo":
        for stem in "ab":
            write_text(tmp_path / f"labels/{stem}.txt", ["0 0.5 0.5 0.2 0.2"])
        with pytest.raises(UserError, match="have only boxes"):
            Read(tmp_path)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cvat")
    config = recipe(exports.cvat(SCENES, folder / "data"))
    config.work_dir = str(folder / "run")
    return train(config)


def test_the_log_says_what_was_found(trained):
    [line] = [s for s in Path(trained.logger.log_file).read_text().splitlines() if "Found " in s]
    assert "segmentationclass" in line and "4 samples for train and 2 samples for val" in line
    assert "The 4 classes are background, café, open, =boat, bird: small." in line


def test_a_run_resumes_exactly(trained, tmp_path):
    config = recipe(trained.cfg.data_root)
    config.work_dir = str(tmp_path)
    train(config, max_steps=1, validate=False)
    config.recipe = {}
    train(config, resume=True)
    assert_same_training_state(Path(trained.work_dir) / "iter_2.pth", tmp_path / "iter_2.pth")


@pytest.mark.parametrize("write", [exports.roboflow, exports.colours, exports.coco])
def test_a_run_scores_the_same_in_another_layout(trained, tmp_path, write):
    config = recipe(root := write(SCENES, tmp_path / "data"))
    config.work_dir, config.recipe = str(tmp_path), {}
    expected = trained.message_hub.get_scalar("val/aAcc").current()
    assert evaluate(config, trained.work_dir)["aAcc"] == expected > 0
    model = load_model(trained.work_dir)
    scorer = TASKS.of(model).scorer("run", model)
    samples = scorer.samples(root)
    seen = [part for info in samples for part in scorer.observe(*scorer.load(info), info)]
    assert scorer.score(seen, samples)["aAcc"] == expected


@pytest.mark.parametrize(
    ("meta", "mode"),
    [
        ({}, "RGB"),
        ({"mask_values": [0, 85, 170, 255], "has_own_palette": False}, "L"),
        ({"mask_values": [1, 2, 3, 9], "has_own_palette": True}, "P"),
        ({"mask_values": [0, 255, 1000, 65535]}, "I;16"),
    ],
)
def test_predicted_masks_are_the_users_kind_and_train_again(trained, tmp_path, meta, mode):
    model = load_model(trained.work_dir)
    model.dataset_meta |= meta
    model.decode_head.conv_seg.bias.data.zero_()
    model.decode_head.train()  # batch statistics make an untrained head use many classes
    model.decode_head.psp_modules.eval()
    for stem in "ab":
        save(noise(48, 64, ord(stem)), tmp_path / f"images/{stem}.jpg")
    records = predict(model, tmp_path / "images", tmp_path)
    read = Read(tmp_path)
    found = read.labels() | read.labels("val")
    assert read.classes == SCENES.classes
    for record in records:
        labels, mask = (Image.open(tmp_path / record[key]) for key in ("class_map", "mask"))
        assert len(np.unique(labels)) > 1
        assert mask.mode in (mode, mode.partition(";")[0])
        values = np.array(meta.get("mask_values", SCENES.colours))
        np.testing.assert_array_equal(mask, values[np.asarray(labels)])
        np.testing.assert_array_equal(found[Path(record["image"]).stem], labels)
        if mode in ("RGB", "P"):
            np.testing.assert_array_equal(mask.convert("RGB"), SCENES.colours[np.asarray(labels)])
    assert mode == "RGB" or ",'=boat" in (tmp_path / "predicted_masks/_classes.csv").read_text()


def test_check_data_names_every_fault_in_one_pass_and_training_stops(tmp_path):
    root = exports.cvat(scenes(train=7), tmp_path / "data")
    masks = root / "SegmentationClass"
    (root / "JPEGImages/t.0.jpg").unlink()
    (masks / "t.1.png").unlink()
    save(np.full((32, 40, 3), (1, 2, 3), np.uint8), masks / "t.2.png")
    save(np.zeros((16, 20, 3), np.uint8), masks / "t.3.png")
    save(Image.open(masks / "t.4.png").resize((20, 16)).resize((40, 32)), masks / "t.4.png")
    (masks / "v.0.png").write_bytes(b"")
    with (root / "labelmap.txt").open("a") as file:
        file.write("\ntree:0,300,0::\n")
    config = recipe(root)
    config.work_dir = str(tmp_path / "run")
    report = check_data(config, tmp_path / "out", workers=0)
    faults = "\n".join(fault for split in report.values() for fault in split["faults"])
    for expected in (
        "has no image for t.0",
        "has no mask for t.1",
        "t.2.png holds (1, 2, 3), outside the classes",
        "t.3.png is 20x16",
        "t.4.png has blurred edges",
        "v.0.png: the file is empty",
        "labelmap.txt, line 7",
    ):
        assert expected in faults
    assert (report["train"]["readable"], report["val"]["readable"]) == (2, 1)
    with pytest.raises(UserError, match=r"has no image for t\.0"):
        train(config)


def test_a_turned_photo_gets_a_warning(tmp_path, monkeypatch):
    root, said = exports.folders(SCENES, tmp_path), []
    (tags := Image.Exif())[ExifTags.Base.Orientation] = 3
    save(noise(32, 40), root / "images/train/t.1.jpg", exif=tags)
    monkeypatch.setattr(export, "print_log", lambda line, **_: said.append(line))
    Read(root).labels()
    assert f"EXIF tag: 1, such as {root / 'images/train/t.1.jpg'}." in said[-1]


def test_a_folder_that_cannot_serve_is_explained(tmp_path):
    save(noise(8, 8), tmp_path / "photos/cats/a.jpg")
    with pytest.raises(UserError, match=r"Its folders are cats.*image,label,split,group$"):
        Read(tmp_path / "photos")
    shutil.rmtree(exports.cvat(SCENES, tmp_path / "cvat") / "JPEGImages")
    with pytest.raises(UserError, match="Save images"):
        Read(tmp_path / "cvat")
    with pytest.raises(UserError, match="too few different images"):
        Read(exports.folders(scenes(1, 0), tmp_path / "one")).labels("val")
