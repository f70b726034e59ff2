import json
import shutil
from html import escape

import pytest
import timm
import torch
from scipy.stats import binomtest

from mmfractal.apis.config import read_config
from mmfractal.checkpoints.catalogue import CATALOGUE
from mmfractal.cli import main
from mmfractal.robustness import Protocol
from mmfractal.robustness import classifiers as tally
from mmfractal.robustness.results import Row
from mmfractal.robustness.summary import confidence_interval, derived_rows
from mmfractal.utils.imagenet import wordnet_ids

from ..commands import CONFIGS, refusal, run
from ..ranks import run_on_two_ranks
from ..synthetic import noise, save
from .studies import results

TESTS = ["scanline", "drop", "shuffle", "corruptions", "transfer", "lowpass"]
PROTOCOL = [
    *("scanline_modes=ramp", "scanline_directions=up", "drop_patches=8", "drop_shares=0.5,0.7"),
    *("drop_runs=2", "shuffle_grids=[(2,4)]", "corruptions=impulse_noise,fog", "severities=4,5"),
    *("attack_steps=2", "attack_step=16", "epsilons=32"),
]


@pytest.fixture(scope="module")
def study(classifier, tmp_path_factory):
    """The command's arguments for two models, and the folder that it wrote."""
    folder = tmp_path_factory.mktemp("study")
    models = [classifier.checkpoint, classifier.work_dir / "epoch_1.pth"]
    arguments = ["robustness", *models, "--data-root", classifier.data, "--batch-size", 2]
    arguments += ["--only", *TESTS, "--cfg-options", *PROTOCOL, "--workers", 0]
    run(*arguments, "--out", folder)
    return arguments, folder


def test_workers_and_batch_size_change_nothing(study, tmp_path):
    arguments, folder = study
    run(*arguments, "--workers", 2, "--batch-size", 5, "--out", tmp_path)
    assert len(set(results(folder).values())) > 5
    assert results(tmp_path) == results(folder)
    for example in (folder / "examples").iterdir():
        assert example.read_bytes() == (tmp_path / "examples" / example.name).read_bytes()


def test_two_processes_give_the_results_of_one(study, tmp_path):
    arguments, folder = study
    run_on_two_ranks(*arguments, "--out", tmp_path)
    assert results(tmp_path) == results(folder)


def test_the_reference_has_an_mce_of_100_and_the_diagonal_is_white_box(study):
    first, second, found = "run/epoch_2.pth", "run/epoch_1.pth", results(study[1])
    assert found[first, "corruptions", f"corruptions=2 reference={first}", "mCE"] == 100
    for model in (first, second):
        for attack in ("fgsm", "pgd", "mifgsm"):
            diagonal = found[model, "transfer", f"{attack} eps=32 from={model}", "top1"]
            assert diagonal == found[model, attack, "eps=32", "top1"]
        assert found[model, "allpass", "eps=8", "linf"] == pytest.approx(8)


def test_ce_is_a_ratio_of_sums_and_mce_its_mean():
    scores = {"ref": (90, 80, 40, 70, 50), "new": (95, 90, 70, 65, 55)}
    settings = ["clean", *(f"{name} severity={s}" for name in ("fog", "snow") for s in (1, 2))]
    rows = [
        Row(model, "corruptions", setting, "top1", value, 100)
        for model, values in scores.items()
        for setting, value in zip(settings, values, strict=True)
    ]
    found = {row[2:4]: row.value for row in derived_rows(rows, "ref") if row.model == "new"}
    assert found["fog reference=ref", "CE"] == pytest.approx(100 * 40 / 80)
    assert found["corruptions=2 reference=ref", "mCE"] == pytest.approx(75)
    relative = 50 * (30 / 60 + 70 / 60)
    assert found["corruptions=2 reference=ref", "relative_mCE"] == pytest.approx(relative)


@pytest.mark.parametrize("right", [0, 36, 142])
def test_the_interval_is_wilsons(right):
    expected = binomtest(right, 142).proportion_ci(method="wilson")
    found = confidence_interval(Row("", "clean", "", "top1", 100 * right / 142, 142))
    assert found == pytest.approx([100 * bound for bound in expected], abs=1e-3)


def test_a_rerun_repeats_no_finished_cell(study, tmp_path, monkeypatch):
    arguments, folder = study
    finished, real = [], tally.ClassifierStudy.run

    def counted(self, job, progress):
        if len(finished) == 3 and not (tmp_path / "results.csv").exists():
            raise KeyboardInterrupt
        finished.append(job.key)
        return real(self, job, progress)

    monkeypatch.setattr(tally.ClassifierStudy, "run", counted)
    assert main([*map(str, arguments), "--out", str(tmp_path)]) == 130
    assert len(results(tmp_path)) == 3 * 2
    run(*arguments, "--out", tmp_path)
    assert len(finished) == len(set(finished))
    assert results(tmp_path) == results(folder)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--seed", 1], "other seed"),
        (["--limit", 4], "other images"),
        (["--cfg-options", *PROTOCOL, "attack_steps=3"], "'pgd eps=32'"),
        (["--only", "blur"], "not 'blur'"),
        (["--only", "shift"], "--shift"),
        (["--cfg-options", "drop_patches=7"], "does not divide"),
        (["--cfg-options", "drop_size=7"], "no drop_size"),
        (["--reference", "alexnet"], "not among the models"),
        (["--data-root", "absent"], "no folder absent"),
        (["--corrupted", "."], "has no impulse_noise/4"),
    ],
)
def test_a_mistake_is_refused_and_loses_nothing(study, capsys, options, cause):
    arguments, folder = study
    before = (folder / "study.json").read_bytes()
    assert cause in refusal(capsys, *arguments, *options, "--out", folder)
    assert (folder / "study.json").read_bytes() == before


def test_names_stay_text(classifier, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["=1+1,<script>$a^$.pth", 'b"&.pth']
    for name in names:
        shutil.copy(classifier.checkpoint, name)
    options = ("--only", "transfer", "--workers", 0, "--cfg-options", "attack_steps=1")
    run(
        "robustness", *names, "--data-root", classifier.data, "--out", "out", "--limit", 2, *options
    )
    assert {key[0] for key in results(tmp_path / "out")} == {f"'{names[0]}", names[1]}
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert escape(names[0]) in page
    assert "<script" not in page
    assert page.count("<img") == page.count('src="data:image/') > 3


def test_the_papers_protocol_is_valid():
    protocol = Protocol.from_options(read_config(CONFIGS / "robustness/paper.py").to_dict())
    assert len(protocol.drop_patches) * len(protocol.drop_shares) == 60


class Decoder(torch.nn.Module):
    """Reads its answers from an image's colour: red is the best class, and green the next."""

    num_classes = 1000

    def __init__(self):
        super().__init__()
        self.pretrained_cfg = {"mean": (0.0,) * 3, "std": (1 / 255,) * 3}

    def forward(self, images):
        best, second = images.mean((2, 3))[:, :2].round().long().clamp(0, 999).T
        one_hot = torch.nn.functional.one_hot
        return 2.0 * one_hot(best, 1000) + one_hot(second, 1000)


def picture(path, best, second=0):
    save(noise(36, 40) * 0 + torch.tensor([best, second, 0], dtype=torch.uint8).numpy(), path)


@pytest.fixture
def decoded(monkeypatch, tmp_path):
    """Runs a study of ``Decoder`` on three images of ImageNet's classes 6 and 11."""
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained: Decoder())
    for name, label, answer in (("a", 6, 6), ("b", 11, 11), ("c", 11, 0)):
        picture(tmp_path / "val" / wordnet_ids()[label] / f"{name}.PNG", answer)

    def study(*options):
        common = ("--data-root", tmp_path / "val", "--size", 32, "--workers", 0)
        run("robustness", "timm:decoder", *common, "--out", tmp_path / "out", *options)
        return {key[1:]: round(value) for key, value in results(tmp_path / "out").items()}

    return study


def test_an_image_list_chooses_images_that_map_by_wnid(decoded, tmp_path):
    names = [f"{wordnet_ids()[11]}/b.PNG", f"{wordnet_ids()[6]}/a.PNG"]
    (tmp_path / "image_list.json").write_text(json.dumps({"images": names}))
    found = decoded("--only", "clean", "--ann-file", tmp_path / "image_list.json")
    assert found == {("clean", "", "top1"): 100}


def test_shifted_sets_are_read_in_their_released_layouts(decoded, tmp_path):
    for label in (2, 11):  # as text, 11 sorts first
        picture(tmp_path / f"v2/{label}/x.png", label)
    # Class 6 is among the 200 of both ImageNet-A and -R, and class 0 is in neither.
    for root in ("a", "r", "sketch", "b/Color"):
        picture(tmp_path / root / wordnet_ids()[6] / "right.png", 6)
        picture(tmp_path / root / wordnet_ids()[6] / "second.png", 0, 6)
    (tmp_path / "a/README.txt").touch()
    picture(tmp_path / "e/ori/one.png", 7)
    picture(tmp_path / "e/20_hard/one.png", 8)
    (tmp_path / "e/labels.txt").write_bytes(b"one.JPEG\t7\r\n\r\n")
    shifts = [f"{name}={tmp_path / name}" for name in ("v2", "a", "r", "sketch", "e", "b")]
    found = decoded("--only", "shift", "--shift", *shifts)
    expected = {"clean": 67, "v2": 100, "a": 100, "r": 100, "sketch": 50, "b/Color": 50}
    expected |= {"e/ori": 100, "e/20_hard": 0}
    assert {name: found["shift", name, "top1"] for name in expected} == expected
    assert found["shift", "a", "top1_unmasked"] == found["shift", "r", "top1_unmasked"] == 50
    assert found["shift", "v2+sketch+a+r", "mean"] == 88
    assert found["shift", "v2+sketch+a+r unmasked", "drop"] == 4


def test_a_released_imagenet_c_is_read_for_the_same_images(decoded, tmp_path):
    for name, label in (("a", 6), ("b", 11), ("c", 11), ("other", 11)):
        picture(tmp_path / "c/weather/fog/2" / wordnet_ids()[label] / f"{name}.png", 6)
    options = ("--cfg-options", "corruptions=fog", "severities=2")
    found = decoded("--only", "corruptions", "--corrupted", tmp_path / "c", *options)
    assert found["corruptions", "fog severity=2", "top1"] == 33


def test_labels_that_do_not_fit_and_an_unknown_model_are_refused(classifier, tmp_path, capsys):
    picture(tmp_path / "data/zebra/a.png", 0)
    options = ("--data-root", tmp_path / "data", "--out", tmp_path / "out")
    assert "zebra" in refusal(capsys, "robustness", classifier.checkpoint, *options)
    assert "Cannot load timm:absent" in refusal(capsys, "robustness", "timm:absent", *options)
    assert not (tmp_path / "out").exists()


def test_a_protocol_may_list_the_models(classifier, tmp_path, capsys):
    first, second = str(classifier.checkpoint), str(classifier.work_dir / "epoch_1.pth")
    (tmp_path / "mine.py").write_text(f"tests = ['clean']\nmodels = {[first, second]!r}\n")
    arguments = ["--data-root", classifier.data, "--workers", 0, "--out", tmp_path / "out"]
    assert "Name a model" in refusal(capsys, "robustness", *arguments)
    run("robustness", second, *arguments, "--protocol", tmp_path / "mine.py")
    assert [model for model, *_ in results(tmp_path / "out")] == [
        "run/epoch_1.pth",
        "run/epoch_2.pth",
    ]


def test_the_papers_models_are_known_to_timm_or_the_catalogue():
    main, whole = (
        Protocol.from_options(read_config(f"robustness/paper-{name}").to_dict())
        for name in ("models", "appendix-models")
    )
    assert (len(set(main.models)), len(set(whole.models))) == (13, 20)
    assert main.drop_runs == 3
    assert set(whole.models) <= {*CATALOGUE, *(f"timm:{name}" for name in timm.list_pretrained())}
    shapes = [CATALOGUE[name].arch for name in main.models if name in CATALOGUE]
    assert [(a["depths"][2], a["ssm_ratio"]) for a in shapes] == [(5, 2), (15, 2), (15, 2)]
