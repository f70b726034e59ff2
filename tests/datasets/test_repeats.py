import json
import shutil

from PIL import Image

from mmfractal.apis import check_data, load_config

from ..commands import run
from ..synthetic import save, write_class_folders


def test_check_data_names_the_same_picture_in_any_format_and_succeeds(classifier, tmp_path, capsys):
    data = write_class_folders(tmp_path / "data", train=2, val=1)
    like, copy = data / "train/ant/1.png", data / "val/bee/copy.bmp"
    save(Image.open(like), copy)
    shutil.copy(like, data / "train/ant/within_one_split.png")
    run("check-data", classifier.config, "--data-root", data, "--out", tmp_path, "--workers", 0)
    assert (
        f"also in train, which flatters the scores: {copy} (as {like})" in capsys.readouterr().err
    )
    report = json.loads((tmp_path / "data.json").read_text())
    assert report["val"]["repeats"] == {"train": [[str(like), str(copy)]]}


def test_a_pair_repeats_only_with_both_dates(small_config, pairs, tmp_path):
    data = shutil.copytree(pairs, tmp_path / "data")
    source, whole, half = (min(data.glob(f"{split}/A/*")) for split in ("train", "val", "test"))
    for target, folders in ((whole, "AB"), (half, "B")):
        for folder in folders:
            shutil.copy(
                data / "train" / folder / source.name, target.parents[1] / folder / target.name
            )
    report = check_data(load_config(small_config, data_root=data), tmp_path / "out", workers=0)
    pair = str(data / "train/B" / source.name), str(data / "val/B" / whole.name)
    assert report["val"]["repeats"] == {"train": [pair]}
    assert "repeats" not in report["test"]
