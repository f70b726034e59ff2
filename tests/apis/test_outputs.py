"""``predict`` loses neither a user's file nor a finished result."""

import json
import shutil
import signal

import pytest

from mmfractal.apis import load_model, predict, predict_pairs
from mmfractal.cli import main
from mmfractal.errors import UserError

from ..change.synthetic import make_pair
from ..commands import refusal, run
from ..synthetic import noise, save


def records_in(folder):
    return json.loads((folder / "predictions.json").read_text())


def write_dates(folder, *names):
    for name in names:
        for date, pixels in zip(("before", "after"), make_pair(40, 40), strict=False):
            save(pixels, folder / date / name)
    return folder / "before", folder / "after"


@pytest.fixture(params=["images", "pairs"])
def job(request, tmp_path):
    """Given names of inputs, returns the model and a function that predicts them into ``out``."""

    def prepare(*names):
        dates, out = write_dates(tmp_path, *names), tmp_path / "out"
        if request.param == "images":
            model = load_model(request.getfixturevalue("segmentor").checkpoint)
            return model, lambda: predict(model, dates[0], out)
        model = load_model(request.getfixturevalue("change_checkpoint"))
        return model, lambda: predict_pairs(model, *dates, out, geojson=True)

    return prepare


def files_of(record):
    return [record[key] for key in ("picture", "class_map", "mask", "geojson") if key in record]


def test_a_photo_among_earlier_pictures_is_not_drawn_over(classifier, tmp_path, capsys):
    command = ("predict", classifier.checkpoint, tmp_path, "--out", tmp_path)
    save(noise(8, 8), tmp_path / "a.jpg")
    run(*command)
    save(noise(8, 8), tmp_path / "b.jpg")
    photo = save(noise(9, 9), tmp_path / "pictures/b.jpg")
    content = photo.read_bytes()
    assert str(photo) in refusal(capsys, *command)
    assert photo.read_bytes() == content


def test_no_output_replaces_a_file_of_the_users(job, tmp_path):
    _, predicted = job("a.png", "b.png")
    first, second = predicted()
    for name in files_of(first):
        (mine := tmp_path / "out" / name).write_text("corrected by hand")
        refused, other = predicted()
        assert mine.read_text() == "corrected by hand"
        assert str(mine) in refused["error"]
        assert other == second
        mine.unlink()
    assert predicted() == [first, second]


def test_another_programs_predictions_are_kept(job, tmp_path):
    _, predicted = job("a.png")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/predictions.json").write_text('[{"image": "a.png", "label": 3}]')
    with pytest.raises(UserError, match=r"overwrite .*predictions\.json"):
        predicted()
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["predictions.json"]


def test_results_of_any_earlier_run_are_replaced(segmentor, tmp_path):
    model, out = load_model(segmentor.checkpoint), tmp_path / "out"
    a, b = (save(noise(8, 8), tmp_path / name) for name in ("a.png", "b.png"))
    first = predict(model, a, out)
    predict(model, b, out)
    assert predict(model, a, moved := shutil.move(out, tmp_path / "moved")) == first
    assert records_in(moved) == first


def test_the_longest_file_names_get_their_own_results(job, tmp_path):
    stems = ["x" * 246, "x" * 250 + "1", "x" * 250 + "2", "é" * 125, "z"]
    _, predicted = job(*(f"{stem}.png" for stem in stems))
    records = predicted()
    assert [record.get("error") for record in records] == [None] * 5
    files = {name for record in records for name in files_of(record)}
    assert len(files) == 5 * len(files_of(records[0]))
    assert all((tmp_path / "out" / name).is_file() for name in files)
    assert records[0]["picture"].endswith(f"/{stems[0]}.jpg")


def test_a_long_name_that_needs_its_suffix_is_shortened(classifier, tmp_path):
    for suffix in ("png", "bmp"):
        save(noise(8, 8), tmp_path / f"in/{'x' * 251}.{suffix}")
    command = ["predict", classifier.checkpoint, tmp_path / "in", "--out", tmp_path]
    assert main(list(map(str, command))) == 0
    assert len(list(tmp_path.glob("pictures/x*.jpg"))) == 2


def test_sigterm_leaves_the_finished_records(job, tmp_path):
    model, predicted = job("a.png", "b.png")

    def terminate(*_):
        if list(tmp_path.glob("out/*/a.jpg")):
            assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL, "it would end the process"
            signal.raise_signal(signal.SIGTERM)

    model.backbone.register_forward_hook(terminate)
    with pytest.raises(SystemExit) as stopped:
        predicted()
    assert stopped.value.code == 143
    [record] = records_in(tmp_path / "out")
    assert record["picture"].endswith("/a.jpg")
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_table_of_the_users_is_kept_and_stops_nothing(classifier, tmp_path):
    (mine := tmp_path / "predictions.csv").write_text("made by my script")
    image = save(noise(8, 8), tmp_path / "a.png")
    with pytest.warns(UserWarning, match=r"predictions\.csv is kept"):
        records = predict(load_model(classifier.checkpoint), image, tmp_path, pictures=False)
    assert records_in(tmp_path) == records
    assert mine.read_text() == "made by my script"
