"""Another way to store the same ground gives the same result, or is refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mmfractal.apis import load_model, predict, predict_change
from mmfractal.errors import UserError
from mmfractal.io.scenes import Reading
from mmfractal.tasks.scenes.dates import open_dates
from tests.change.geotiff import save_geotiff
from tests.change.synthetic import make_pair

from .files import ground, save_bands, save_named

BEFORE, AFTER, _ = make_pair(64, 96, seed=20)
GROUND = ground(64, 96)


@pytest.fixture
def model(change_checkpoint):
    return load_model(change_checkpoint)


def chances(model, *dates, **options):
    return predict_change(model, *dates, probabilities=True, **options)


def read(*sources, **options):
    with open_dates(sources, Reading(**options)) as dates:
        return dates.read()


@pytest.mark.parametrize("trained", [None, ["B04", "B03", "B02"]])
def test_named_bands_are_read_in_the_order_of_training(model, tmp_path, trained):
    expected, names = chances(model, BEFORE, AFTER), trained or ["Red", "Green", "Blue"]
    model.cfg.imagery.band_names = trained or ()
    before = save_named(BEFORE[..., ::-1], tmp_path / "a.tif", names[::-1])
    after = save_bands(AFTER[..., [1, 0, 2, 0]], tmp_path / "b", [names[1], *names[::2], "B08"])
    assert_array_equal(chances(model, before, after), expected)

    other = save_named(AFTER, tmp_path / "c.tif", ["nir", *names[:2]])
    with pytest.raises(UserError, match=r"c\.tif has the bands nir.*--bands"):
        chances(model, other, other)
    assert_array_equal(chances(model, other, other, bands=[1, 2, 3]), chances(model, AFTER, AFTER))


def test_a_model_of_photos_reorders_colours_and_refuses_12_bits(segmentor, tmp_path):
    model = load_model(segmentor.checkpoint)
    plain, turned, deep = predict(
        model,
        [
            save_geotiff(AFTER, tmp_path / "a.tif"),
            save_named(AFTER[..., ::-1], tmp_path / "b.tif", ("blue", "green", "red")),
            save_geotiff(AFTER * np.uint16(16), tmp_path / "c.tif"),
        ],
        probabilities=True,
    )
    assert_array_equal(turned["probabilities"], plain["probabilities"])
    assert "image_range=0,4095" in deep["error"]


def test_a_change_detector_of_8_bits_refuses_12(model):
    with pytest.raises(UserError, match="trained on uint8"):
        chances(model, BEFORE * np.uint16(16), AFTER * np.uint16(16))


@pytest.mark.parametrize("value", [0, 255])
def test_a_collar_is_no_data_but_a_roof_or_shadow_of_its_colour_is_ground(tmp_path, value):
    values = (ground(300, 400) // 12).astype(np.uint8)
    rows, columns = np.indices(values.shape[:2])
    collar = rows + columns < 200
    values[collar] = values[200:230, 300:330] = values[290:, 100:130] = value
    path = save_geotiff(values, tmp_path / "a.tif")
    assert_array_equal(read(path), np.where(collar[..., None], np.nan, values))
    assert_array_equal(read(path, no_data=-1), values)


def test_a_depth_among_other_depths_is_no_filler(tmp_path):
    depths = -np.arange(900, 1100, dtype=np.int16).reshape(10, 20, 1)
    assert_array_equal(read(save_geotiff(depths, tmp_path / "a.tif")), depths)


def save_product(values, folder, level, day, offset):
    """As ESA lays it out, with the few entries of the metadata that matter here."""
    folder /= f"S2A_MSIL{level}_{day}T100031_N0{500 if offset else 300}_R122_T33UUP.SAFE"
    inner, end = ("R10m", "_10m") if level == "2A" else ("", "")
    names = [f"T33UUP_{day}T100031_{band}{end}" for band in ("B02", "B03", "B04")]
    # The bands' offsets differ only here, to show that each gets its own.
    offsets = [(offset + number) * bool(offset) for number in range(13)]
    stored = values + np.uint16(offsets[1:4])
    stored[:2, :2] = 0
    save_bands(stored, folder / "GRANULE/L_T33UUP/IMG_DATA" / inner, names)
    tag, full = ("BOA", "BOA_") if level == "2A" else ("RADIO", "")
    listed = "".join(
        f'<{tag}_ADD_OFFSET band_id="{n}">{-own}</{tag}_ADD_OFFSET>'
        for n, own in enumerate(offsets)
    )
    (folder / f"MTD_MSIL{level}.xml").write_text(
        f'<n1:Product xmlns:n1="urn:psd"><n1:General_Info><Product_Image_Characteristics>'
        f'<{full}QUANTIFICATION_VALUE unit="none">10000</{full}QUANTIFICATION_VALUE>'
        f"{listed * bool(offset)}</Product_Image_Characteristics></n1:General_Info></n1:Product>"
    )
    return folder


@pytest.mark.parametrize("level", ["1C", "2A"])
def test_the_offset_of_a_sentinel_2_product_is_no_change(tmp_path, level):
    old = save_product(GROUND, tmp_path, level, 20190615, 0)
    new = save_product(GROUND, tmp_path, level, 20240615, 1000)
    expected = GROUND.astype(np.float32)
    expected[:2, :2] = np.nan
    assert_allclose(read(old, new), np.dstack([expected, expected]), atol=0.01)
    with open_dates([old]) as trained:
        assert_allclose(read(new, units=trained.units), expected, atol=0.01)
    # A checkpoint that was trained on it while the metadata went unread.
    assert read(new, units={"offset": [0, 0, 0]})[9, 9, 0] == GROUND[9, 9, 0] + 1001

    (new / f"MTD_MSIL{level}.xml").unlink()
    with pytest.raises(UserError, match=r"20240615.*1,000 higher.*20190615"):
        read(old, new)


def test_the_offset_of_a_landsat_product_is_read(tmp_path):
    name = "LC08_L2SP_123032_20240615_20240620_02_T1"
    save_bands(GROUND, tmp_path, [f"{name}_SR_B{band}" for band in (2, 3, 4)])
    groups = {
        "LEVEL1_RADIOMETRIC_RESCALING": ("2.0E-05", -0.1),
        "LEVEL2_SURFACE_REFLECTANCE_PARAMETERS": ("2.75e-05", -0.2),
    }
    lines = []
    for group, (scale, offset) in groups.items():
        lines += [f"GROUP = {group}", *(f"REFLECTANCE_MULT_BAND_{n} = {scale}" for n in (2, 3, 4))]
        lines += [*(f"REFLECTANCE_ADD_BAND_{n} = {offset}" for n in (2, 3, 4)), "END_GROUP"]
    (tmp_path / f"{name}_MTL.txt").write_text("\n".join(lines))
    reflectances = read(tmp_path, units={"scale": [1] * 3, "offset": [0] * 3})
    assert_allclose(reflectances, GROUND * 2.75e-05 - 0.2, atol=1e-6)
