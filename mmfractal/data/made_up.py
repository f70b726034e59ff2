"""The tutorials' data, drawn from a fixed seed: shapes, a harbour and a growing town."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from mmfractal.errors import UserError
from mmfractal.io.failures import import_rasterio

Colour = tuple[int, ...]
_CORNERS = {"square": (1,) * 4, "star": (1, 0.45) * 5, "triangle": (1,) * 3}
_HULL = np.array([[-1, -0.3], [0.5, -0.35], [1, 0], [0.5, 0.35], [-1, 0.3]])
_LEAF = np.array([[-1, 0], [-0.5, 0.5], [0.3, 0.55], [1, 0], [0.3, -0.55], [-0.5, -0.5]])
_ROOF = np.array([[-1, -0.7], [1, -0.7], [1, 0.7], [-1, 0.7]])
_ROOF_COLOURS = ((190, 90, 70), (205, 205, 210), (90, 95, 105))
_CRS, _WEST, _NORTH, _METRES = "EPSG:32633", 500_000, 5_200_000, 0.5
_TOWN_SIDE, _PLOT = 576, 48


def _ground(random: Generator, size: tuple[int, int], colour: Colour) -> Image.Image:
    """Mottled, at that (width, height)."""
    patches = np.clip(colour + random.normal(0, 12, (8, 8, 1)), 0, 255).astype(np.uint8)
    return Image.fromarray(patches).resize(size, Image.Resampling.BICUBIC)


def _photographed(random: Generator, image: Image.Image, light: float = 1) -> Image.Image:
    pixels = light * np.asarray(image) + random.normal(0, 5, (image.height, image.width, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _placed(random: Generator, outline: np.ndarray, size: float, centre: np.ndarray) -> np.ndarray:
    """The (corners, 2) outline, turned at random."""
    turned = (outline @ [1, 1j]) * size * np.exp(2j * np.pi * random.random())
    return np.stack([turned.real, turned.imag], axis=1) + centre


def _fill(image: Image.Image, outline: np.ndarray, colour: Colour) -> None:
    ImageDraw.Draw(image).polygon(outline.ravel().tolist(), colour)


def _plots(random: Generator, size: tuple[int, int], side: int) -> Iterator[np.ndarray]:
    """The centres of a grid's squares, a little displaced, in random order."""
    cells = np.mgrid[: size[0] // side, : size[1] // side].reshape(2, -1).T
    return iter(side * (random.permutation(cells) + random.uniform(0.42, 0.58, cells.shape)))


def _save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=92)


def _shapes(random: Generator, out: Path) -> None:
    for name, radii in _CORNERS.items():
        angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
        outline = np.multiply(radii, [np.cos(angles), np.sin(angles)]).T
        paths = [out / "photos" / name / f"{index:02}.jpg" for index in range(40)]
        for index, path in enumerate([out / "new" / f"{name}.jpg", *paths]):
            image = _ground(random, (256, 256), tuple(random.integers(20, 110, 3)))
            corners = _placed(random, outline, random.uniform(50, 90), random.uniform(100, 156, 2))
            _fill(image, corners, tuple(random.integers(130, 256, 3)))
            if index % 3 == 2:  # behind leaves, so that a model has mistakes to show
                for place in random.normal(corners.mean(0), 35, (5, 2)):
                    leaf = _placed(random, _LEAF, random.uniform(50, 80), place)
                    _fill(image, leaf, (40, int(random.integers(90, 150)), 50))
            _save(_photographed(random, image), path)


def _harbour(random: Generator, out: Path) -> None:
    """In YOLO's format."""
    size, labels = (384, 288), out / "export" / "labels"
    labels.mkdir(parents=True)
    (out / "export" / "data.yaml").write_text("train: images\nnames: [boat, buoy]\n")
    for index in range(32):
        image, lines = _ground(random, size, (30, 80, 120)), []
        plots = _plots(random, size, 96)
        for label in (0, 1, *random.integers(2, size=3)):
            centre, scale = next(plots), random.uniform(0.75, 1)
            if label == 0:
                outline = _placed(random, _HULL, 38 * scale, centre)
                _fill(image, outline, (235, 235, 225))
                _fill(image, centre + 0.45 * (outline - centre), (150, 110, 70))
            else:
                outline = centre + 17 * scale * np.array([[-1, -1], [1, 1]])
                ImageDraw.Draw(image).ellipse(outline.ravel().tolist(), (240, 110, 30))
            low, high = outline.min(0) / size, outline.max(0) / size
            box = " ".join(f"{value:.4f}" for value in (*(low + high) / 2, *(high - low)))
            lines.append(f"{label} {box}\n")
        folder = out / "export" / "images" if index < 30 else out / "new"
        _save(_photographed(random, image), folder / f"{index:02}.jpg")
        if index < 30:
            (labels / f"{index:02}.txt").write_text("".join(lines))


def _town(random: Generator, folder: Path, west: float) -> list[np.ndarray]:
    """Writes both dates. Returns the outlines of the new houses, in the scenes' CRS."""
    rasterio, size = import_rasterio("Writing made-up scenes"), (_TOWN_SIDE, _TOWN_SIDE)
    dates, built = [_ground(random, size, (95, 120, 70)) for _ in range(2)], []
    for centre in _plots(random, size, _PLOT):
        if (kind := random.choice(["field", "old", "new"], p=[0.45, 0.35, 0.2])) == "field":
            continue
        outline = _placed(random, _ROOF, random.uniform(10, 15), centre)
        colour = _ROOF_COLOURS[random.integers(len(_ROOF_COLOURS))]
        for image in dates[int(kind == "new") :]:
            _fill(image, outline + 2, (40, 50, 35))  # its shadow
            _fill(image, outline, colour)
        if kind == "new":
            built.append((outline + 0.5) * (_METRES, -_METRES) + (west, _NORTH))
    folder.mkdir(parents=True)
    place = {"crs": _CRS, "transform": rasterio.Affine(_METRES, 0, west, 0, -_METRES, _NORTH)}
    for year, image, light in zip((2019, 2024), dates, (0.9, 1.05), strict=True):
        bands = np.asarray(_photographed(random, image, light)).transpose(2, 0, 1)
        with rasterio.open(
            folder / f"{year}.tif", "w", "GTiff", *size, 3, dtype="uint8", **place
        ) as file:
            file.write(bands)
    return built


def _towns(random: Generator, out: Path) -> None:
    rings = [
        [*outline.tolist(), outline[0].tolist()] for outline in _town(random, out / "site", _WEST)
    ]
    features = [
        {
            "type": "Feature",
            "properties": {},
            "geometry": {"type": "Polygon", "coordinates": [ring]},
        }
        for ring in rings
    ]
    crs = {"type": "name", "properties": {"name": _CRS}}
    layer = {"type": "FeatureCollection", "crs": crs, "features": features}
    (out / "site" / "changes.geojson").write_text(json.dumps(layer))
    _town(random, out / "new", _WEST + 1000)


_WRITERS: dict[str, Callable[[Generator, Path], None]] = {
    "shapes": _shapes,
    "harbour": _harbour,
    "town": _towns,
}


def make_data(name: str, out: Path) -> None:
    """Write labelled data into the new folder ``out``, and unlabelled images into its ``new``."""
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise UserError(f"{out} already exists. Choose a new folder with --out.")
    _WRITERS[name](np.random.default_rng(0), out)
