from ..change.geotiff import save_geotiff
from ..commands import refusal
from .sites import blobs, write_pair
from .test_commands import SMALL


def test_labelled_scenes_beside_the_splits_stop_the_run(tmp_path, capsys):
    for folder in ("train", "extra"):
        save_geotiff(blobs(), write_pair(tmp_path / folder, blobs()) / "masks/site.tif")
    flags = ("--data-root", tmp_path, "--work-dir", tmp_path / "run", "--max-steps", 1)
    options = ("--cfg-options", *SMALL, "recipe.arch.depths=[1,1,1]", "scenes=True")
    message = refusal(capsys, "train", "change", *flags, *options)
    assert "extra" in message and "in no split" in message
