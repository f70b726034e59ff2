"""No command scores a training sample, or a copy of one."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mmfractal.apis import load_config, train
from mmfractal.apis.classifiers import open_classifier
from mmfractal.apis.training import build_tester
from mmfractal.data.checks import sample_infos
from mmfractal.data.copies import digests_of, file_digest
from mmfractal.errors import UserError

from ..change.synthetic import make_pair
from ..commands import open_checkpoint, run
from ..synthetic import noise, save

ARCH = {"embed_dims": 8, "depths": (1, 1, 1, 1)}
TINY = {"arch": ARCH, "size": 32, "batch_size": 2, "steps": 2, "validations": 1}


def config(recipe, root, work_dir, **options):
    options |= {"recipe": TINY, "work_dir": str(work_dir)}
    return load_config(recipe, data_root=root, options=options)


def paths(loader):
    return [Path(info["img_path"]) for info in sample_infos(loader.dataset)]


def contents(files):
    return sorted(Path(file).read_bytes() for file in files)


def write_photos(root, count=10, first=0):
    for label, name in enumerate(("cat", "dog")):
        for index in range(first, first + count):
            save(noise(8, 8, (label, index)), root / name / f"{index:02}.png")
    return root


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The run's folder, its photos, and the bytes of those that it learnt."""
    top = tmp_path_factory.mktemp("fair")
    runner = train(config("classify", write_photos(top / "photos"), top / "run"))
    run("export", top / "run", "--out", top / "slim.pth")
    return top, set(contents(paths(runner.train_dataloader)))


@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from("arcn"), st.integers(0, 99)), min_size=1, max_size=6))
def test_all_that_was_not_learnt_is_scored_after_any_edit(trained, tmp_path_factory, edits):
    top, learnt = trained
    root = shutil.copytree(top / "photos", tmp_path_factory.mktemp("moved") / "elsewhere")
    write_photos(root, 1, first=50)
    for step, (edit, number) in enumerate(edits):
        file = (files := sorted(root.glob("*/[0-4]*.png")))[number % len(files)]
        other = file.with_name(f"{number % 5}-{step}.png")
        if edit == "a":
            save(noise(8, 8, (9, number)), other)
        elif edit == "r":
            file.unlink()
        else:
            (shutil.copy if edit == "c" else shutil.move)(file, other)
    fair = [content for content in contents(root.glob("*/*")) if content not in learnt]
    tester = build_tester(config("classify", root, root.parent / "test"), top / "run")
    assert contents(paths(tester.test_dataloader)) == fair
    assert contents(p for p, _ in open_classifier(top / "slim.pth", "cpu").samples(root)) == fair


def test_a_checkpoint_without_digests_keeps_its_split(trained, tmp_path):
    top, _ = trained
    old = open_checkpoint(top / "run/iter_2.pth")
    del old["meta"]["trained_on"], old["config"]["hold_out_by"]
    torch.save(old, tmp_path / "old.pth")
    root = shutil.copytree(top / "photos", tmp_path / "photos")
    shutil.copy(root / "cat/00.png", root / "cat/01.png")  # which a new run would group
    tester = build_tester(config("classify", root, tmp_path / "test"), tmp_path / "old.pth")
    assert [path.stem for path in paths(tester.test_dataloader)] == ["04", "09"] * 2


@pytest.mark.parametrize("endings", [("", " (1)"), ("_jpg.rf.0a", "_jpg.rf.1b", "_jpg.rf.2c")])
def test_copies_stay_on_one_side_and_none_is_lost(tmp_path, endings):
    for label, name in enumerate(("cat", "dog")):
        for index in range(5):
            for shade, ending in enumerate(endings):
                image = noise(8, 8, (label, index)) // (1 + shade * (".rf." in ending))
                save(image, tmp_path / "data" / name / f"{index}{ending}.png")
    runner = train(config("classify", tmp_path / "data", tmp_path / "run"))
    learnt, scored = (paths(x) for x in (runner.train_dataloader, runner.val_dataloader))
    assert len({path.name[0] for path in scored}) == 1 and len(scored) == 2 * len(endings)
    assert len(learnt) == 8 * len(endings)


def test_in_the_users_own_splits_training_gives_way(tmp_path):
    root = tmp_path / "data"
    for split, first in (("train", 0), ("val", 3), ("test", -1)):
        write_photos(root / split, 4 if split == "train" else 2, first + 1)
    runner = train(config("classify", root, tmp_path / "run"))
    assert [path.stem for path in paths(runner.train_dataloader)] == ["02", "03"] * 2
    tester = build_tester(config("classify", root, tmp_path / "test"), tmp_path / "run")
    assert paths(tester.test_dataloader) == sorted(root.glob("test/*/*"))

    shutil.rmtree(root / "val")
    shutil.copytree(root / "train", root / "val")
    with pytest.raises(UserError, match="allow_repeats"):
        train(config("classify", root, tmp_path / "same"))
    runner = train(config("classify", root, tmp_path / "same", allow_repeats=True))
    assert len(paths(runner.train_dataloader)) == 8


@pytest.mark.parametrize("recipe", ["classify", "detect", "segment", "change"])
def test_without_validation_all_is_learnt_and_only_new_samples_are_scored(recipe, tmp_path):
    def write(*numbers):
        for n in numbers:
            before, after, mask = make_pair(32, 32, n)
            square = {"label": "roof", "points": [[4, 4], [20, 4], [20, 20], [4, 20]]}
            if recipe == "change":
                for name, values in (("A", before), ("B", after), ("label", mask)):
                    save(values, root / name / f"{n}.png")
                (root / "list").mkdir(exist_ok=True)
                (root / "list/demo.txt").write_text("0.png")  # which names no split
            else:
                image = save(after, root / ("cat", "dog")[n % 2] / f"{n}.png")
                if recipe != "classify":
                    image.with_suffix(".json").write_text(json.dumps({"shapes": [square]}))

    root = tmp_path / "data"
    write(*range(6))
    runner = train(config(recipe, root, tmp_path / "run"), validate=False)
    assert len(runner.train_dataloader.dataset) == 6
    with pytest.raises(UserError, match="trained on all 6"):
        build_tester(config(recipe, root, tmp_path / "test"), tmp_path / "run").test()
    write(6, 7)
    tester = build_tester(config(recipe, root, tmp_path / "test"), tmp_path / "run")
    assert [path.stem for path in paths(tester.test_dataloader)] == ["6", "7"]
    assert tester.test()


def test_large_jpegs_of_one_size_differ_by_their_pieces(tmp_path):
    content = save(noise(256, 256), tmp_path / "a.jpg", quality=95).read_bytes()
    (tmp_path / "copy.png").write_bytes(content)
    (tmp_path / "b.jpg").write_bytes(content[:-9] + b"another\xff\xd9")
    a, copy, b = (file_digest(str(tmp_path / name)) for name in ("a.jpg", "copy.png", "b.jpg"))
    assert len(content) > 2**15 and a == copy != b


def test_digests_stay_those_that_checkpoints_hold(tmp_path):
    """A change here would let stored models be scored on their training images."""
    (tmp_path / "a.png").write_bytes(b"small")
    (tmp_path / "b.jpg").write_bytes(b"\xff\xd8\xff" + bytes(range(256)) * 200)
    (tmp_path / "train").mkdir()
    (tmp_path / "train/c_jpg.rf.1.jpg").write_bytes(b"")
    names = [["a.png"], ["a.png", "b.jpg"], ["train/c_jpg.rf.1.jpg"]]
    assert [digests_of(tuple(str(tmp_path / n) for n in own)) for own in names] == [
        [-1411252984494293158],
        [-415774319596822047],
        [-6676667458023351346, -1020617826607816144],
    ]
