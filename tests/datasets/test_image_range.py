"""12-bit values in 16-bit files. The oracle is the same data set in 8 bits."""

import json
import shutil

import cv2
import numpy as np
import pytest
import rasterio
import torch

from mmfractal.apis import load_config, load_model, predict
from mmfractal.errors import UserError
from mmfractal.io.images import load_image
from mmfractal.nn import FractalMamba
from mmfractal.registry import TASKS, TRANSFORMS

from ..change.geotiff import save_geotiff
from ..commands import derive_config, open_checkpoint, refusal, run
from ..synthetic import noise, save, write_ade20k

RANGE = ("--cfg-options", "image_range=0,4095")
BGR = noise(6, 8)


def twelve_bits(image):
    return np.round(image * (4095 / 255)).astype(np.uint16)


def deep_copy(source, target, pattern):
    for path in shutil.copytree(source, target).glob(pattern):
        cv2.imwrite(str(path.with_suffix(".png")), twelve_bits(cv2.imread(str(path))))
        if path.suffix != ".png":
            path.unlink()
    return target


def load(path, image_range):
    step = TRANSFORMS.build({"type": "mmfractal.LoadImageFromFile", "image_range": image_range})
    return step({"img_path": str(path)})["img"]


@pytest.fixture
def inputs(monkeypatch):
    """Runs a command, and gives every value that the backbone saw."""
    seen, forward = [], FractalMamba.forward
    monkeypatch.setattr(FractalMamba, "forward", lambda m, x: seen.append(x) or forward(m, x))

    def of(*arguments):
        seen.clear()
        run(*arguments)
        return torch.cat([batch.flatten() for batch in seen])

    return of


@pytest.mark.parametrize(
    ("name", "stored", "image_range", "expected"),
    [
        ("12.png", twelve_bits(BGR), (0, 4095), BGR),
        ("12.tif", twelve_bits(BGR), [0, 4095], BGR),
        ("alpha.tif", twelve_bits(np.dstack([BGR, BGR[..., 0]])), (0, 4095), BGR),
        ("grey.pgm", twelve_bits(BGR[..., 0]), (0, 4095), BGR[..., [0, 0, 0]]),
        ("8 in 16.png", BGR.astype(np.uint16), (0, 255), BGR),
        ("signed.tif", BGR.astype(np.int16) - 100, (-100, 155), BGR),
        ("clipped.png", BGR.astype(np.uint16), (50, 305), BGR.clip(50) - 50),
        ("float.tif", BGR / np.float32(255), (0, 1), BGR),
        ("8.png", BGR, (0, 4095), BGR),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_range_gives_the_8_bit_image(tmp_path, name, stored, image_range, expected):
    cv2.imwrite(str(tmp_path / name), stored)
    np.testing.assert_array_equal(load(tmp_path / name, image_range), expected, strict=True)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize(
    ("bands", "options", "expected"),
    [
        (3, {}, BGR),
        (3, {"photometric": "rgb", "interleave": "band"}, BGR),
        (3, {"photometric": "rgb", "nbits": 12}, BGR),
        (2, {"alpha": "yes"}, BGR[..., [2, 2, 2]]),
        (1, {"photometric": "miniswhite"}, 255 - BGR[..., [2, 2, 2]]),
    ],
    ids=["GDAL's default", "band after band", "packed", "grey and alpha", "0 for white"],
)
def test_each_layout_of_a_tiff(tmp_path, bands, options, expected):
    with rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", 8, 6, bands, dtype="uint16", **options
    ) as file:
        file.write(twelve_bits(BGR).transpose(2, 0, 1)[::-1][:bands])
    np.testing.assert_array_equal(load(tmp_path / "a.tif", (0, 4095)), expected)


@pytest.mark.parametrize("image_range", [4095, (4095, 0), (0, 0), "12", (0, "max"), (0, 1, 2)])
def test_a_wrong_range_is_refused(image_range):
    with pytest.raises(UserError, match="such as image_range=0,4095"):
        load("a.png", image_range)


def test_a_model_refuses_what_it_would_see_black_or_white(classifier, tmp_path, capsys):
    model, out = classifier.checkpoint, ("--out", tmp_path / "out")
    save(BGR[..., 0] * np.uint16(257), tmp_path / "sound/full.png")
    save(BGR // 16, tmp_path / "sound/night.png")
    run("predict", model, tmp_path / "sound", *out)
    deep = deep_copy(classifier.data, tmp_path / "deep", "*/*/*.png")
    sweep = ("sweep", model, "--data-root", deep, "--sizes", 32, "--workers", 0)
    assert "image_range=0,4095" in refusal(capsys, *sweep, "--out", tmp_path / "sweep")
    for image_range in (None, (0, 255)):
        config = derive_config(tmp_path / "own.py", classifier.config, f"{image_range=}")
        (record,) = predict(load_model(model, config=config), deep / "val/ant/0.png")
        assert "image_range=0,4095" in record["error"]
    run("check-data", classifier.config, "--data-root", deep, *out, "--workers", 0)
    report = json.loads((tmp_path / "out/data.json").read_text())
    assert max(report["train"]["bands"]["max"]) == 227


def with_hot_pixel(image):
    image[0, 0] = 65535
    return image


@pytest.mark.parametrize(
    ("store", "is_exact"),
    [
        (lambda image: image.astype(np.uint16), True),
        (lambda image: image * np.uint16(257), True),
        (lambda image: with_hot_pixel(twelve_bits(image)), True),
        (lambda image: image / np.float32(255), True),
        (lambda image: image.astype(np.float32), True),
        (lambda image: image * np.uint16(4) + np.uint16(29_000), False),
        (lambda image: image * np.int16(8) - np.int16(1024), False),
        (lambda image: image / np.float32(10**6), False),
    ],
    ids=["8", "16", "12, hot", "0 to 1", "0 to 255", "thermal", "signed", "tiny"],
)
def test_training_measures_the_range(classifier, tmp_path, store, is_exact):
    for number, name in enumerate(("train/a", "train/b", "val/a", "val/b")):
        (tmp_path / name).mkdir(parents=True)
        cv2.imwrite(str(tmp_path / name / "0.tif"), store(image := noise(40, 48, number)))
    config = load_config(classifier.config, data_root=tmp_path)
    TASKS.of_config(config).complete(config)
    step = TRANSFORMS.build(config.test_dataloader.dataset.pipeline[0])
    seen = step({"img_path": str(tmp_path / "val/b/0.tif")})["img"]
    assert np.abs(seen.astype(int) - image)[1:].max() <= (0 if is_exact else 24)


def test_the_checkpoint_keeps_the_range_for_every_command(classifier, tmp_path, inputs):
    deep, work = deep_copy(classifier.data, tmp_path / "deep", "*/*/*.png"), tmp_path / "run"
    training = ("train", classifier.config, "--data-root", deep, "--work-dir", work)
    run(*training, "--max-steps", 6)
    run(*training, "--resume")
    states = [
        open_checkpoint(p)["state_dict"] for p in (work / "epoch_2.pth", classifier.checkpoint)
    ]
    torch.testing.assert_close(*states, rtol=0, atol=0)

    def commands(model, data, out, *config):
        few = ("--data-root", data, "--limit", 2, "--workers", 0)
        yield "predict", model, data / "val/ant/0.png", "--out", out / "predicted", *config
        if not config:
            yield "sweep", model, *few, "--sizes", 32, "--out", out / "sweep"
            yield "robustness", model, *few, "--only", "clean", "--out", out / "study"
            yield "test", classifier.config, model, "--data-root", data, "--work-dir", out

    run("export", work, "--out", slim := tmp_path / "slim.pth")
    ranged = derive_config(tmp_path / "ranged.py", classifier.config, "image_range = (0, 4095)")
    clean = [inputs(*c) for c in commands(classifier.checkpoint, classifier.data, tmp_path / "a")]
    for calls in (
        commands(slim, deep, tmp_path / "b"),
        commands(classifier.checkpoint, deep, tmp_path / "c", "--config", ranged),
    ):
        for command, expected in zip(calls, clean, strict=False):
            assert inputs(*command).equal(expected), command
    pictures = {(tmp_path / out / "predicted/pictures/0.jpg").read_bytes() for out in "abc"}
    assert len(pictures) == 1


def test_a_dense_study_takes_the_range(segmentor, tmp_path, inputs):
    clean = write_ade20k(tmp_path / "clean", 1)
    deep = deep_copy(clean, tmp_path / "deep", "images/*/*.jpg")
    ranged = derive_config(tmp_path / "ranged.py", segmentor.config, "image_range = (0, 4095)")
    options = (segmentor.checkpoint, "--only", "clean", "--workers", 0)
    expected = inputs("robustness", *options, "--data-root", clean, "--out", tmp_path / "a")
    found = inputs("robustness", ranged, *options, "--data-root", deep, "--out", tmp_path / "b")
    assert found.equal(expected)


def test_a_range_that_nothing_would_use_is_refused(small_config, pairs, tmp_path, capsys):
    folders = ("--data-root", pairs, "--work-dir", tmp_path)
    assert "own units" in refusal(capsys, "train", small_config, *folders, *RANGE)


def test_three_16_bit_bands_as_gdal_writes_them_keep_their_colours(tmp_path):
    colours = np.random.default_rng(0).integers(0, 256, (9, 12, 3), dtype=np.uint8)
    save_geotiff(colours.astype(np.uint16) * 257, tmp_path / "deep.tif")
    np.testing.assert_array_equal(load_image(tmp_path / "deep.tif"), colours[..., ::-1])
