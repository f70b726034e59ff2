"""Files as users save them give the values of a clean one."""

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from mmfractal.data.mask_labels import load_labels
from mmfractal.errors import UserError
from mmfractal.io.class_maps import read_stored_mask
from mmfractal.io.folders import find_images
from mmfractal.io.images import image_size, load_image
from mmfractal.registry import DATASETS, TRANSFORMS

from ..synthetic import noise, save, write_class_folders

RGB = np.kron(noise(2, 3), np.ones((16, 16, 1), np.uint8))
GREY = RGB[..., 0]
LABELS = np.array([[0, 1, 2], [3, 255, 1]], np.uint8)


def paletted(indexes, palette):
    image = Image.fromarray(indexes)
    image.putpalette(np.asarray(palette, np.uint8).tobytes())
    return image


def turned(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return {"exif": exif}


@pytest.mark.parametrize(
    ("name", "image", "options", "expected", "tolerance"),
    [
        ("grey.png", GREY, {}, GREY[..., None], 0),
        ("grey16.png", GREY.astype(np.uint16) * 257, {}, GREY[..., None], 0),
        ("grey alpha.png", Image.fromarray(GREY).convert("LA"), {}, GREY[..., None], 0),
        ("one bit.png", GREY > 127, {}, 255 * (GREY > 127)[..., None], 0),
        ("rgba.PNG", Image.fromarray(RGB).convert("RGBA"), {}, RGB, 0),
        ("palette.png", Image.fromarray(RGB).quantize(), {}, RGB, 0),
        ("palette.gif", Image.fromarray(RGB).quantize(), {}, RGB, 0),
        ("cmyk.JPG", Image.fromarray(RGB).convert("CMYK"), {"quality": 100}, RGB, 2),
        ("cmyk.tif", Image.fromarray(RGB).convert("CMYK"), {}, RGB, 0),
        ("写真.webp", RGB, {"lossless": True}, RGB, 0),
        ("a png.jpg", RGB, {"format": "PNG"}, RGB, 0),
        ("turned.jpg", np.rot90(GREY), {"quality": 100, **turned(6)}, GREY[..., None], 1),
        ("turned.tif", np.rot90(RGB), turned(6), RGB, 0),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_images(tmp_path, name, image, options, expected, tolerance):
    path = save(image, tmp_path / name, **options)
    step = TRANSFORMS.build({"type": "mmfractal.LoadImageFromFile"})
    for bgr in (load_image(path), step({"img_path": str(path)})["img"]):
        assert (bgr.dtype, bgr.shape) == (np.uint8, RGB.shape)
        assert np.abs(bgr[..., ::-1].astype(int) - expected).max() <= tolerance
    assert image_size(path) == (32, 48)
    assert find_images(tmp_path) == [path]


@pytest.mark.parametrize(
    "image",
    [
        LABELS,
        LABELS.astype(np.uint16),
        Image.fromarray(LABELS).convert("RGB"),
        Image.fromarray(LABELS).convert("RGBA"),
        Image.fromarray(LABELS).convert("LA"),
        paletted(LABELS, noise(1, 256)),
        paletted(np.minimum(LABELS, 4), [[level] * 3 for level in (0, 1, 2, 3, 255)]),
    ],
    ids=["grey", "16 bits", "RGB", "RGBA", "grey alpha", "palette", "optimised grey palette"],
)
def test_class_maps(tmp_path, image):
    np.testing.assert_array_equal(read_stored_mask(save(image, tmp_path / "a.PNG")).numbers, LABELS)


def test_reduce_zero_label_ignores_zero_and_shifts_the_rest(tmp_path):
    sample = {"seg_map_path": save(LABELS, tmp_path / "a.png"), "reduce_zero_label": True}
    assert load_labels(sample).tolist() == [[255, 0, 1], [2, 255, 0]]


def test_a_jpeg_mask_is_refused(tmp_path):
    with pytest.raises(UserError, match="is a JPEG"):
        read_stored_mask(save(LABELS, tmp_path / "a.jpg"))


def samples(dataset, key):
    return [dataset.get_data_info(index)[key] for index in range(len(dataset))]


def folder(root, **options):
    return DATASETS.build({"type": "mmfractal.ImageFolder", "data_root": str(root), **options})


def test_stray_files_and_folders_are_no_classes_and_no_images(tmp_path):
    write_class_folders(tmp_path, train=1)
    for name in (".DS_Store", "ant/._0.png", "bee/Thumbs.db", ".ipynb_checkpoints/0.png"):
        (tmp_path / "train" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "train" / name).write_text("stray")
    dataset = folder(tmp_path)
    assert dataset.CLASSES == ("ant", "bee", "cow")
    assert samples(dataset, "gt_label") == [0, 1, 2]


def test_a_split_without_some_class_keeps_the_labels_of_the_rest(tmp_path):
    known = folder(write_class_folders(tmp_path / "all")).metainfo
    root = write_class_folders(tmp_path / "some", classes=("bee", "cow"), val=1)
    assert samples(folder(root, split="val", metainfo=known), "gt_label") == [1, 2]


def test_a_list_may_have_a_bom_crlf_blank_lines_and_spaces(tmp_path):
    save(RGB, tmp_path / "val/a b.png")
    (tmp_path / "list.txt").write_bytes("\ufeffa b.png 2\r\n\r\na b.png\t0 \r\n".encode())
    dataset = folder(tmp_path, split="val", ann_file="list.txt")
    assert samples(dataset, "gt_label") == [2, 0]
    assert samples(dataset, "img_path") == 2 * [str(tmp_path / "val/a b.png")]


def test_the_imagenet_subset_has_imagenets_labels(shared):
    dataset = folder(shared / "data/imagenet", split="val")
    assert samples(dataset, "gt_label")[:2] == [0, 7]
    assert (len(dataset.CLASSES), dataset.CLASSES[0]) == (1000, "tench, Tinca tinca")


def test_mask_values_name_the_classes_and_files_match_by_stem(tmp_path):
    save(RGB, tmp_path / "images/a.JPG")
    save(np.array([[0, 255]], np.uint8), tmp_path / "masks/a.tif")
    options = {
        "type": "mmfractal.SegmentationFolder",
        "data_root": str(tmp_path),
        "data_prefix": {"img_path": "images", "seg_map_path": "masks"},
        "metainfo": {"classes": ["land", "water"]},
        "mask_values": (0, 255),
        "pipeline": [{"type": "mmfractal.LoadClassMap"}],
    }
    assert DATASETS.build(options)[0]["gt_seg_map"].tolist() == [[0, 1]]


def test_soft_edges_are_cut_in_the_loading_step_too(tmp_path):
    mask = np.zeros(GREY.shape, np.uint8)
    for inset, grey in enumerate((20, 90, 180, 255)):
        mask[4 + inset : 28 - inset, 4 + inset : 28 - inset] = grey
    save(RGB, tmp_path / "images/a.png")
    save(mask, tmp_path / "masks/a.png")
    options = {"type": "mmfractal.SegmentationExport", "data_root": str(tmp_path)}
    options |= {"metainfo": {"classes": ["land", "water"]}, "mask_values": (0, 255)}
    dataset = DATASETS.build(options | {"pipeline": [{"type": "mmfractal.LoadClassMap"}]})
    np.testing.assert_array_equal(dataset[0]["gt_seg_map"], mask > 127)


def test_a_tiffs_alpha_is_dropped_and_floats_are_named(tmp_path):
    path = save(np.dstack([RGB, np.full_like(GREY, 100)]), tmp_path / "a.tif")
    loaded = TRANSFORMS.build({"type": "mmfractal.LoadImageFromFile"})({"img_path": str(path)})
    np.testing.assert_array_equal(loaded["img"][..., ::-1], RGB)
    with pytest.raises(UserError, match="holds float32"):
        load_image(save(GREY.astype(np.float32), tmp_path / "b.tif"))


def test_a_subsets_own_labels_become_the_models(tmp_path):
    def labels(lines, synsets=None):
        (tmp_path / "meta/val.txt").write_text(lines)
        if synsets:
            (tmp_path / "meta/synsets.txt").write_text(synsets)
        folders = ("ant", "red fox", "red panda")
        options = {"split": "val", "metainfo": {"classes": folders, "folders": folders}}
        dataset = DATASETS.build(
            {"type": "mmfractal.ImageFolder", "data_root": str(tmp_path), **options}
        )
        return dataset.get_gt_labels().tolist()

    for name in ("meta", "val"):
        (tmp_path / name).mkdir()
    assert labels("red panda/a.png 0\nred fox/b.png 1") == [2, 1]
    assert labels("a.png 0\nb.png 2") == [0, 2]
    with pytest.raises(UserError, match="another label"):
        labels("red panda/a.png 1")
    assert labels("a.png 0\nb.png 1", "red fox\r\nred panda\r\n") == [1, 2]
    with pytest.raises(UserError, match="does not: yak"):
        labels("a.png 0\nb.png 1", "ant\nyak")


def test_a_png_with_much_metadata_is_read(tmp_path):
    (notes := PngInfo()).add_itxt("XML:com.adobe.xmp", "x" * 2**21, zip=True)
    grey = noise(4, 4)[..., 0]
    path = save(grey, tmp_path / "a.png", pnginfo=notes)
    assert (load_image(path)[..., 0] == grey).all() and (
        read_stored_mask(path).numbers == grey
    ).all()
