"""Symbolic links neither repeat samples nor hang a command."""

import json

import pytest

from mmfractal.errors import UserError
from mmfractal.io.folders import find_images
from mmfractal.registry import DATASETS

from ..commands import refusal, run
from ..synthetic import noise, save, write_class_folders

pytestmark = pytest.mark.filterwarnings("ignore:The link")


def samples(kind, root, **options):
    dataset = DATASETS.build({"type": f"mmfractal.{kind}", "data_root": str(root), **options})
    infos = map(dataset.get_data_info, range(len(dataset)))
    return [(info["img_path"], info.get("gt_label", info.get("seg_map_path"))) for info in infos]


def write(root, *names):
    return [save(noise(4, 4, n)[..., 0], root / name) for n, name in enumerate(names)]


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("cat/self", "."),
        ("cat/up", ".."),
        ("cat/top", "../.."),
        ("self", "."),
        ("cat/again", "indoors"),
        ("circle", "circle"),
    ],
)
def test_a_loop_or_a_repeat_changes_neither_split(tmp_path, link, target):
    root = tmp_path / "photos"
    write(root, "cat/0.png", "cat/indoors/1.png", "dog/0.png", "dog/1.png")
    clean = [samples("ImageFolder", root, split=split) for split in ("train", "val")]
    (root / link).symlink_to(target)
    assert [samples("ImageFolder", root, split=split) for split in ("train", "val")] == clean


def test_a_link_to_a_class_that_is_gone_is_refused(tmp_path):
    write(tmp_path, "cat/0.png", "cat/1.png", "dog/0.png", "dog/1.png")
    (tmp_path / "yak").symlink_to("unmounted/yak")
    with pytest.raises(UserError, match="yak leads nowhere"):
        samples("ImageFolder", tmp_path)


def test_a_run_from_inside_the_data_adds_no_class(tmp_path):
    write(tmp_path, "cat/0.png", "cat/1.png", "dog/0.png", "dog/1.png")
    clean = samples("ImageFolder", tmp_path, split="train")
    write(tmp_path, "work_dirs/classify/20260101_120000/curves.png")
    assert samples("ImageFolder", tmp_path, split="train") == clean


def test_predict_reads_each_image_once_and_warns_once(classifier, tmp_path):
    images = write(tmp_path / "photos", "a/0.png", "b/0.png")
    (tmp_path / "photos/a/self").symlink_to(".")
    assert find_images(tmp_path / "photos") == images  # so that a fault fails before it can hang
    for link, target in {"a/b": "../b", "b/a": "../a", "b/up": ".."}.items():
        (tmp_path / "photos" / link).symlink_to(target)
    with pytest.warns(UserWarning, match="leads back") as caught:
        run("predict", classifier.checkpoint, tmp_path / "photos", "--out", tmp_path / "out")
    assert sum("leads back" in str(warning.message) for warning in caught) == 1
    records = json.loads((tmp_path / "out/predictions.json").read_text())
    assert [record["image"] for record in records] == list(map(str, images))


def test_an_image_that_links_to_itself_does_not_stop_the_others(classifier, tmp_path, capsys):
    write(tmp_path, "photos/b.png")
    (tmp_path / "photos/a.png").symlink_to("a.png")
    command = ("predict", classifier.checkpoint, tmp_path / "photos", "--out", tmp_path / "out")
    assert "a.png: Too many levels of symbolic links" in refusal(capsys, *command)
    assert (tmp_path / "out/pictures/b.jpg").is_file()


@pytest.mark.parametrize(("link", "target"), [("wasp", "bee"), ("ant/more", "../bee")])
def test_one_folder_in_two_classes_is_refused(tmp_path, link, target):
    (write_class_folders(tmp_path, train=1, val=0) / "train" / link).symlink_to(target)
    with pytest.raises(UserError, match="two classes") as refused:
        samples("ImageFolder", tmp_path)
    assert f"train/{link}" in str(refused.value) and "train/bee" in str(refused.value)


def test_a_data_set_made_of_links_is_read_whole(tmp_path):
    ant, _, _ = write(tmp_path, "disk/ant/0.png", "disk/bee/0.png", "data/train/cow/.store/0.png")
    train = tmp_path / "data/train"
    (train / "ant").mkdir()
    links = {"ant/0.png": ant, "ant/1.png": ant, "bee": tmp_path / "disk/bee", "cow/new": ".store"}
    for link, target in {**links, "../val": "train", "../../linked": "data"}.items():
        (train / link).symlink_to(target)
    expected = {"ant/0.png": 0, "ant/1.png": 0, "bee/0.png": 1, "cow/new/0.png": 2}
    assert samples("ImageFolder", tmp_path / "linked", split="val") == [
        (str(tmp_path / "linked/val" / name), label) for name, label in expected.items()
    ]


@pytest.mark.parametrize(
    ("kind", "folders", "options"),
    [
        (
            "SegmentationFolder",
            ("images", "masks"),
            {
                "data_prefix": {"img_path": "images", "seg_map_path": "masks"},
                "metainfo": {"classes": ["land", "water"]},
            },
        ),
        ("ChangeDataset", ("train/A", "train/B", "train/label"), {}),
    ],
)
def test_matched_folders_may_share_masks_but_are_not_repeated(tmp_path, kind, folders, options):
    *images, masks = (tmp_path / folder for folder in folders)
    write(masks, "clear/0.png")
    (masks / "fog").symlink_to("clear")
    for folder in images:
        write(folder, "clear/0.png", "fog/0.png")
    for folder in (*images, masks):
        (folder / "again").symlink_to("clear")
    (images[0] / "self").symlink_to(".")
    assert samples(kind, tmp_path, **options) == [
        (str(images[-1] / name), str(masks / name)) for name in ("clear/0.png", "fog/0.png")
    ]
