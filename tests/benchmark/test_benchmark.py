import json

import pytest
import torch
from PIL import Image

from mmfractal.benchmark import timing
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
    ],
)
def test_mistakes_are_named(capsys, options, cause):
    assert cause in refusal(capsys, "benchmark", *options)


def test_graphs_are_for_inference_on_a_gpu(capsys):
    assert "for inference on a GPU" in refusal(capsys, "benchmark", "--graphs", "--device", "cpu")
