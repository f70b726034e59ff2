import json
import runpy

import numpy as np
import pytest
import rasterio
import torch

from mmfractal.apis import convert_changemamba, load_model
from mmfractal.checkpoints import read_checkpoint
from mmfractal.errors import UserError

from ..change.geotiff import UTM, save_geotiff
from ..commands import open_checkpoint, refusal, run
from .authors_files import changemamba_weights, with_present_names
from .test_vmamba import vmamba_weights


@pytest.mark.parametrize("spelling", [dict, with_present_names])
def test_the_import_gives_the_outputs_of_the_authors_code(shared, tmp_path, spelling):
    vectors = shared / "vectors/changemamba"
    random_state = runpy.run_path(str(vectors / "make_checkpoint.py"))["random_state"]
    weights = random_state(**json.loads((vectors / "shapes.json").read_text()))
    torch.save(spelling(weights), tmp_path / "in.pth")
    run("convert", "changemamba", tmp_path / "in.pth", tmp_path / "out.pth")
    model, expected = load_model(tmp_path / "out.pth"), np.load(vectors / "expected.npz")
    pair = torch.from_numpy(np.dstack([expected["before"], expected["after"]])).permute(2, 0, 1)
    logits = model.encode_decode(model.data_preprocessor.normalise(pair[None]))[0]
    torch.testing.assert_close(logits, torch.from_numpy(expected["logits"]), rtol=0, atol=1e-4)

    dates = [save_geotiff(expected[date], tmp_path / f"{date}.tif") for date in ("before", "after")]
    run("predict", tmp_path / "out.pth", *dates, "--out", tmp_path / "results", "--no-pictures")
    [record] = json.loads((tmp_path / "results/predictions.json").read_text())
    with rasterio.open(tmp_path / "results" / record["mask"]) as mask:
        assert (mask.crs, mask.transform) == (UTM["crs"], UTM["transform"])
        changed = mask.read(1) > 0
    odds = expected["logits"][1] - expected["logits"][0]
    assert 0 < changed.mean() < 1
    assert (changed == (odds > 0))[abs(odds) > 1e-3].all()


def test_both_spellings_give_one_model_with_or_without_converting(tmp_path):
    weights = changemamba_weights()
    torch.save(weights, tmp_path / "older.pth")
    torch.save({"model": with_present_names(weights)}, tmp_path / "present.pth")
    options = convert_changemamba(tmp_path / "older.pth", tmp_path / "out.pth")
    assert options["arch"] == {"embed_dims": 8, "depths": (1, 2, 1, 1), "ssm_ratio": 2}
    written, read = open_checkpoint(tmp_path / "out.pth"), read_checkpoint(tmp_path / "present.pth")
    torch.testing.assert_close(read["state_dict"], written["state_dict"], rtol=0, atol=0)
    assert (read["config"], read["meta"]) == (written["config"], written["meta"])
    assert read["meta"]["dataset_meta"]["classes"] == ("unchanged", "changed")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"decoder.fuse_layer_2.0.bias": None}, "not a whole ChangeMamba"),
        ({"decoder.st_block_21.2.norm2.bias": None}, r"1\.stacked\.1\.norm2\.bias is missing"),
        ({"aux_clf.weight": torch.zeros(2)}, "authors' own neck and heads.*aux_clf"),
        ({"main_clf.weight": None}, "not a binary change detector.*cannot be imported"),
    ],
)
def test_other_models_are_refused(tmp_path, change, cause):
    weights = {k: v for k, v in (changemamba_weights() | change).items() if v is not None}
    torch.save(weights, tmp_path / "in.pth")
    with pytest.raises(UserError, match=cause):
        convert_changemamba(tmp_path / "in.pth", tmp_path / "out.pth")
    assert not (tmp_path / "out.pth").exists()


def test_a_file_of_another_family_is_pointed_to_its_command(tmp_path, capsys):
    def message(family, name):
        return refusal(capsys, "convert", family, tmp_path / name, tmp_path / "out.pth")

    torch.save(changemamba_weights(), tmp_path / "change.pth")
    torch.save({"model": vmamba_weights()}, tmp_path / "vmamba.pth")
    convert_changemamba(tmp_path / "change.pth", tmp_path / "ours.pth")
    assert "`mmfractal convert changemamba`" in message("vmamba", "change.pth")
    assert "`mmfractal convert vmamba`" in message("changemamba", "vmamba.pth")
    assert "already a checkpoint of this project" in message("changemamba", "ours.pth")
    assert not (tmp_path / "out.pth").exists()
