"""One table of classes, however the images are stored and the names are spelt."""

import unicodedata

import cv2
import numpy as np
import pytest
from PIL import Image

from mmfractal.data.mask_labels import load_labels
from mmfractal.errors import UserError
from mmfractal.registry import DATASETS
from tests.change.geotiff import save_geotiff
from tests.scenes.files import place
from tests.synthetic import save

from .sites import box, build, labels_of, noise, save_polygons
from .test_commands import resolved

THIRDS = np.arange(3).repeat(16)[None].repeat(48, 0)
SOFT = cv2.GaussianBlur(cv2.circle(np.zeros((48, 48), np.uint8), (24, 24), 14, 255, -1), (5, 5), 1)


def of(*values):
    return np.array(values, np.uint8)[THIRDS]


def painted(*colours):
    image = Image.fromarray(of(0, 1, 2))
    image.putpalette(np.ravel(colours).tolist())
    return image


RED, GREEN, BLUE = (np.eye(3, dtype=int) * 200).tolist()
#: The masks of train and val, the classes, and what else the case has.
CASES = {
    "spread greys": ([of(0, 128, 255)] * 2, ["0", "128", "255"], {}),
    "white": ([of(0, 0, 255)] * 2, ["background", "foreground"], {}),
    "255 to ignore": ([of(0, 1, 255)] * 2, ["background", "foreground"], {}),
    "255 in doubt": ([of(0, 40, 255)] * 2, "could be a class", {}),
    "255 as a class": ([of(0, 1, 255)] * 2, ["0", "1", "255"], {"recipe.ignore_values": []}),
    "0 to ignore": ([of(0, 1, 2)] * 2, ["1", "2"], {"recipe.reduce_zero_label": True}),
    "no data": ([of(0, 1, 2)] * 2, ["1", "2"], {"nodata": 0}),
    "no data as a class": ([of(0, 1, 1)] * 2, ["background", "foreground"], {"nodata": 0}),
    "only in val": ([of(0, 2, 2), of(0, 1, 2)], ["0", "1", "2"], {}),
    "soft": ([SOFT] * 2, ["background", "foreground"], {}),
    "objects": (
        [of(0, 1, 2), of(0, 1, 7)],
        ["background", "foreground"],
        {"recipe.mask_values": [0, "others"]},
    ),
    "legend": (
        [of(0, 2, 9)] * 2,
        ["sea", "ice", "land"],
        {"legend": "0,sea\n1,ice\n2,land\n9,ignore"},
    ),
    "own palettes": (
        [painted(RED, GREEN, BLUE), painted(BLUE, RED, GREEN)],
        ["rgb(0,0,200)", "rgb(0,200,0)", "rgb(200,0,0)"],
        {},
    ),
}


def table_of(root, dtype, masks, nodata=None, legend=None, **options):
    """The classes, and each split's labels."""
    for number, (split, mask) in enumerate(zip(("train", "val"), masks, strict=True)):
        where, image = place(100 * number), (noise(48, 48, 3, number) // 8).astype(dtype)
        save_geotiff(image, root / split / "images/a.tif", **where)
        if nodata is None:
            save(mask, root / split / "masks/a.png")
        else:
            save_geotiff(mask, root / split / "masks/a.tif", nodata=nodata, **where)
    if legend:
        (root / "_classes.csv").write_text(legend)
    config, labels = resolved("segment", root, **options), []
    for split in ("train", "val"):
        dataset = DATASETS.build({**config[f"{split}_dataloader"].dataset, "pipeline": []})
        info = dataset.get_data_info(0)
        assert ("window" in info) == (dtype == "u2")
        labels.append(dataset.read_sample(info)[1] if "window" in info else load_labels(info))
    return list(config.recipe.classes), np.array(labels).tolist()


@pytest.mark.parametrize("case", CASES)
def test_the_images_depth_changes_no_class(tmp_path, case):
    masks, classes, options = CASES[case]
    if isinstance(classes, str):
        for dtype in ("u1", "u2"):
            with pytest.raises(UserError, match=classes):
                table_of(tmp_path / dtype, dtype, masks, **options)
        return
    photos, scenes = (table_of(tmp_path / dtype, dtype, masks, **options) for dtype in ("u1", "u2"))
    assert scenes[0] == classes
    assert scenes == photos


@pytest.fixture
def land(tmp_path):
    save_geotiff(noise(32, 40), tmp_path / "images/site.tif")
    return tmp_path


def save_strips(path, *names):
    strips = [box(0, 32, 10 * n, 10 * n + 10) for n in range(len(names))]
    return save_polygons(path, strips, **{"class": names})


def test_spellings_of_one_name_are_one_class(land):
    path = land / "labels/site.gpkg"
    save_strips(path, "water", unicodedata.normalize("NFD", "forêt"), "Water", "forêt")
    dataset = build(land, "LandCoverScenes")
    assert dataset.metainfo["classes"] == ["Water", "forêt"]
    assert labels_of(dataset)[0, ::10].tolist() == [0, 1, 0, 1]
    # A checkpoint that has both as classes keeps them apart.
    dataset = build(land, "LandCoverScenes", mask_values=["Water", "water"], ignore_values="FORÊT")
    assert labels_of(dataset)[0, ::10].tolist() == [1, 255, 0, 255]
    save_strips(path, "water", "WATER")
    assert build(land, "LandCoverScenes").metainfo["classes"] == ["background", "WATER"]


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_a_shapefile_without_its_cpg_keeps_its_accents(land, encoding):
    path = save_strips(land / "labels/site.shp", "for__t", "lac")
    path.with_suffix(".cpg").unlink()
    table = path.with_suffix(".dbf")
    table.write_bytes(table.read_bytes().replace(b"for__t", "forêt".encode(encoding).ljust(6)))
    assert build(land, "LandCoverScenes").metainfo["classes"] == ["forêt", "lac"]
    as_it_was_read = "forêt".encode(encoding).decode("latin-1")
    assert labels_of(build(land, "LandCoverScenes", mask_values=["lac", as_it_was_read]))[0, 0] == 1


@pytest.mark.parametrize("of_photos", [{"image_range": (0, 4095)}, {"recipe.layout": "masks"}])
def test_an_option_of_photos_does_not_silently_overrule_those_of_scenes(tmp_path, of_photos):
    with pytest.raises(UserError, match="asks for reading by window"):
        table_of(tmp_path, "u2", [of(0, 1, 2)] * 2, **of_photos, **{"scenes.bands": [3, 2, 1]})
