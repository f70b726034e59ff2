import csv
import json
import shutil
import unicodedata
from pathlib import Path

import pytest

from mmfractal.apis import load_model, predict
from mmfractal.apis.classifiers import open_classifier
from mmfractal.cli import main
from mmfractal.errors import UserError, collecting_faults
from mmfractal.tasks.classification.folder import ImageFolder

from ..commands import open_checkpoint, run
from ..synthetic import noise, save, write_class_folders

LABELS = {f"{number}": ("été", "cat, wild")[number % 2] for number in range(10)}
ROWS = [f'{name},"{label}"' for name, label in LABELS.items()]
HELD_OUT = {"0", "5", "8"}


def write(root, lines=("id,breed", *ROWS), name="train.csv", folder="train"):
    """With unlabelled test images of the same names, as Kaggle's CIFAR-10 has."""
    for number in range(10):
        save(noise(4, 4, number), root / folder / f"{number}.png")
        save(noise(4, 4, 10 + number), root / "test" / f"{number}.png")
    (root / "test.csv").write_text("id\n0\n1\n")
    (root / "sample_submission.csv").write_text("id,breed\n0,cat\n1,cat\n")
    (root / name).write_bytes(lines if isinstance(lines, bytes) else "\n".join(lines).encode())
    return root


def read(root, split="train", **options):
    dataset = ImageFolder(str(root), split, serialize_data=False, **options)
    infos = map(dataset.get_data_info, range(len(dataset)))
    return {Path(info["img_path"]): dataset.CLASSES[info["gt_label"]] for info in infos}


def expected(folder, names):
    return {folder / f"{name}.png": LABELS[name] for name in names}


def each(pattern, *above):
    return [*above, *(pattern.format(name, label) for name, label in LABELS.items())]


FORMS = {
    "plain": ["id,breed", *ROWS],
    "bom, crlf": ("\ufeffid,breed\r\n" + "\r\n".join(ROWS) + "\r\n").encode(),
    "old mac": "\r".join(["id,breed", *ROWS]).encode(),
    "semicolons": each("{};{}", "fichier;espèce"),
    "tabs": each("{}.png\t{}", "file\tlabel"),
    "blank lines": ["", "id,breed", ",", *ROWS[:4], "  ", *ROWS[4:], "", ""],
    "title": ["Our labels", "", "id,breed", *ROWS],
    "padded title": each("{};{};", "Labels, final;;", ";;", "id;breed;"),
    "no headings": ROWS,
    "spaces": each(' {} , "{}"', "ID, Label"),
    "decomposed": [unicodedata.normalize("NFD", row) for row in ("id,breed", *ROWS)],
    "reversed": each('"{1}",{0}', "label,id")[:1] + each('"{1}",{0}')[::-1],
    "row numbers": [",image_id,age,label", *(f'{9 - int(n)},{n},3,"{LABELS[n]}"' for n in LABELS)],
    "windows paths": each('C:\\pets\\train\\{}.PNG,"{}"', "path,class"),
    "repeated row": ["id,breed", *ROWS, ROWS[0]],
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_as_people_save_it_gives_the_same_data(tmp_path, form):
    write(tmp_path, FORMS[form])
    assert read(tmp_path) == expected(tmp_path / "train", LABELS.keys() - HELD_OUT)
    assert read(tmp_path, "val") == expected(tmp_path / "train", HELD_OUT)


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("labels.csv", "train"),
        ("trainLabels.csv", "train/train"),
        ("train.tsv", "train_images"),
        ("HAM_metadata.CSV", "images"),
        ("labels.csv", "."),
    ],
)
def test_tables_and_images_are_found_under_their_usual_names(tmp_path, name, folder):
    write(tmp_path, name=name, folder=folder)
    assert read(tmp_path, "val") == expected(tmp_path / folder, HELD_OUT)


def test_roboflows_columns_of_0_and_1_are_classes(tmp_path):
    expected = {}
    for split in ("train", "valid", "test"):
        files = [save(noise(4, 4), tmp_path / split / f"{split}{n}.png") for n in range(2)]
        rows = ("filename, dry, wet", f"{files[0].name}, 0, 1", f"{files[1].name}, 1, 0")
        (tmp_path / split / "_classes.csv").write_text("\n".join(rows))
        expected[split.replace("valid", "val")] = dict(zip(files, ("wet", "dry"), strict=True))
    assert {split: read(tmp_path, split) for split in expected} == expected


def test_numbers_are_classes_in_the_order_of_their_values(tmp_path):
    labels = ["2", "10", "1", "2.0", "10", "1", "2", "10", "1", "1"]
    write(tmp_path, ["label,id", *(f"{label},{n}" for n, label in enumerate(labels))])
    assert ImageFolder(str(tmp_path), lazy_init=True).CLASSES == ("1", "2", "10")
    assert read(tmp_path, hold_out_by="nothing")[tmp_path / "train/3.png"] == "2"


@pytest.mark.parametrize("name", ["val", "valid", "Validation"])
def test_validation_comes_from_a_table_a_column_or_a_folder(tmp_path, name):
    def check(root, folder):
        assert read(root) == expected(root / "train", "23456789")
        assert read(root, "val") == expected(root / folder, "01")

    root = write(tmp_path / "table", ["id,breed", *ROWS[2:]])
    (root / f"{name}.csv").write_text("\n".join(["id,breed", *ROWS[:2]]), encoding="utf-8")
    check(root, "train")
    rows = (f"{row},{name if n < 2 else 'train'}" for n, row in enumerate(ROWS))
    check(write(tmp_path / "column", ["id,breed,split", *rows]), "train")
    root = write(tmp_path / "folder", name="labels.csv")
    (root / name).mkdir()
    for file in ("0.png", "1.png"):
        (root / "train" / file).rename(root / name / file)
    check(root, name)
    root = write_class_folders(tmp_path / "classes", train=1, val=2)
    (root / "val").rename(root / name)
    assert {path.parts[-3] for path in read(root, "val")} == {name}


def test_every_faulty_row_is_named_with_its_line(tmp_path):
    rows = ["77,cat", "1,", "2,#N/A", "3,cat,dog", "4,cat", "4,dog", "5,cat", "6,dog", "7,cat"]
    write(tmp_path, ["Title", "", "id,breed", *rows])
    (tmp_path / "train/5.png").unlink()  # the test image of that name must not stand in
    with pytest.raises(UserError, match=r"(?s)train.csv, line 4, there is no image '77'.*3 more"):
        read(tmp_path)
    with collecting_faults() as faults:
        sound = read(tmp_path, hold_out_by="nothing")
    assert sorted(path.name for path in sound) == ["4.png", "6.png", "7.png"]
    causes = {4: "no image", 5: "no label", 6: "#N/A", 7: "3 cells", 9: "line 8", 10: "no image"}
    for fault, (line, cause) in zip(faults, causes.items(), strict=True):
        assert f"train.csv, line {line}," in fault and cause in fault


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n".join(["id,breed", *ROWS]).encode("cp1252"), "train.csv"),
        ("\n".join(["id,breed", *ROWS]).encode("utf-16-le"), "train.csv"),
        (b"\n\n", "is empty"),
        (["id,breed"], "no rows"),
        (each("{}|x", "id|breed"), "one column"),
        (each("x{},cat", "id,breed"), "No column .* line 11"),
        (each("x{},1", "id,label"), "No column"),
        (["77,owl", "1,cat", "2,dog"], "line 1, there is no image"),
        (["id,breed", "0,cat", '1,"dog', "2,cat"], "line 3, .* quotation mark"),
        (each("{},a,b", "id,grade,label_source"), "recipe.columns"),
        (["id,cat,dog", "0,1,0", "1,0,1", "2,1,1"], "line 4, .* only one"),
        (each("{},a,b", "id,genus,kind"), r"recipe.columns=\[id,genus\]"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(write(tmp_path, content))


def test_spellings_of_a_word_are_one_class_but_not_those_of_a_letter(tmp_path):
    write(tmp_path, ["id,breed", "0,cat", "1,a", "2,A", "3,Cat"])
    found = {path.stem: name for path, name in read(tmp_path, hold_out_by="nothing").items()}
    assert found == {"0": "Cat", "1": "a", "2": "A", "3": "Cat"}


def test_each_ambiguity_names_the_option_that_settles_it(tmp_path):
    def settled(root, message, **option):
        with pytest.raises(UserError, match=message):
            read(root, "val")
        return read(root, "val", **option)

    root = write(tmp_path / "tables")
    shutil.copy(root / "train.csv", root / "labels.csv")
    held = expected(root / "train", HELD_OUT)
    assert settled(root, "recipe.layout=train.csv", layout="labels.csv") == held
    root = write(tmp_path / "columns", each('{},a,"{}"', "id,genus,kind"))
    assert set(settled(root, "recipe.columns", columns=["id", "kind"]).values()) == {*held.values()}
    root = write(tmp_path / "sizes", name="labels.csv", folder="images/large")
    shutil.copytree(root / "images/large", root / "images/small")
    found = settled(root, "recipe.image_folder", image_folder="images/small")
    assert found == expected(root / "images/small", HELD_OUT)


def test_class_folders_win_unless_a_table_disagrees(tmp_path):
    write_class_folders(tmp_path, ("ant", "bee"), train=2, val=1)
    before = read(tmp_path), read(tmp_path, "val")

    def beside(name, *labels):
        files = ("ant/0.png", "ant/1.png", "bee/0.png", "bee/1.png")
        rows = (f"train/{file},{label}" for file, label in zip(files, labels, strict=True))
        (tmp_path / name).write_text("\n".join(["path,label", *rows]))

    beside("noisy_labels.csv", "ant", "bee", "ant", "bee")
    with pytest.raises(UserError, match=r"noisy_labels\.csv.*recipe\.layout"):
        read(tmp_path)
    (tmp_path / "noisy_labels.csv").write_text("path,photographer\ntrain/ant/0.png,me")
    (tmp_path / "labels.csv").write_text("number,name\n7,ant\n8,bee\n")
    beside("train.csv", 5, 5, 6, 6)
    assert (read(tmp_path), read(tmp_path, "val")) == before
    beside("train.csv", "bee", "bee", "ant", "ant")
    with pytest.raises(UserError, match=r"recipe\.layout=table or recipe\.layout=folders"):
        read(tmp_path)
    assert read(tmp_path, layout="folders") == before[0]
    assert (
        read(tmp_path, layout="table", hold_out_by="nothing")[tmp_path / "train/ant/0.png"] == "bee"
    )


def test_the_commands_take_a_table_without_a_config(tmp_path, capsys):
    data = write(tmp_path / "data", each('{},a,"{}"', "id,genus,kind"))
    files, work = sorted(data.rglob("*")), tmp_path / "run"
    options = ("--cfg-options", "recipe.columns=[id,kind]", "recipe.size=32", "recipe.batch_size=2")
    options += ("model.backbone.init_cfg=None",)
    run("train", "classify", "--data-root", data, "--work-dir", work, *options, "recipe.steps=2")
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "Found" in line]
    assert "train.csv" in line and "7 samples for train and 3 samples for val" in line
    meta = open_checkpoint(work / "iter_2.pth")["meta"]
    assert tuple(meta["dataset_meta"]["classes"]) == ("cat, wild", "été")
    run("test", "classify", work, "--data-root", data, "--work-dir", tmp_path / "test")
    assert "3 samples for test" in capsys.readouterr().out
    # Sweeps and robustness studies: all that it was not trained on.
    scorer = open_classifier(work, "cpu")
    assert scorer.samples(data) == [(str(data / f"train/{n}.png"), 1 - n % 2) for n in (5, 0, 8)]
    other = write(tmp_path / "other")
    assert len(scorer.samples(other)) == 3
    for number in range(10):
        save(noise(4, 4, 20 + number), other / f"train/{number}.png")
    assert len(scorer.samples(other)) == 10
    (other / "test_labels.csv").write_text("id,label\n3,été\n", encoding="utf-8")
    assert scorer.samples(other, other / "test_labels.csv") == [(str(other / "test/3.png"), 1)]
    assert sorted(data.rglob("*")) == files

    for name in ("2.png", "3.png"):
        (data / "train" / name).unlink()
    flags = [f"--data-root={data}", f"--out={tmp_path / 'check'}", "--workers=0", *options]
    assert main(["check-data", "classify", *flags]) == 1
    printed = capsys.readouterr()
    assert "line 4," in printed.err and "line 5," in printed.err and "train.csv" in printed.out


def test_predictions_stay_text_and_read_back_as_training_data(classifier, tmp_path, monkeypatch):
    monkeypatch.chdir(classifier.data)
    model = load_model(classifier.checkpoint)
    for name in ("=1+1", '\'-é, "x"'):
        model.dataset_meta["classes"] = (name,) * 3
        records = predict(model, ["val"], tmp_path, pictures=name == "=1+1")
        with (tmp_path / "predictions.csv").open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        assert [row["class"] for row in rows] == [f"'{name}"] * 9
        assert records == json.loads((tmp_path / "predictions.json").read_text())
        scores = [record["score"] for record in records]
        assert [float(row["score"]) for row in rows] == pytest.approx(scores, abs=5e-5)
        found = read(tmp_path) | read(tmp_path, "val")
        assert found == dict.fromkeys(classifier.data.glob("val/*/*"), name)
    (tmp_path / "predictions.csv").write_text("corrected")
    with pytest.warns(UserWarning, match=r"predictions\.csv is kept"):
        predict(model, ["val"], tmp_path)
