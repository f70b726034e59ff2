"""tools/run_onnx.py prepares an image for an exported graph as ``predict`` does."""

import json
from types import SimpleNamespace

import cv2
import numpy as np
import onnxruntime
import pytest
import rasterio
import torch
from PIL import Image

from mmfractal.apis import load_model, predict, predict_change
from mmfractal.apis.graph_facts import graph_facts
from mmfractal.registry import TASKS
from tools.run_onnx import ExportedModel, main

from ..change.geotiff import save_geotiff
from ..change.synthetic import make_pair
from ..commands import run
from ..synthetic import noise, save

SQUARE = {"type": "mmfractal.FitSquare", "scale": 32}
FRAMINGS = {
    "crop": None,
    "pad": [SQUARE | {"framing": "pad"}],
    "stretch": [SQUARE | {"framing": "stretch"}],
    "opencv": [{"type": "Resize", "scale": (32, 32), "interpolation": "area"}],
}


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    colour, exif = Image.fromarray(noise(45, 83) // np.uint8([1, 2, 8])), Image.Exif()
    exif[274] = 6  # a quarter turn
    save(colour, tmp_path / "photo.jpg")
    save(noise(128, 67), tmp_path / "tall.png")  # halves to round
    save(noise(64, 33), tmp_path / "half.png")
    save(np.dstack([noise(40, 50), noise(40, 50, 1)[..., 0]]), tmp_path / "alpha.tif")
    for mode in ("L", "P", "RGBA", "1"):
        save(colour.convert(mode), tmp_path / f"{mode}.png")
    save(colour.convert("CMYK"), tmp_path / "cmyk.jpg")
    for suffix in ("jpg", "png", "webp", "tif"):
        save(colour, tmp_path / f"turned.{suffix}", exif=exif)
    deep = np.asarray(colour, np.uint16) * 250
    save(deep[..., 0], tmp_path / "deep_turned.png", exif=exif)
    for suffix in ("png", "tif"):
        cv2.imwrite(f"deep.{suffix}", deep)
    return sorted(path.name for path in tmp_path.iterdir())


@pytest.fixture
def exported(monkeypatch, photos):
    """With a model's description in a stand-in for its graph, which takes seconds to write."""

    def read(model):
        facts = graph_facts(model, (3, *TASKS.of(model).export_size(model)))
        stored = SimpleNamespace(custom_metadata_map={k: json.dumps(v) for k, v in facts.items()})
        session = SimpleNamespace(get_modelmeta=lambda: stored)
        monkeypatch.setattr(onnxruntime, "InferenceSession", lambda _: session)
        return ExportedModel("model.onnx")

    return read


def inputs_of(model):
    seen = []
    model.backbone.register_forward_pre_hook(lambda _, given: seen.append(given[0].numpy()))
    return seen


def assert_same_inputs(model, prepare, photos):
    seen = inputs_of(model)
    predict(model, photos)
    for name, expected in zip(photos, seen, strict=True):
        np.testing.assert_allclose(prepare(name), expected, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_classifiers_input(classifier, photos, exported, framing):
    model = load_model(classifier.checkpoint)
    if steps := FRAMINGS[framing]:
        model.cfg.test_pipeline[1:-1] = steps
    if framing == "pad":
        model.cfg.test_pipeline[0].image_range = (1000, 60000)
    model.data_preprocessor.to_rgb = framing != "opencv"
    assert_same_inputs(model, exported(model).prepare, photos)


def test_a_segmentors_input(segmentor, photos, exported):
    model = load_model(segmentor.checkpoint)
    model.data_preprocessor.test_cfg = {"size_divisor": 32}
    program = exported(model)
    assert_same_inputs(model, program.prepare, photos)
    with pytest.raises(ValueError, match=r"takes \[512, 512\].*--size any"):
        program.logits(program.prepare(photos[0]))


def test_a_pairs_input(change_checkpoint, classifier, exported, tmp_path):
    program, model = exported(load_model(classifier.checkpoint)), load_model(change_checkpoint)
    model.cfg.imagery = {"bands": [4, 2, 1], "no_data": 9, "units": {"offset": [0.0] * 3}}
    model.cfg.imagery["resolution"] = 1.0  # twice the files'
    program.facts.update(json.loads(json.dumps(graph_facts(model, (6, 32, 32)))))
    files = []
    for number, date in enumerate(make_pair()[:2]):
        values = np.dstack([date, date[..., 2] + 5]).astype(np.uint16) + 1000 * number
        values[:5, :9], values[20, 20, 1] = 9, 9
        files.append(save_geotiff(values, tmp_path / f"{number}.tif"))
    with rasterio.open(files[1], "r+") as file:
        file.scales, file.offsets = [0.5] * 4, [-500] * 4
    seen = inputs_of(model)
    predict_change(model, *files)
    prepared = program.prepare_tile(files)
    np.testing.assert_allclose(prepared.reshape(2, 3, 32, 32), np.concatenate(seen), atol=1e-5)


@pytest.mark.slow
def test_the_exported_file_gives_predicts_scores(classifier, photos, capsys, monkeypatch):
    run("export", classifier.checkpoint, "--out", "model.onnx")
    program = ExportedModel("model.onnx")
    for record in predict(load_model(classifier.checkpoint), photos):
        scores = torch.from_numpy(program.logits(program.prepare(record["image"]))).softmax(0)
        for entry in record["top"]:
            assert scores[entry["label"]] == pytest.approx(entry["score"], abs=1e-4)
    monkeypatch.setattr("sys.argv", ["run_onnx.py", "model.onnx", record["image"]])
    main()
    assert capsys.readouterr().out.splitlines()[-1] == record["class"]
