"""Public data sets in miniature, each with a trait that can mislead."""

from pathlib import Path

import pytest

from mmfractal.errors import UserError
from mmfractal.io.dates import is_earlier
from mmfractal.tasks.change.layouts import find_pairs
from mmfractal.tasks.classification.folder import ImageFolder
from mmfractal.tasks.detection.dataset import find_objects
from mmfractal.tasks.segmentation.sources import open_export
from mmfractal.utils.outputs import OutputFolder

from .test_pairing import classes, rows, write

BOX = "0 0.5 0.5 0.5 0.5"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photos(*folders, names="12"):
    write(Path(), "{s}/{n}.png", masks=0, names=dict.fromkeys(folders, names))


def text(name, *lines):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("\n".join(lines))


def boxes():
    found = find_objects(".")
    assert not [fault for split in found.splits for fault in found.annotations(split).faults]
    images = {split: found.annotations(split).images for split in found.splits}
    return {s: {Path(i.path).as_posix() for i in own if i.objects} for s, own in images.items()}


def unclaimed(found):
    found.attach(dataset := type("Dataset", (), {}), "train", "groups")
    return dataset.unclaimed


def test_cityscapes_other_masks_are_not_its_images():
    kinds = [f"gtFine/{{s}}/{{n}}_gtFine_{kind}.png" for kind in ("color", "labelIds")]
    written = write(Path(), "leftImg8bit/{s}/{n}_leftImg8bit.png", *kinds, masks=2)
    expected = {split: {(image, ids) for image, _, ids in own} for split, own in written.items()}
    assert rows(open_export(".", "labelIds")) == expected


def test_an_overlay_beside_the_masks_is_not_their_image():
    written = write(Path(), "images/{s}/{n}.jpg", "gt/{s}/{n}_mask.png")
    write(Path(), "gt/{s}/{n}_overlay.jpg", masks=0)
    assert rows(open_export(".", "mask")) == written


def test_an_image_may_add_a_number_to_its_masks_name():
    written = write(Path(), "{s}/scans/case_{n}_0000.png", "{s}/organs/case_{n}.png")
    assert rows(open_export(".")) == written


def test_a_place_with_a_split_in_its_name_is_no_split():
    write(Path(), "images/{s}/{n}.png", "masks/{s}/{n}.png", names={"test site": "12", "farm": "1"})
    assert [len(own) for own in rows(open_export(".")).values()] == [3]


def test_vocs_lists_for_boxes_do_not_split_its_masks():
    write(Path(), "JPEGImages/{n}.jpg", "SegmentationClass/{n}.png", names={"": "123"})
    text("ImageSets/Segmentation/train.txt", "1", "2")
    text("ImageSets/Segmentation/val.txt", "3")
    text("ImageSets/Main/test.txt", "2")
    assert {s: len(own) for s, own in rows(open_export(".")).items()} == {"train": 2, "val": 1}


def test_two_kinds_of_change_masks_are_asked_about():
    write(
        Path(),
        *(f"{kind}/{{n}}.png" for kind in ("im1", "im2", "label1", "label2")),
        masks=2,
        names={"": ("007", "008", "009")},
    )
    with pytest.raises(UserError, match="EARLIER,LATER,MASKS"):
        find_pairs(".", None, False)


@pytest.mark.parametrize("folders", [("T1", "T2", "GT"), ("A", "B", "labels")])
def test_each_split_of_pairs_may_have_its_own_folders(folders):
    written = {}
    for split, own in (("train", ("A", "B", "label")), ("val", folders)):
        written |= write(Path(), *(f"{split}/{f}/{{n}}.png" for f in own), names={split: "123"})
    assert rows(find_pairs(".", None, False)) == written


def test_a_model_without_digests_is_not_scored_on_inner_splits_that_it_learnt():
    names = {"train": "1234", "val": "123456"}
    write(Path("pairs"), *(f"{f}/{{s}}/{{n}}.png" for f in ("A", "B", "label")), names=names)
    write(Path("pairs/later"), *(f"{f}/{{n}}.png" for f in ("t1", "t2", "m")), names={"": "12"})
    held = find_pairs("pairs", None, True).select("val", "files")
    assert [pair.name for pair in held] == ["val/1", "val/6"]  # every fifth, from the last
    write(Path("maps"), "images/site/{s}/{n}.png", "masks/site/{s}/{n}.png", names=names)
    held = open_export("maps", rule="files").select("val", "files")
    assert len(held) == 2 and all(sample.name.startswith("site/") for sample in held)


def test_a_model_without_digests_is_scored_on_what_its_release_held_out():
    """The expected images are those that release 0.2.0 holds out of these folders."""
    photos("photos/train/cat", "photos/train/cat/test", "photos/train/dog", names="123")
    held = classes("photos", "test", hold_out_by="files", splits_train=True)
    assert held == {("photos/train/cat/test/3.png", "cat"), ("photos/train/dog/3.png", "dog")}
    write(Path("voc"), "JPEGImages/{n}.jpg", "SegmentationClass/{n}.png", names={"": "cdefg"})
    text("voc/ImageSets/Segmentation/mine.txt", *"cde")
    assert [s.name for s in open_export("voc", rule="files").select("val", "files")] == ["d"]
    photos("boxes/my_train", "boxes/my_test")
    for name in ("classes", "my_train/1", "my_test/1"):
        text(f"boxes/{name}.txt", "kite" if name == "classes" else BOX)
    assert find_objects("boxes", is_old=True).splits == ["train"]
    assert find_objects("boxes").splits == ["train", "test"]


@pytest.mark.parametrize("names", [("new_york_2018", "york_2020"), ("S2A_site", "S2B_site")])
def test_the_name_of_a_place_or_a_satellite_gives_no_order(names):
    assert is_earlier(*names) is None


@pytest.mark.parametrize("other", ["seg_pred/seg_pred", "new photos", "val/images"])
def test_unlabelled_photos_beside_the_splits_do_not_stop_a_run(other):
    photos("train/cat", "train/dog", other, "eval/cat")
    dataset = ImageFolder(".", splits_train=True)
    assert dataset.unclaimed == ["eval/cat"] and f"2 in {other}" in dataset.rest
    assert len(classes(".", "val", splits_train=True)) == 2


def test_a_data_set_inside_a_data_set_is_no_class():
    photos(*(f"{top}{s}/{c}" for top in ("", "copy/") for s in ("train", "val") for c in "ab"))
    with pytest.raises(UserError, match="copy could be a class, or hold the classes a, b"):
        ImageFolder(".")


def test_shards_are_no_classes_whatever_the_tables_headings():
    photos("skin_part_1", names="ab")
    photos("skin_part_2", names="cd")
    text("metadata.csv", "image_id,dx,age", "a,nv,1", "b,mel,2", "c,nv,3", "d,mel,4")
    with pytest.raises(UserError, match="could be in the columns dx, age"):
        ImageFolder(".")


def test_a_column_for_each_class_may_hold_decimals():
    photos("images", names="ab")
    text("truth.csv", "image,MEL,NV", "a,1.0,0.0", "b,0.0,1.0")
    found = classes(".", "train", hold_out_by="nothing")
    assert found == {("images/a.png", "MEL"), ("images/b.png", "NV")}


def test_our_own_list_in_the_root_is_no_rival_to_the_folders():
    photos("cat", "dog")
    with OutputFolder(".", "check-data").writing("samples.csv") as file:
        text(file, "image,label,split,group", "cat/1.png,cat,val,", "dog/1.png,dog,train,")
    assert len(classes(".", "train", hold_out_by="nothing")) == 4


def test_a_test_table_is_scored_unless_its_labels_are_fillers():
    photos("images", names="abcdef")
    text("train.csv", "id,label", "a,0", "b,1", "c,0", "d,1")
    text("test.csv", "id,label", "e,0", "f,1")
    assert classes(".", "test") == {("images/e.png", "0"), ("images/f.png", "1")}
    text("test.csv", "id,label", "e,0", "f,0")
    assert classes(".", "test") == classes(".", "val")


def test_boxes_belong_to_the_photo_and_not_to_a_nearer_mask():
    write(Path(), "images/{n}.jpg", "annotations/trimaps/{n}.png", names={"": "1"})
    sides = "<xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax>"
    found = f"<object><name>cat</name><bndbox>{sides}</bndbox></object>"
    text("annotations/xmls/1.xml", f"<annotation>{found}</annotation>")
    assert boxes() == {"train": {"images/1.jpg"}}


@pytest.mark.parametrize(
    ("images", "labels"),
    [("{}/img", "{}/lbl"), ("{}/images", "{}/label"), ("images/{}", "boxes/{}")],
)
def test_yolo_folders_may_have_any_names(images, labels):
    splits = ("train", "val")
    photos(*map(images.format, splits))
    for split in splits:
        text(f"{labels.format(split)}/1.txt", BOX)
    text("data.yaml", "names: [kite]", *(f"{split}: {images.format(split)}" for split in splits))
    assert boxes() == {split: {f"{images.format(split)}/1.png"} for split in splits}


def test_labelled_folders_that_data_yaml_does_not_name_are_not_dropped():
    for folder in ("train", "valid", "more", "runs/predict"):
        photos(f"{folder}/images")
        text(f"{folder}/labels/1.txt", BOX)
    text("data.yaml", "names: [kite]", "train: train/images", "val: /mine/val/images")
    assert boxes() == {"train": {"train/images/1.png"}, "val": {"valid/images/1.png"}}
    assert unclaimed(find_objects(".")) == ["more/images"]


def test_a_validation_folder_without_any_label_file_is_refused():
    photos("train/images", "val/images", "test/images")
    text("train/labels/1.txt", BOX)
    text("data.yaml", "names: [kite]", *(f"{s}: {s}/images" for s in ("train", "val", "test")))
    found = find_objects(".")
    assert "has a label file" in found.annotations("val").faults[0]
    assert not found.has_labels("test")


def test_tables_of_boxes_find_their_images_and_their_splits():
    photos("photos", names="123")
    heading = "filename,class,x1,y1,x2,y2,split"
    own = ["1.png,kite,1,1,9,9,train", "2.png,kite,1,1,9,9,test"]
    text("data/boxes.csv", heading, *own)
    text("data/all.csv", heading, *(row.rpartition(",")[0] for row in own))
    assert boxes() == {"train": {"photos/1.png"}, "test": {"photos/2.png"}}
    assert not unclaimed(find_objects("."))
    text("data/boxes.csv", heading, "1.png,kite,0,0,1,1,train")
    assert "pixels" in find_objects(".").annotations("train").faults[0]
