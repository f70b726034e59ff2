import copy
import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from mmfractal.apis import exporting, load_model
from mmfractal.nn import FractalMamba
from mmfractal.nn.exportable import traced
from mmfractal.tasks.graph import Graph

from ..commands import open_checkpoint, refusal, run


def open_gates(weights):
    for name, tensor in weights.items():
        if name.endswith((".gamma", "step_bias")):
            tensor.fill_(-1.5)
        elif name.endswith("proj.weight"):
            tensor *= 10


def with_open_gates(source, target):
    checkpoint = open_checkpoint(source)
    open_gates(checkpoint["state_dict"])
    torch.save(checkpoint, target)
    return target


def onnx_of(backbone, example, path, is_free=False):
    graph = Graph(copy.deepcopy(backbone).eval(), lambda model, x: {"map": model(x)[0]})
    return exporting._write_onnx(traced(graph, example, True, is_free), ["map"], {}, path)


def assert_onnx_matches(checkpoint, folder, eager, channels=3, size=(20, 36), options=()):
    checkpoint = with_open_gates(checkpoint, folder / "model.pth")
    run("export", checkpoint, "--size", "{}x{}".format(*size), *options)
    images = torch.randn(3, channels, *size)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    with torch.no_grad():
        expected = eager(load_model(checkpoint), images)
    for found, wanted in zip(session.run(None, {"images": images.numpy()}), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-4)
    proto = onnx.load(folder / "model.onnx")
    assert {node.domain for node in proto.graph.node} == {""}
    assert b"mmfractal/" not in (folder / "model.onnx").read_bytes()
    return proto


def test_a_classifier_as_onnx(classifier, tmp_path):
    proto = assert_onnx_matches(classifier.checkpoint, tmp_path, lambda model, x: [model(x)])
    described = {entry.key: json.loads(entry.value) for entry in proto.metadata_props}
    assert described["classes"] == ["ant", "bee", "cow"]
    assert described["mean"] == pytest.approx([123.675, 116.28, 103.53])


@pytest.mark.parametrize("options", [{}, {"fhsc": None, "rope": None, "d_state": 1}])
def test_the_graph_has_as_many_nodes_at_any_size(tmp_path, options):
    model = FractalMamba({"embed_dims": 8, "depths": (1,)}, out_indices=0, **options)
    counts = set()
    for size in (8, 12), (200, 120):
        images = torch.randn(2, 3, *size)
        run_graph = onnx_of(model, images, tmp_path / "a.onnx")
        np.testing.assert_allclose(run_graph(images)[0], model(images)[0].detach(), atol=1e-4)
        counts.add(len(onnx.load(tmp_path / "a.onnx").graph.node))
    assert len(counts) == 1


@pytest.mark.slow
def test_a_segmentor_as_onnx(segmentor, tmp_path):
    def logits(model, images):
        return [model.encode_decode(images, [{"img_shape": images.shape[2:]}])]

    assert_onnx_matches(segmentor.checkpoint, tmp_path, logits)


@pytest.mark.slow
def test_a_change_detector_as_onnx(change_checkpoint, tmp_path):
    assert_onnx_matches(change_checkpoint, tmp_path, lambda m, x: [m.encode_decode(x)], 6)


def test_a_detectors_backbone_as_a_program(detector, tmp_path, capsys):
    assert "needs .onnx" in refusal(
        capsys, "export", detector.checkpoint, "--out", tmp_path / "a.pt2"
    )
    run("export", detector.checkpoint, "--backbone", "--size", "40x72", "--out", tmp_path / "a.pt2")
    images = torch.randn(3, 3, 40, 72)
    found = torch.export.load(tmp_path / "a.pt2").module()(images)
    torch.testing.assert_close(found, load_model(detector.checkpoint).backbone(images))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda logits: logits + 1e-3, "differs from the model"),
        (lambda logits: logits[0], "differs from the model"),
        (lambda logits: logits[5], "Checking the file failed with IndexError"),
    ],
)
def test_a_graph_that_fails_is_not_kept(classifier, tmp_path, capsys, monkeypatch, spoil, cause):
    def careless(graph, names, facts, path):
        path.write_text("graph")
        return lambda images: [spoil(graph(images)[0])]

    monkeypatch.setattr(exporting, "traced", lambda graph, *_: graph)
    monkeypatch.setattr(exporting, "_write_onnx", careless)
    assert cause in refusal(capsys, "export", classifier.checkpoint, "--out", tmp_path / "a.onnx")
    assert list(tmp_path.iterdir()) == []


def test_slim_weights_give_the_same_model(classifier, segmentor, tmp_path, capsys):
    images = torch.randn(1, 3, 32, 32)
    for task, weights in ((classifier, "the EMA weights"), (segmentor, "raw weights")):
        for source, name in ((task.checkpoint, "slim.pth"), (tmp_path / "slim.pth", "again.pth")):
            run("export", source, "--out", tmp_path / name)
            assert weights in capsys.readouterr().out
        slim = tmp_path / "slim.pth"
        assert torch.equal(load_model(slim)(images), load_model(task.checkpoint)(images))
        layouts = (load_model(path).cfg.test_data for path in (slim, task.checkpoint))
        assert {**next(layouts), "data_root": str(task.data)} == next(layouts)
        assert slim.stat().st_size < task.checkpoint.stat().st_size / 2
        assert str(task.data).encode() not in slim.read_bytes()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--out", "a.engine"], "must end in"),
        (["--size", 5000], "in tiles"),
        (["--size", "any", "--out", "a.pt2"], "is for ONNX"),
        (["--out", "a.pth", "--backbone"], "for graphs"),
    ],
)
def test_mistakes_are_named(classifier, capsys, options, cause):
    assert cause in refusal(capsys, "export", classifier.checkpoint, *options)
    assert "would replace" in refusal(
        capsys, "export", classifier.checkpoint, "--out", classifier.checkpoint
    )
