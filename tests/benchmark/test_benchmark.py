import json
import sys
import threading
import time
from contextlib import nullcontext

import onnx
import pytest
import torch
from PIL import Image

from mmfractal.benchmark import comparison, onnx_runtime, timing
from mmfractal.benchmark.memory import peak_bytes
from mmfractal.benchmark.workloads import TimedClassifier, Workload, peer_builder

from ..commands import refusal, run

CPU = torch.device("cpu")


def test_the_peak_is_the_most_that_is_alive_at_once():
    def work():
        kept = torch.empty(1000)
        for size in (4000, 2000):
            torch.empty(size)
        return kept

    assert peak_bytes(work, CPU) == 4 * 5000


def test_models_take_turns_after_warming_up(monkeypatch):
    calls = []
    monkeypatch.setattr(timing.time, "perf_counter", lambda: sum(calls))
    works = [lambda: calls.append(1), lambda: calls.append(3)]
    times = timing.sample_in_turn(works, timing.Effort(1, 2, sample_seconds=2), CPU)
    assert calls == [1, 3, 1, 1, 3, 3, 1, 1]
    assert times == [[1, 1], [3, 3]]


def test_a_turn_begins_once_the_threads_of_the_last_have_stopped_spinning():
    spinners, overlaps = [], []

    def spin():
        while time.thread_time() < 0.05:
            pass

    def work():
        overlaps.append(any(thread.is_alive() for thread in spinners))
        spinners.append(threading.Thread(target=spin))
        spinners[-1].start()

    timing.sample_in_turn([work, work], timing.Effort(0, 1), CPU)
    spinners[-1].join()
    assert overlaps == [False, False]


def small_mlp():
    nn = torch.nn
    return nn.Sequential(nn.Linear(32, 8), nn.GELU(), nn.Linear(8, 8), nn.Flatten())


@pytest.mark.slow
def test_a_peer_is_exported_in_its_fastest_form(tmp_path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(
        onnx_runtime.quantised(onnx_runtime.exported(small_mlp(), 32)), options
    )
    kinds = [node.op_type for node in onnx.load(tmp_path / "optimised.onnx").graph.node]
    assert kinds[:3] == ["DynamicQuantizeMatMul", "Gelu", "DynamicQuantizeMatMul"]


def test_each_model_is_held_to_the_fastest_peer_at_its_precision(monkeypatch):
    prepared = []
    monkeypatch.setattr(comparison, "sample_in_turn", lambda *_: [[8], [4], [2], [6], [1]])
    monkeypatch.setattr(comparison, "peak_bytes", lambda *_: 0)
    monkeypatch.setattr(
        comparison, "prepared_weights", lambda _, p: nullcontext(prepared.append(p))
    )
    monkeypatch.setattr(onnx_runtime, "exported", lambda *_: None)
    monkeypatch.setattr(onnx_runtime, "inference", lambda *_: None)
    settings = comparison.Settings(peers=("a", "onnx:a"), precisions=("float32", "int8"))
    models = dict.fromkeys(("a", "onnx:a", "ours"), small_mlp)
    rows = list(comparison.compare(comparison.Case("inference", 1, 32), settings, models))
    assert [(r.model, r.time_ratio, r.fastest_peer, r.fastest_peer_ratio) for r in rows[3:]] == [
        ("ours", 6 / 8, "onnx:a", 6 / 4),
        ("ours in int8", 1 / 8, "onnx:a in int8", 1 / 2),
    ]
    assert [row.peak_megabytes is None for row in rows] == [False, True, True, False, False]
    assert prepared[:3] == ["float32", "float32", "int8"]


@pytest.mark.slow
def test_our_export_is_timed_beside_a_peer_in_onnx_runtime(tmp_path, capsys):
    models = "--arch", "onnx:nano", "--peers", "onnx:timm:test_convnext"
    cases = "--inference", "2x32", "--rounds", 1, "--precision", "float32", "int8"
    run("benchmark", *models, *cases, "--out", tmp_path)
    report = json.loads((tmp_path / "benchmark.json").read_text())
    peer, _, ours, in_int8 = report["rows"]
    assert (in_int8["model"], in_int8["precision"]) == ("onnx:FractalMamba++ nano in int8", "int8")
    assert ours["fastest_peer_ratio"] == pytest.approx(ours["milliseconds"] / peer["milliseconds"])
    assert report["environment"]["onnxruntime"]
    assert "Fastest peer" in capsys.readouterr().out


def test_without_onnx_runtime_the_other_models_are_timed(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    cases = "--inference", 32, "--rounds", 1, "--out", tmp_path
    run("benchmark", "--arch", "nano", "--peers", "onnx:ConvNeXt-T", *cases)
    assert "Leaving out onnx:ConvNeXt-T. ONNX needs onnxruntime" in capsys.readouterr().out
    rows = json.loads((tmp_path / "benchmark.json").read_text())["rows"]
    assert [row["model"] for row in rows] == ["FractalMamba++ nano"]
    assert "pip install" in refusal(capsys, "benchmark", "--arch", "onnx:nano")


def test_with_cp_lowers_the_peak_of_a_training_step():
    models = (
        TimedClassifier({"embed_dims": 16, "depths": (6,)}, with_cp) for with_cp in (False, True)
    )
    plain, recomputed = (
        peak_bytes(Workload(m, 2, 64, CPU, torch.float32).train, CPU) for m in models
    )
    assert recomputed < plain / 2


def test_the_command_reports_ratios_to_its_first_model(tmp_path, capsys):
    cases = ("--inference", 32, "2x64", "--training", "1x32", "--rounds", 1)
    run("benchmark", "--arch", "nano", "micro", "--peers", *cases, "--out", tmp_path)
    report = json.loads((tmp_path / "benchmark.json").read_text())
    assert report["environment"]["scan"].startswith("cpu (")
    _, _, nano, micro, training, _ = report["rows"]
    assert micro["time_ratio"] == pytest.approx(micro["milliseconds"] / nano["milliseconds"])
    assert micro["images_per_second"] == pytest.approx(2000 / micro["milliseconds"])
    assert training["peak_megabytes"] > 4 * 4 * 6.975  # weights, gradients and two moments
    assert f"{micro['time_ratio']:.2f}" in capsys.readouterr().out
    assert Image.open(tmp_path / "benchmark.png").width > 500


@pytest.mark.parametrize(("name", "count"), [("VMamba", 30_705_832), ("vim", 7_148_008)])
def test_the_mamba_peers_have_their_authors_parameter_counts(name, count):
    with torch.device("meta"):
        assert sum(map(torch.numel, peer_builder(name, 224)().parameters())) == count


def test_peers_of_any_kind_are_timed_at_any_size(tmp_path, downloads):
    peers = ["timm:test_vit", "timm:test_resnet.r160_in1k", "Vim"]  # the first takes one size
    cases = ("--inference", 64, "--rounds", 1, "--out", tmp_path)
    run("benchmark", "--arch", "nano", "--peers", *peers, *cases)
    rows = json.loads((tmp_path / "benchmark.json").read_text())["rows"]
    assert [row["model"] for row in rows] == [*peers, "FractalMamba++ nano"]
    assert (rows[0]["time_ratio"], downloads) == (1, [])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--peers", "GrootV"], "VMamba, Vim and timm:NAME"),
        (["--peers", "timm:resnet5O"], "Did you mean"),
        (["--arch", "huge"], "Unknown arch"),
        (["--inference", 10**5], "at most"),
        (["--device", "gpu"], "Cannot use the device"),
        (["--backend", "x"], "'x'"),
        (["--peers", "onnx:GrootV"], "no peer GrootV"),
        (["--arch", "onnx:nano", "--dtype", "bfloat16"], "for inference on a CPU"),
        (["--precision", "int8", "--training", 32], "for inference on a CPU"),
    ],
)
def test_mistakes_are_named(capsys, options, cause):
    assert cause in refusal(capsys, "benchmark", *options)


def test_graphs_are_for_inference_on_a_gpu(capsys):
    assert "for inference on a GPU" in refusal(capsys, "benchmark", "--graphs", "--device", "cpu")
