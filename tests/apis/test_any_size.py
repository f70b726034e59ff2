"""One ONNX file for every size, and whole detectors."""

import pickle
import subprocess
import sys
from itertools import product

import numpy as np
import onnx
import pytest
import torch
from pycocotools import mask as coco_masks

from mmfractal.apis import exporting, load_config, load_model, predict, predict_change
from mmfractal.errors import UserError
from mmfractal.nn import FractalMamba, exportable
from mmfractal.registry import TASKS

from ..change.synthetic import make_pair
from ..commands import CONFIGS, ROOT, derive_config, open_checkpoint, refusal, run
from ..synthetic import noise, save
from .test_export import onnx_of, open_gates, with_open_gates

SIZES = (64, 96), (37, 83), (120, 48)
PHOTOS = [f"{index}.png" for index in range(len(SIZES))]


@pytest.fixture(autouse=True)
def _photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, size in zip(PHOTOS, SIZES, strict=True):
        save(noise(*size), tmp_path / name)


def deployed(expression):
    """Its value for tools/run_onnx.py's ``model``, in a process that lacks our libraries."""
    script = [
        "import pickle, sys",
        "sys.modules.update(torch=None, torchvision=None, mmfractal=None, mmengine=None)",
        f"sys.path.insert(0, {str(ROOT / 'tools')!r})",
        "import numpy as np, run_onnx",
        "model = run_onnx.ExportedModel('model.onnx')",
        "def logits(values): return model.logits(model.as_input(np.array(values)))",
        f"PHOTOS = {PHOTOS}",
        f"pickle.dump({expression}, sys.stdout.buffer)",
    ]
    assert {node.domain for node in onnx.load("model.onnx").graph.node} == {""}
    return pickle.loads(subprocess.check_output([sys.executable, "-c", "\n".join(script)]))


def exported(checkpoint, folder, options=("--size", "any")):
    checkpoint = with_open_gates(checkpoint, folder / "model.pth")
    run("export", checkpoint, *options)
    return load_model(checkpoint)


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"curve": "raster", "fhsc": None, "rope": None}, marks=pytest.mark.slow),
        pytest.param({"rope": "1d"}, marks=pytest.mark.slow),
        pytest.param({"rope": "2d", "d_state": 16}, marks=pytest.mark.slow),
        pytest.param({"d_state": 2}, marks=pytest.mark.slow),
    ],
    ids=str,
)
@torch.no_grad()
def test_the_graph_computes_the_routes_of_every_grid(tmp_path, options):
    model = FractalMamba({"embed_dims": 8, "depths": (1,)}, out_indices=0, **options).eval()
    open_gates(model.state_dict())
    run_graph = onnx_of(model, torch.zeros(2, 3, 61, 83), tmp_path / "a.onnx", is_free=True)
    for rows, columns in (*product(range(1, 10), repeat=2), (1, 70), (67, 3), (57, 101)):
        images = torch.randn(1 + rows % 3, 3, 4 * rows, 4 * columns - 1)
        np.testing.assert_allclose(run_graph(images)[0], model(images)[0], rtol=0, atol=1e-4)


def test_pooling_by_products_is_adaptive_pooling():
    for side, count in product(range(1, 14), (2, 3, 6)):
        x, pool = torch.randn(2, 3, side, 15 - side), torch.nn.AdaptiveAvgPool2d(count)
        torch.testing.assert_close(exportable._AveragePool(count)(x), pool(x))


@pytest.mark.slow
def test_a_classifier_matches_predict(classifier, tmp_path, capsys):
    model = exported(classifier.checkpoint, tmp_path)
    printed = capsys.readouterr()
    assert "Tracing (step 2 of 4)" in printed.err
    assert "(batch, 3, height, width)" in printed.out
    del model.cfg.test_pipeline[1:-1]  # so that each photo keeps its size
    found = deployed("[logits(model.read_photo(p)) for p in PHOTOS]")
    assert deployed("model.facts['size']") is None
    for record, logits in zip(predict(model, PHOTOS), found, strict=True):
        scores = torch.from_numpy(logits).softmax(0)
        for entry in record["top"]:
            assert scores[entry["label"]] == pytest.approx(entry["score"], abs=1e-5)


@pytest.mark.slow
def test_a_segmentor_matches_predict(segmentor, tmp_path):
    model, seen = exported(segmentor.checkpoint, tmp_path), []
    step = model.test_step
    model.test_step = lambda batch: seen.append(step(batch)) or seen[-1]
    del model.cfg.test_pipeline[1]  # so that each photo keeps its size
    predict(model, PHOTOS)
    found = deployed("[logits(model.read_photo(p)) for p in PHOTOS]")
    assert tuple(x.shape[1:] for x in found) == SIZES
    for logits, [sample] in zip(found, seen, strict=True):
        np.testing.assert_allclose(logits, sample.seg_logits.data, rtol=0, atol=1e-4)


@pytest.mark.slow
def test_a_change_detector_matches_predict(change_checkpoint, tmp_path):
    model, pairs = exported(change_checkpoint, tmp_path), [make_pair(*s)[:2] for s in SIZES]
    np.savez("pairs.npz", *map(np.dstack, pairs))
    found = deployed("[logits(pair) for pair in np.load('pairs.npz').values()]")
    for logits, pair in zip(found, pairs, strict=True):
        expected = predict_change(model, *pair, tile=128, probabilities=True)
        np.testing.assert_allclose(torch.from_numpy(logits).softmax(0)[1], expected, atol=1e-4)


def assert_same_objects(model):
    found = deployed("[list(model.detect(p, threshold=0)) for p in PHOTOS]")
    for objects, record in zip(found, predict(model, PHOTOS, score_threshold=0), strict=True):
        assert objects
        for (name, score, box, mask), wanted in zip(objects, record["objects"], strict=True):
            assert (name, score) == (wanted["class"], pytest.approx(wanted["score"], abs=1e-4))
            np.testing.assert_allclose(box, wanted["box"], atol=1e-2)
            assert (mask is None) == ("mask" not in wanted)
            if mask is not None:
                assert (mask != coco_masks.decode(wanted["mask"])).sum() <= 1


@pytest.mark.slow
def test_mask_rcnn_matches_predict(detector, tmp_path):
    assert_same_objects(exported(detector.checkpoint, tmp_path, options=()))


@pytest.mark.slow
def test_retinanet_matches_predict(detector, tmp_path):
    from mmdet.registry import MODELS

    settings = load_config(CONFIGS / "examples/retinanet.py").model.to_dict()
    settings["backbone"]["arch"] = {"embed_dims": 8, "depths": (1, 1, 1, 1)}
    settings["neck"].update(in_channels=[8, 16, 32, 64], out_channels=8)
    settings["bbox_head"].update(in_channels=8, feat_channels=8, stacked_convs=1)
    settings["test_cfg"].update(max_per_img=20)
    config = derive_config(
        tmp_path / "a.py", detector.config, f"model = dict(_delete_=True, **{settings})"
    )
    with MODELS.switch_scope_and_registry("mmdet"):
        weights = MODELS.build(load_config(config).model).state_dict()
    for layer in ("cls", "reg"):
        weights[f"bbox_head.retina_{layer}.weight"] /= 20  # or every score rounds to 1
    torch.save(open_checkpoint(detector.checkpoint) | {"state_dict": weights}, "model.pth")
    run("export", "model.pth", "--size", "any", "--config", config)
    assert_same_objects(load_model("model.pth", config=config))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("test_cfg=dict(rcnn=dict(nms=dict(type='soft_nms')))", "because of soft_nms"),
        ("type='PointRend'", "This PointRend cannot be exported. Mask R-CNN"),
        ("roi_head=dict(type='PISARoIHead')", "because of PISARoIHead"),
    ],
)
def test_other_detectors_are_refused_before_the_work(
    detector, tmp_path, capsys, monkeypatch, change, cause
):
    monkeypatch.delattr(exporting, "_stages")
    config = derive_config(tmp_path / "a.py", detector.config, f"model = dict({change})")
    options = "--config", config, "--out", "model.onnx"
    assert cause in refusal(capsys, "export", detector.checkpoint, *options)
    assert not list(tmp_path.glob("*onnx*"))


@pytest.mark.parametrize("option", [{"curve": "coil"}, {"fhsc": "random"}])
def test_routes_that_no_graph_computes_are_named(option):
    model = FractalMamba({"embed_dims": 8, "depths": (1,)}, out_indices=0, **option)
    with pytest.raises(UserError, match="{}='{}'".format(*option.popitem())):
        exportable.check_free_size(model)


@torch.no_grad()
def test_the_check_of_a_detector_sees_wrong_objects(detector):
    model, images = load_model(detector.checkpoint), torch.randn(1, 3, 37, 83)
    graph = TASKS.of(model).graph(model)
    found, expected = graph(images), list(graph.expected(images).values())
    assert graph.error(found, expected) < exporting.TOLERANCE
    for wrong in range(4):
        spoilt = [x + (index == wrong) for index, x in enumerate(found)]
        assert graph.error(spoilt, expected) > exporting.TOLERANCE
