"""Images meet their masks, and their classes and splits are found, under any folders' names."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmfractal.data.splits import share_of
from mmfractal.errors import UserError
from mmfractal.io.samples import Sample
from mmfractal.tasks.change.layouts import find_pairs
from mmfractal.tasks.classification.folder import ImageFolder
from mmfractal.tasks.segmentation.sources import open_export

from ..synthetic import noise, save

MASK = np.pad(np.full((6, 6), 255, np.uint8), 5)
NAMES = {"train": ("1", "2", "10", "a_1"), "val": ("1", "3")}


def write(root, *patterns, masks=1, names=NAMES):
    """Each split's files. The last patterns are those of masks."""
    found = {}
    for split, own in names.items():
        for name in own:
            files = [root / pattern.format(s=split, n=name) for pattern in patterns]
            for number, file in enumerate(files):
                is_mask = number >= len(files) - masks
                save(MASK if is_mask else noise(16, 16, (number, *(split + name).encode())), file)
            found.setdefault(split, set()).add(tuple(map(str, files)))
    return found


def rows(found):
    return {s: {(*x.images, x.label) for x in found.select(s, "nothing")} for s in found.splits}


@pytest.mark.parametrize(
    "patterns",
    [
        ("{s}/{n}.png", "{s}annot/{n}.png"),
        ("{s}_hq/{n}.jpg", "{s}_outlines/{n}_x.gif"),
        ("data/{s}/PNGImages/{n}.png", "data/{s}/Peds/{n}_ped.png"),
        ("{s}/{n}_sat.jpg", "{s}/{n}_roads.png"),
        ("{s}/{n}.jpg", "{s}/{n}.png"),
        ("{s}/photo_{n}.png", "{s}/drawn_{n}.png"),
        ("{s}/case {n}/scan.png", "{s}/case {n}/organ.png"),
        ("left/{s}/{n}/0_left.png", "fine/{s}/{n}/0_fine_ids.png"),
        ("{s}/tile {n}/rgb/0.jpg", "{s}/tile {n}/cover/0.png"),
        ("{s}/rgb/{n}_{s}.tif", "{s}/1st/{n}_manual1.gif"),
        ("{s}/masks/{n}.png", "{s}/faces/{n}.png"),  # photos of people who wear them
        ("{s}/{n}.png", "{s}/gt/{n}.png"),
        ("X_{s}_Input/{n}.jpg", "Y_{s}_Truth/{n}_s.png"),
    ],
    ids=lambda patterns: patterns[1],
)
def test_masks_of_any_name_meet_their_images(tmp_path, patterns):
    written = write(tmp_path, *patterns)
    write(tmp_path, patterns[0], masks=0, names={"test": "12"})
    save(noise(16, 16), tmp_path / "figure.png")
    assert rows(open_export(tmp_path)) == written


def test_two_kinds_of_masks_or_of_images_are_asked_about(tmp_path):
    written = write(tmp_path, "rgb/{s}/{n}.png", "d/{s}/{n}_a.png", "d/{s}/{n}_b.png", masks=2)
    with pytest.raises(UserError, match=r"recipe\.layout=d_a.*|recipe\.layout=d_b"):
        open_export(tmp_path)
    second = {split: {(image, b) for image, _, b in own} for split, own in written.items()}
    assert rows(open_export(tmp_path, "d_b")) == second
    shutil.copytree(tmp_path / "rgb", tmp_path / "nir")
    with pytest.raises(UserError, match=r"recipe\.layout=d_b,rgb"):
        open_export(tmp_path, "d_b")
    assert rows(open_export(tmp_path, ["d_b", "rgb"])) == second


@pytest.mark.parametrize(("photo", "mask"), [("dog_1", "owl_1"), ("x_3", "x_4"), ("dog", "owl")])
def test_a_mask_that_lacks_its_image_takes_no_other(tmp_path, photo, mask):
    write(tmp_path, "a/{n}.png", "b/{n}.png", names={"": ("cat_1", "cat_2", "x_1")})
    save(noise(16, 16), tmp_path / f"a/{photo}.png")
    save(MASK, tmp_path / f"b/{mask}.png")
    with pytest.raises(UserError, match=f"has no image for {mask}") as refused:
        rows(open_export(tmp_path))
    assert f"has no mask for {photo}" in str(refused.value)


@pytest.mark.parametrize(
    "patterns",
    [
        ("{s}/im1/{n}.png", "{s}/im2/{n}.png", "{s}/cm/{n}.png"),
        ("{s}/{n}_pre.png", "{s}/{n}_post.png", "{s}/{n}_target.png"),
        ("{s}/{n}/before.jpg", "{s}/{n}/after.jpg", "{s}/{n}/change.png"),
        ("2019/{s}/{n}.png", "2021/{s}/{n}.png", "cd/{s}/{n}.png"),
    ],
    ids=lambda patterns: patterns[0],
)
def test_dates_of_any_name_meet_their_masks(tmp_path, patterns):
    written = write(tmp_path, *patterns)
    assert rows(find_pairs(tmp_path, None, False)) == written


def test_lists_anywhere_give_the_splits_and_a_name_that_is_not_there_is_refused(tmp_path):
    write(tmp_path, "a/{n}.png", "b/{n}.png", names={"": "1234"})
    (tmp_path / "Valid.txt").write_text("C:\\mine\\a\\2.PNG\n4 tabby\n")
    found = open_export(tmp_path)
    assert [[s.name for s in found.stored(s)] for s in found.splits] == [["1", "3"], ["2", "4"]]
    (tmp_path / "Valid.txt").write_text("2\n4\n5")
    with pytest.raises(UserError, match=r"Valid\.txt lists 5"):
        rows(open_export(tmp_path))


def classes(root, split, **options):
    dataset = ImageFolder(str(root), split, serialize_data=False, **options)
    infos = map(dataset.get_data_info, range(len(dataset)))
    return {(info["img_path"], dataset.CLASSES[info["gt_label"]]) for info in infos}


@pytest.mark.parametrize(
    "pattern",
    [
        "{c}/{s}/{n}.png",
        "seg_{s}/seg_{s}/{c}/{n}.png",
        "archive/data/{s}/images/{c}/{n}.png",
        "{s}/{c}/images/{n}.png",
        "{s}/{c}/{n}/0.png",
    ],
)
def test_a_split_counts_wherever_it_stands(tmp_path, pattern):
    names = ("test_tube", "valley", "train") if pattern.startswith("{s}") else ("valley", "wet")
    written = {c: write(tmp_path, pattern.replace("{c}", c), masks=0) for c in names}
    for split in NAMES:
        expected = {(file, c) for c in names for (file,) in written[c][split]}
        assert classes(tmp_path, split) == expected


def test_a_folder_that_could_be_a_class_or_a_split_is_asked_about(tmp_path):
    write(tmp_path, "{s}/{n}.png", masks=0, names=dict.fromkeys(("bus", "car", "Test"), "12"))
    assert ImageFolder(str(tmp_path), serialize_data=False).CLASSES == ("bus", "car")
    (tmp_path / "Test").rename(tmp_path / "train")
    with pytest.raises(UserError, match=r"recipe\.layout=folders"):
        ImageFolder(str(tmp_path))
    assert {name for _, name in classes(tmp_path, "val", layout="folders")} == {
        "bus",
        "car",
        "train",
    }


def test_folders_of_folders_are_asked_about(tmp_path):
    write(
        tmp_path, "{s}/{n}.png", masks=0, names=dict.fromkeys(("set/0", "set/1", "figures"), "12")
    )
    with pytest.raises(UserError, match="could be a class, or hold the classes 0, 1"):
        ImageFolder(str(tmp_path))


def test_spellings_of_a_folder_are_one_class(tmp_path):
    folders = ("train/Forêt", "train/fore\u0302t", "train/mer", "val/FORÊT", "val/mer")
    write(tmp_path, "{s}/{n}.png", masks=0, names=dict.fromkeys(folders, "1"))
    assert sorted(name for _, name in classes(tmp_path, "train")) == ["Forêt", "Forêt", "mer"]
    assert (str(tmp_path / "val/FORÊT/1.png"), "Forêt") in classes(tmp_path, "val")


@settings(max_examples=10)
@given(st.text("abc_", max_size=4), st.integers(1, 200))
def test_adding_samples_moves_no_earlier_one(prefix, added):
    def held(count):
        names = [f"{prefix}{number}" for number in range(count)]
        samples = [Sample((f"{name}.png",), "", name=name) for name in names]
        return {Path(s.images[0]).stem for s in share_of(samples, "val", "groups")}, {*names}

    (before, names), (after, _) = held(200), held(200 + added)
    assert after & names == before and 20 < len(before) < 60
