"""``--precision`` on the commands that infer."""

import pytest

from mmfractal.ops import half_block
from mmfractal.ops.backends import cpu_kernel
from tests.commands import refusal, run
from tests.synthetic import write_class_folders

pytestmark = pytest.mark.skipif("avx2" not in cpu_kernel().instruction_sets, reason="needs AVX2")


@pytest.fixture
def packed(monkeypatch):
    """The shapes of the weights that were rounded to 8 bits."""
    shapes, pack = [], half_block.pack
    monkeypatch.setattr(half_block, "pack", lambda w, b: shapes.append(w.shape) or pack(w, b))
    return shapes


@pytest.mark.parametrize("task", ["classifier", "detector", "segmentor"])
def test_predict_and_test_have_int8_on_request_only(task, request, packed, tmp_path):
    trained = request.getfixturevalue(task)
    photo = next(write_class_folders(tmp_path / "photos", train=1, val=0).rglob("*.png"))
    where = "--data-root", trained.data, "--work-dir", tmp_path / "test"
    for command in (
        ("predict", trained.checkpoint, photo, "--out", tmp_path / "out"),
        ("test", trained.config, trained.checkpoint, *where),
    ):
        packed.clear()
        run(*command)
        assert not packed
        run(*command, "--precision", "int8")
        assert packed


def test_a_card_names_the_precision_of_each_score(classifier, packed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, flags in enumerate([(), ("--precision", "int8"), ("--amp",)]):
        test = "test", classifier.config, classifier.checkpoint
        run(*test, "--work-dir", f"work_dirs/{name}", *flags)
    run("export", classifier.checkpoint, "--out", "model")
    card = (tmp_path / "model/README.md").read_text()
    for row in ("Test", "Test in int8", "Test in mixed precision"):
        assert f"| {row}, 9 samples |" in card


def test_a_sweep_keeps_its_int8_cells_apart(classifier, packed, tmp_path, capsys, monkeypatch):
    options = "--data-root", classifier.data, "--sizes", 32, "--workers", 0, "--out", tmp_path
    sweep = "sweep", classifier.checkpoint, *options
    run(*sweep)
    assert not packed
    run(*sweep, "--precision", "int8")
    assert packed
    assert "either" in refusal(capsys, *sweep, "--precision", "int8", "--amp")
    monkeypatch.setenv("MMFRACTAL_CPU_ISA", "baseline")
    assert "int8 is unavailable" in refusal(capsys, *sweep, "--precision", "int8")


def test_int8_takes_the_place_of_compiling_but_not_of_amp(classifier, packed, tmp_path, capsys):
    where = "--data-root", classifier.data, "--work-dir", tmp_path
    test = "test", classifier.config, classifier.checkpoint, *where, "--precision", "int8"
    run(*test, "--cfg-options", "compile_backbone=True")
    assert packed
    assert "either" in refusal(capsys, *test, "--amp")
