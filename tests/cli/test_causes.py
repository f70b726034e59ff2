"""A message names the cause, and its advice works when followed."""

import json
import re
import warnings

import numpy as np
import pytest
import rasterio.shutil
import torch
from rasterio.rio.main import main_group as rio

from mmfractal.errors import UserError
from mmfractal.io.binary_masks import load_binary_mask
from mmfractal.io.class_maps import read_stored_mask
from mmfractal.io.images import load_image
from mmfractal.io.rasters import open_raster
from mmfractal.registry import DATASETS

from ..commands import derive_config, open_checkpoint, refusal, run
from ..synthetic import noise, save

ONE_STEP = ("--max-steps", 1, "--no-validate")


def read_raster(path):
    with open_raster(path) as raster:
        return raster.read()


def cause(read, *arguments):
    with pytest.raises(UserError) as refused:
        read(*arguments)
    assert not re.search("remove|damaged", str(refused.value).rpartition("/")[2])
    return str(refused.value)


@pytest.mark.parametrize("read", [load_image, read_stored_mask, load_binary_mask, read_raster])
@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.HEIC", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(64), "HEIC photos.* as JPEG"),
        ("a.mp4", b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom" + bytes(64), "Videos.* frames"),
        ("a.jpg", b"<html>Not found</html>", "cannot identify"),
        ("a.png", b"", "empty"),
        ("a.png", slice(500), "truncated"),
    ],
    ids=["HEIC", "video", "web page", "empty", "truncated"],
)
def test_unreadable_pictures(tmp_path, read, name, content, expected):
    if isinstance(content, slice):
        content = save(noise(32, 32), tmp_path / name).read_bytes()[content]
    (tmp_path / name).write_bytes(content)
    assert re.search(f"{name}: .*{expected}", cause(read, tmp_path / name))


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_vrt_is_read_after_the_conversion_that_is_advised(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rasterio.shutil.copy(save(noise(8, 8), tmp_path / "a.tif"), "IN.vrt", driver="VRT")
    advice = re.search("VRTs.* rio (.*)", cause(load_image, "IN.vrt"))[1]
    rio(advice.split(), standalone_mode=False)
    np.testing.assert_array_equal(read_raster("OUT.tif"), noise(8, 8))


def test_gdals_own_words_are_passed_on(tmp_path):
    path = save(noise(64, 64), tmp_path / "a.tif")
    path.write_bytes(path.read_bytes()[:2000])
    assert re.search("Read error|TIFFRead", cause(read_raster, path))


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [("utf-16", "0xff.* line 1"), ("cp1252", "0xe9.* line 2"), ("utf-16-le", "null characters")],
)
def test_a_list_that_is_not_utf_8(tmp_path, encoding, expected):
    (tmp_path / "train").mkdir()
    text = "a.png 0\n" + ("b.png 1\n" if encoding == "utf-16-le" else "café.png 1\n")
    (tmp_path / "list.txt").write_text(text, encoding=encoding)
    options = {"type": "mmfractal.ImageFolder", "data_root": str(tmp_path), "ann_file": "list.txt"}
    assert re.search(f"list.txt: .*{expected}.* UTF-8", cause(DATASETS.build, options))


def test_json_with_a_trailing_comma(tmp_path):
    text = '{\n"images": [],\n"categories": [1,]\n}'
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(json.JSONDecodeError, match="line 3") as parser:
        json.loads(text)
    options = {"type": "mmfractal.CocoDataset", "ann_file": str(tmp_path / "a.json")}
    assert f"a.json: {parser.value}" in cause(DATASETS.build, options)


@pytest.fixture
def two_classes(segmentor, tmp_path):
    """Gives the command that trains on masks of 0 and ``value``."""

    def command(value, data="", head=""):
        save(noise(48, 64), tmp_path / "images/validation/0.png")
        save(np.tri(48, 64, dtype=np.uint8) * value, tmp_path / "annotations/validation/0.png")
        text = f"""
head = dict(num_classes=2, {head})
model = dict(decode_head=head, auxiliary_head=head)
train_dataloader = dict(dataset=dict(metainfo=dict(classes=["a", "b"]), indices=None, {data}))
"""
        config = derive_config(tmp_path / "two.py", segmentor.config, text)
        return "train", config, "--data-root", tmp_path, "--work-dir", tmp_path / "run", *ONE_STEP

    return command


FOLDER = "type='mmfractal.SegmentationFolder'"


@pytest.mark.parametrize("value", [1, 255])
def test_a_class_lost_to_reduce_zero_label(two_classes, capsys, value):
    message = refusal(capsys, *two_classes(value, f"{FOLDER}, reduce_zero_label=True"))
    advice = re.findall(r"\w+=(?:False|\(.*?\))", message)
    assert advice[0] == "reduce_zero_label=False"
    with warnings.catch_warnings(record=True) as caught:
        run(*two_classes(value, ", ".join([FOLDER, *advice])))
    assert not [warning for warning in caught if "out_channels" in str(warning.message)]


def test_mmsegmentations_advice_of_one_output(two_classes, capsys):
    message = refusal(capsys, *two_classes(1, FOLDER, "out_channels=1"))
    assert "loss_decode use_sigmoid=True" in message
    run(*two_classes(1, FOLDER, "out_channels=1, loss_decode=dict(use_sigmoid=True)"))


def test_a_value_outside_mask_values_is_not_called_a_class(two_classes, capsys):
    message = refusal(capsys, *two_classes(1, f"{FOLDER}, mask_values=(0, 255)"))
    assert "holds 1, outside the classes 0, 255." in message


@pytest.mark.parametrize(("intended", "advice"), [(16, ["--accumulate 4"]), (6, []), (2, [])])
def test_accumulation_is_advised_only_where_it_reaches_the_batch(
    classifier, tmp_path, intended, advice
):
    options = ("--accumulate", 2, "--cfg-options", f"auto_scale_lr.base_batch_size={intended}")
    run("train", classifier.config, "--work-dir", tmp_path, *ONE_STEP, *options)
    log = next(tmp_path.glob("*/*.log")).read_text()
    assert re.findall(r"--accumulate ?\d*", log) == advice


def test_a_model_without_a_config_or_names_is_studied_as_advised(classifier, tmp_path, capsys):
    weights = open_checkpoint(classifier.checkpoint)["state_dict"]
    torch.save({"state_dict": weights}, bare := tmp_path / "bare.pth")
    config = derive_config(
        tmp_path / "three.py", classifier.config, "model = dict(head=dict(num_classes=3))"
    )
    for name in ("ant", "bee"):
        save(noise(40, 40), tmp_path / f"data/{name}/0.png")
    (tmp_path / "list.txt").write_text("ant/0.png 0\nbee/0.png 1")
    study = ["robustness", bare, "--data-root", tmp_path / "data", "--out", tmp_path / "out"]
    study += ["--only", "clean", "--workers", 0]
    assert "--config" in refusal(capsys, *study)
    assert "--ann-file" in refusal(capsys, *study, "--config", config)
    run(*study, "--config", config, "--ann-file", tmp_path / "list.txt")
