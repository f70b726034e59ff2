"""Masks and legends as people save them."""

import numpy as np
import pytest
from PIL import Image

from mmfractal.data.mask_labels import load_labels
from mmfractal.errors import UserError
from mmfractal.io.blur import is_blurred
from mmfractal.io.class_maps import read_stored_mask
from mmfractal.io.legends import find_legend
from mmfractal.registry import DATASETS

from ..synthetic import noise, save
from . import exports
from .reading import Read
from .test_formats import SCENES, assert_reads_as

PAINT = exports.table(SCENES)
DISC = (np.hypot(*np.mgrid[-24:24, -24:24]) < 15).astype(np.uint8)


def write(root, *masks, suffix=".png"):
    for index, mask in enumerate(masks):
        save(noise(*np.shape(mask)[:2]), root / f"images/train/{index}.jpg")
        save(mask, root / f"masks/train/{index}{suffix}")
    save(noise(*np.shape(masks[0])[:2]), root / "images/val/v.jpg")
    save(masks[0], root / f"masks/val/v{suffix}")
    return root


def stripes(*values):
    return (
        np.array([values], np.uint8 if max(values) < 256 else np.uint16).repeat(4, 0).repeat(4, 1)
    )


@pytest.mark.parametrize(
    "paint",
    [
        lambda labels: labels * 85,
        lambda labels: labels.astype(np.uint16) * 1000,
        lambda labels: exports.paletted(labels, SCENES),
        lambda labels: Image.fromarray(PAINT[labels]).convert("RGBA"),
        lambda labels: Image.fromarray(PAINT[labels]).quantize(),
    ],
    ids=["spread greys", "16 bits", "palette", "RGBA", "a palette for each file"],
)
def test_values_are_numbered_in_ascending_order(tmp_path, paint):
    assert_reads_as(Read(exports.folders(SCENES, tmp_path, paint=paint)), SCENES)


@pytest.mark.parametrize(
    "paint", [lambda labels: labels, lambda labels: Image.fromarray(PAINT[labels]).quantize()]
)
def test_cvats_legend_also_names_line_numbers_and_palettes(tmp_path, paint):
    assert_reads_as(Read(exports.cvat(SCENES, tmp_path, paint)), SCENES)


@pytest.mark.parametrize(
    ("values", "fixed", "labels"),
    [
        ((0, 255), {}, [0, 1]),
        ((0, 128, 255), {}, [0, 1, 2]),
        ((0, 1, 255), {}, [0, 1, 255]),
        ((0, 1, 2, 255), {}, [0, 1, 2, 255]),
        ((0, 1, 255), {"ignore_values": []}, [0, 1, 2]),
        ((0, 100, 255), {"ignore_values": []}, [0, 1, 2]),
        ((0, 100, 255), {"ignore_values": 255}, [0, 1, 255]),
        ((0, 1, 2, 255), {"ignore_values": 0}, [255, 0, 1, 255]),
        ((0, 1, 2), {"reduce_zero_label": True}, [255, 0, 1]),
        ((0, 2), {"classes": ["a", "b", "c"]}, [0, 2]),
        ((0, 7), {"mask_values": [7, 0]}, [1, 0]),
    ],
)
def test_255_is_an_object_or_ignored(tmp_path, values, fixed, labels):
    found = Read(write(tmp_path, stripes(*values)), **fixed).labels()["0"]
    np.testing.assert_array_equal(found, stripes(*labels))


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ([stripes(0, 100, 255)], r"ignore_values=255 to ignore it, or 'recipe.ignore_values=\[\]'"),
        ([stripes(0, 1), stripes(0, 255)], "the class that other masks call 1"),
        ([stripes(0, 1), PAINT[stripes(0, 1)]], "0.png holds class numbers, but .*1.png holds col"),
        ([np.dstack([0 * DISC] * 3 + [255 * DISC])], "only 0.*Transparency"),
        ([stripes(*range(0, 900, 3))], "300 values"),
    ],
)
def test_what_is_ambiguous_is_asked_about(tmp_path, masks, message):
    with pytest.raises(UserError, match=message):
        Read(write(tmp_path, *masks))


def test_one_bit_files_may_lie_among_white_on_black(tmp_path):
    labels = Read(write(tmp_path, DISC * 255, DISC > 0)).labels()
    np.testing.assert_array_equal([labels["0"], labels["1"]], [DISC, DISC])


def resampled(mask, method=Image.BILINEAR):
    return Image.fromarray(mask).resize((70, 70), method)


def test_white_on_black_is_cut_at_half_if_blurred_or_a_jpeg(tmp_path):
    read = Read(write(tmp_path / "soft", soft := resampled(DISC * 255)))
    np.testing.assert_array_equal(read.labels()["0"], np.asarray(soft) >= 128)
    read = Read(write(tmp_path / "jpeg", DISC * 255, suffix=".jpg"))
    np.testing.assert_array_equal(read.labels()["0"], DISC)


@pytest.mark.parametrize("method", [Image.BILINEAR, Image.LANCZOS, "JPEG"])
@pytest.mark.parametrize("paint", [PAINT, np.array([0, 100, 0, 200], np.uint8)])
def test_other_blurred_masks_are_named_as_such(tmp_path, method, paint):
    mask = paint[DISC * 2 + 1]
    if method == "JPEG":
        with pytest.raises(UserError, match="is a JPEG"):
            Read(write(tmp_path / "jpeg", mask, suffix=".jpg"))
    blurred = Image.open(save(mask, tmp_path / "a.jpg")) if method == "JPEG" else None
    with pytest.raises(UserError, match=r"0\.png has blurred edges"):
        Read(write(tmp_path / "png", blurred or resampled(mask, method)))


def test_real_masks_and_thin_lines_are_not_blurred(shared, tmp_path):
    lines = np.zeros((40, 40), np.uint8)
    lines[::4] = np.arange(20, 220, 20)[:, None]
    masks = [save(lines, tmp_path / "a.png"), *shared.glob("data/ADE*/annotations/training/*")]
    assert [is_blurred(read_stored_mask(path)) for path in masks] == [False] * 8


def folder_labels(root, **options):
    prefix = {"img_path": "images/train", "seg_map_path": "masks/train"}
    dataset = DATASETS.build(
        {"type": "mmfractal.SegmentationFolder", "data_root": str(root), "data_prefix": prefix}
        | {"serialize_data": False, **options}
    )
    return [load_labels(dataset.get_data_info(n), 3)[0, ::4].tolist() for n in range(len(dataset))]


def test_a_palette_or_mask_values_name_colours_even_in_a_file_of_greys(tmp_path):
    colours = [(255, 0, 0), (255, 255, 255), (0, 0, 0)]
    paint, names = np.array(colours, np.uint8), {"classes": list("abc")}
    root = write(tmp_path, paint[stripes(0, 1, 2)], paint[stripes(1, 2)])
    expected = [[0, 1, 2], [1, 2]]
    assert folder_labels(root, metainfo=names | {"palette": colours}) == expected
    assert folder_labels(root, metainfo=names, mask_values=colours) == expected
    assert Read(root, palette=colours).labels()["1"][0, ::4].tolist() == [1, 2]
    two = {"metainfo": {"classes": ["a", "c"]}, "mask_values": colours[::2]}
    assert folder_labels(root, **two, ignore_values=[colours[1]]) == [[0, 255, 1], [255, 1]]
    for options, message in (
        (two, r"holds \(255, 255, 255\), outside the classes"),
        ({"metainfo": names}, "holds colours, not class numbers. List"),
        ({"metainfo": names | {"palette": [*colours[:2], colours[0]]}}, r"\(a or c\)"),
        ({"metainfo": names, "mask_values": ["red", 1, 2]}, "lists whole numbers"),
    ):
        with pytest.raises(UserError, match=message):
            folder_labels(root, **options)


def test_own_classes_choose_from_a_legend_or_rename_it(tmp_path):
    root = exports.roboflow(SCENES, tmp_path)
    assert_reads_as(Read(root, classes=SCENES.classes[::-1]), SCENES, np.array([3, 2, 1, 0]))
    assert_reads_as(Read(root, classes=list("abcd")), SCENES)
    assert_reads_as(Read(root, ignore_values=0), SCENES, np.array([255, 0, 1, 2]))
    with pytest.raises(UserError, match=r"holds 3 \(bird: small\), outside"):
        Read(root, classes=SCENES.classes[:3]).labels("val")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("_classes.csv", "\ufeffPixel Value, Class\r\n\r\n0, sky\r\n1, café, open\r\n"),
        ("_classes.csv", "My classes;\n;\nPixel Value;Class\n0;sky;\n1;café, open;\n;\n"),
        ("_classes.csv", 'Pixel Value,Note,Class,By\n0,,sky,me\n1,new,"café, open",you'),
        ("_classes.csv", '"0","sky"\n"1","café, open"'),
        ("_classes.csv", "Pixel Value\tClass\n0.0\tsky\n1.0\tcafe\u0301, open\n"),
        ("labelmap.txt", "\ufeff# label\r\n\r\nsky : 0, 0, 0 : :\r\ncafé, open:1,2,3\r\n"),
        (
            "labelmap.txt",
            "My classes\n# label:color_rgb:parts:actions\nsky:0,0,0::\ncafé, open:1,2,3::",
        ),
        ("class_names.txt", "\ufeff__ignore__\r\nsky\r\n\r\n café, open \r\n"),
    ],
)
def test_a_legend_as_people_save_it(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert [entry[:2] for entry in find_legend(tmp_path).entries] == [("sky", 0), ("café, open", 1)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"Pixel Value, Class\n0, sky\n\none, sea\n", "line 4: expected a value and a name"),
        ("0, sky\n1, café\n".encode("cp1252"), "on line 2. Save it as UTF-8"),
        (b"Pixel Value, Class\n", "names no class"),
    ],
)
def test_a_faulty_legend_is_named_with_its_line(tmp_path, content, message):
    (tmp_path / "_classes.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        find_legend(tmp_path)


@pytest.mark.parametrize("title", ["Classes", "# my list", "class_name", "Harbour labels", "Mine:"])
def test_a_title_is_not_taken_for_the_first_class(tmp_path, title):
    (tmp_path / "class_names.txt").write_text(f"\n{title}\nsky\nsea")
    with pytest.raises(UserError, match=r"line 2: .* looks like a title"):
        find_legend(tmp_path)


def test_a_cmyk_mask_gives_its_colours(tmp_path):
    Image.fromarray(PAINT[DISC]).convert("CMYK").save(tmp_path / "mask.tif")
    assert np.array_equal(read_stored_mask(tmp_path / "mask.tif").rgb, PAINT[DISC])


def test_the_command_line_gives_one_name_bare_and_digits_as_numbers(tmp_path):
    root = write(tmp_path, DISC)
    assert Read(root, classes=[10, 20]).classes == ["10", "20"]
    with pytest.raises(UserError, match="names 1 classes"):
        Read(root, classes="ox")
