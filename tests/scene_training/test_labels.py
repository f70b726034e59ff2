"""Polygons and rasters of labels, against the masks that they were made from."""

import json
import socket
import sqlite3
from contextlib import closing, suppress

import numpy as np
import pytest
import rasterio
import shapely
from rasterio.warp import Resampling, calculate_default_transform, reproject, transform_geom

from mmfractal.errors import UserError
from mmfractal.io import label_maps
from tests.change.geotiff import UTM, from_origin, save_geotiff
from tests.scenes.files import save_bands
from tests.synthetic import save

from .sites import (
    LON_LAT,
    blobs,
    box,
    build,
    labels_of,
    noise,
    outlines,
    save_geojson,
    save_polygons,
    write_pair,
)

pytestmark = pytest.mark.filterwarnings("ignore:'crs' was not provided")
MASK = blobs()


@pytest.fixture
def root(tmp_path):
    return write_pair(tmp_path, MASK)


@pytest.fixture
def land(tmp_path):
    save_geotiff(noise(96, 128, 5), tmp_path / "images/site.tif")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "crs"),
    [
        ("site.geojson", LON_LAT),
        ("other name.GeoJSON", "EPSG:3857"),
        ("site.json", LON_LAT),
        ("site.gpkg", "EPSG:32615"),
        ("site.shp", LON_LAT),
    ],
)
def test_polygons_in_any_format_and_crs_give_their_mask(root, name, crs):
    first, *others = outlines(MASK)
    far = box(0, 10, 10**6, 10**6 + 10)
    save_polygons(root / "masks" / name, [first, None, shapely.MultiPolygon(others), far], crs)
    assert np.array_equal(labels_of(build(root, window=64)), MASK)


def test_a_geojson_with_a_bom_heights_and_a_stated_crs(root):
    geometries = [shapely.force_3d(each, 12).__geo_interface__ for each in outlines(MASK)]
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32614"}}
    path = save_geojson(root / "masks/site.geojson", *geometries, crs=crs)
    path.write_text(path.read_text().replace(", ", ",\r\n"), "utf-8-sig")
    assert np.array_equal(labels_of(build(root)), MASK)


def test_polygons_on_a_grid_that_runs_past_the_antimeridian(tmp_path):
    place = {"crs": LON_LAT, "transform": from_origin(179, 10, 1 / 32, 1 / 32)}
    for date in ("before", "after"):
        save_geotiff(noise(64, 64), tmp_path / f"{date}.tif", **place)
    halves = shapely.box(179.5, 9, 180, 10), shapely.box(-180, 9, -179.75, 10)
    save_geojson(tmp_path / "drawn.geojson", *(half.__geo_interface__ for half in halves))
    expected = np.zeros((64, 64))
    expected[:32, 16:40] = 1
    assert np.array_equal(labels_of(build(tmp_path)), expected)


def test_nothing_outside_the_area_of_interest_or_without_data_is_labelled(root):
    save_polygons(root / "masks/site.geojson", outlines(MASK))
    save_polygons(root / "aoi.gpkg", [box(10, 100, 30, 170)], "EPSG:3857")
    after = noise(*MASK.shape)
    after[:, :40] = 0
    save_geotiff(after, root / "after/site.tif", nodata=0)
    expected = np.full_like(MASK, 255)
    expected[10:100, 40:170] = MASK[10:100, 40:170]
    assert np.array_equal(labels_of(build(root, window=64)), expected)


def test_no_area_of_interest_is_passed_over(root):
    save_polygons(write_pair(root, MASK, "second") / "masks/all.gpkg", outlines(MASK))
    save_geotiff(MASK, root / "aoi.tif")
    for path in (root / "aoi.gpkg", root / "aoi/district.gpkg"):
        save_polygons(path, [box(0, 10, 0, 20)])
        assert [sum(g.counts.values()).sum() for g in build(root).parts] == [200, 200]
        path.unlink()
    for name in ("site", "secnod"):
        save_polygons(root / f"aoi/{name}.gpkg", [box(0, 10, 0, 20)])
    with pytest.raises(UserError, match="aoi has no area of interest for second"):
        build(root)


@pytest.mark.parametrize(
    "names", [("town_before", "town_after"), ("Pre-fire", "Post-fire"), ("old", "new"), ("1", "2")]
)
def test_two_dates_are_ordered_by_their_words(tmp_path, names):
    for value, name in enumerate(names, 1):
        save_geotiff(np.full((32, 32), value, np.uint16), tmp_path / f"{name}.tif")
    save_polygons(tmp_path / "changes.gpkg", [box(0, 9, 0, 9)])
    assert build(tmp_path)[0]["img"][0, 0].tolist() == [1, 2]


def test_runs_and_predictions_among_the_scenes_are_no_scenes(tmp_path):
    for name in ("scene", "results/class_maps/scene", "work_dirs/segment/shown"):
        save_geotiff(MASK, tmp_path / f"{name}.tif")
    (tmp_path / "results/predictions.json").write_text("[]")
    save_polygons(tmp_path / "water.gpkg", outlines(MASK))
    [ground] = build(tmp_path, "LandCoverScenes", attribute=False).parts
    assert ground.stats.scene.files.images == (tmp_path / "scene.tif",)


def test_scenes_with_other_bands_are_refused(tmp_path):
    for name, bands in (("a", ("B02", "B03", "B04")), ("b", ("B2", "B3", "B8"))):
        save_bands(noise(32, 32, 3), tmp_path / "images" / name, bands)
    save_polygons(tmp_path / "labels/all.gpkg", [box(0, 9, 0, 9)], **{"class": ["water"]})
    with pytest.raises(UserError, match=r"images/b has the bands B2.*B8.*images/a has B02.*B04"):
        build(tmp_path, "LandCoverScenes")
    assert len(build(tmp_path, "LandCoverScenes", bands=["B3", "B2"]).parts) == 2


def test_a_misspelt_class_shifts_no_other(land):
    polygons = [box(0, 9, left, left + 9) for left in (0, 9, 18)]
    save_polygons(land / "labels/site.gpkg", polygons, **{"class": ["crop", "forest", "water"]})
    with pytest.raises(UserError, match=r"water, forest, crops.*site\.gpkg.*crop, forest, water"):
        build(land, "LandCoverScenes", metainfo={"classes": ["water", "forest", "crops"]})


def test_one_file_serves_several_scenes(root):
    for date in ("before", "after"):
        for name, west in (("east", 620_100), ("far", 700_000)):
            place = from_origin(west, 3_350_000, 0.5, 0.5)
            save_geotiff(noise(64, 64), root / f"{date}/{name}.tif", transform=place)
    save_polygons(root / "masks/all.gpkg", [box(0, 10, 190, 205)])
    changed = {g.stats.scene.files.name: g.counts[1].sum() for g in build(root).parts}
    assert changed == {"site": 100, "east": 50}


def test_classes_come_from_an_attribute_with_the_smaller_on_top(land):
    polygons = [box(10, 20, 10, 20), box(0, 64, 0, 64), box(70, 80, 0, 9), box(0, 5, 0, 5)]
    save_polygons(land / "labels/site.shp", polygons, CLASS=["étang", "forest ", "étang", "ignore"])
    expected = np.full((96, 128), 255)
    expected[:64, :64], expected[10:20, 10:20], expected[70:80, :9], expected[:5, :5] = 0, 1, 1, 255
    dataset = build(land, "LandCoverScenes")
    assert dataset.metainfo["classes"] == ["forest", "étang"]
    assert np.array_equal(labels_of(dataset), expected)

    dataset = build(land, "LandCoverScenes", background="other")
    assert dataset.metainfo["classes"] == ["other", "forest", "étang"]
    expected = (expected + 1) % 256
    expected[:5, :5] = 255
    assert np.array_equal(labels_of(dataset), expected)


def test_numbers_are_sorted_as_numbers_and_one_class_gets_a_background(land):
    path, polygons = land / "labels/site.gpkg", [box(0, 8, 0, 8), box(8, 12, 0, 8)]
    save_polygons(path, polygons, code=[10.0, 9.0], **{"class": ["water", "water"]})
    assert build(land, "LandCoverScenes", attribute="code").metainfo["classes"] == ["9", "10"]
    for attribute, name in (("class", "water"), (False, "foreground")):
        dataset = build(land, "LandCoverScenes", attribute=attribute)
        assert dataset.metainfo["classes"] == ["background", name]
        assert np.bincount(labels_of(dataset).ravel()).tolist() == [96 * 128 - 96, 96]


def test_layers_of_a_geopackage(root):
    path = save_polygons(root / "masks/site.gpkg", outlines(MASK), layer="changes")
    save_polygons(path, [box(0, 9, 0, 9)], layer="drafts")
    with pytest.raises(
        UserError, match=r"site\.gpkg has the layers changes, drafts.*scenes\.layer"
    ):
        build(root)
    assert np.array_equal(labels_of(build(root, layer="changes")), MASK)


@pytest.mark.parametrize("by_window", [False, True])
def test_a_mask_on_another_grid(root, monkeypatch, by_window):
    if by_window:
        monkeypatch.setattr(label_maps, "LARGEST_WHOLE_MASK", 0)
    bounds = box(0, 120, 0, 200).bounds
    place, width, height = calculate_default_transform(UTM["crs"], LON_LAT, 800, 480, *bounds)
    moved = np.zeros((height, width), np.uint8)
    source = {"src_crs": UTM["crs"], "src_transform": UTM["transform"]}
    reproject(
        MASK * 255,
        moved,
        **source,
        dst_crs=LON_LAT,
        dst_transform=place,
        resampling=Resampling.nearest,
    )
    save_geotiff(moved, root / "masks/site.tif", crs=LON_LAT, transform=place, nodata=0)
    labels = labels_of(build(root, window=64))
    assert np.array_equal(labels[:120], MASK[:120])
    assert (labels[126:] == 255).all()


def test_a_large_mask_of_several_classes_is_refused(root, monkeypatch):
    monkeypatch.setattr(label_maps, "LARGEST_WHOLE_MASK", 0)
    save_geotiff(MASK + 1, root / "masks/site.tif")
    with pytest.raises(UserError, match=r"masks/site\.tif holds 1, 2\. Save it with 0"):
        build(root)


@pytest.mark.parametrize("form", ["numbers", "palette", "colours", "picture"])
def test_a_coarser_raster_of_classes(land, form):
    coarse = np.random.default_rng(0).integers(0, 3, (24, 32))
    fine, place = coarse.repeat(4, 0).repeat(4, 1), from_origin(620_000, 3_350_000, 2, 2)
    colours, path = (
        np.array([[0, 0, 200], [0, 90, 0], [250, 0, 0]], np.uint8),
        land / "masks/site.tif",
    )
    if form == "numbers":
        save_geotiff(np.array([7, 300, -9], np.int16)[coarse], path, transform=place, nodata=-9)
        classes, fine = ["7", "300"], np.where(fine == 2, 255, fine)
    elif form == "palette":
        save_geotiff(coarse.astype(np.uint8), path, transform=place)
        with rasterio.open(path, "r+") as file:
            file.write_colormap(1, dict(enumerate(map(tuple, colours))))
        classes = ["0", "1", "2"]
    elif form == "colours":
        save_geotiff(colours[coarse], path, transform=place)
        classes = ["rgb(0,0,200)", "rgb(0,90,0)", "rgb(250,0,0)"]
    else:
        save(np.array([0, 1, 255], np.uint8)[fine], path.with_suffix(".png"))
        (land / "_classes.csv").write_text("Pixel Value, Class\n0, sea\n1, land\n")
        classes, fine = ["sea", "land"], np.where(fine == 2, 255, fine)
    dataset = build(land, "LandCoverScenes", window=64)
    assert dataset.metainfo["classes"] == classes
    assert (dataset.metainfo["palette"] == colours.tolist()) == (form == "palette")
    assert np.array_equal(labels_of(dataset), fine)


def _bow_tie(path):
    corners = np.array(box(0, 9, 0, 9).exterior.coords)[[0, 2, 1, 3]]
    save_polygons(path, [box(20, 30, 0, 9), shapely.Polygon(corners)])


def _open_ring(path):
    ring = transform_geom(UTM["crs"], LON_LAT, box(0, 9, 0, 9))["coordinates"][0]
    save_geojson(path, {"type": "Polygon", "coordinates": [ring[:2]]})


MISS = r"No polygon of .*site\.gpkg touches .*after/site\.tif.*EPSG:4326.*EPSG:32614"
NO_CRS = r"after/site\.tif has a CRS, but .*masks/site\.\w+ has none"


@pytest.mark.parametrize(
    ("suffix", "write", "cause"),
    [
        ("gpkg", lambda path: save_polygons(path, [box(0, 9, 900, 909)]), MISS),
        ("geojson", _bow_tie, r"Feature 1 of .*site\.geojson is an invalid.*Self-intersection"),
        ("geojson", _open_ring, r"Feature 0 of .*site\.geojson is an invalid"),
        ("geojson", lambda path: save_polygons(path, [box(0, 9, 0, 9).centroid]), "is a Point"),
        ("shp", lambda path: save_polygons(path, outlines(MASK), None), NO_CRS),
        ("gpkg", lambda path: save_polygons(path, outlines(MASK), None), NO_CRS),
        ("geojson", lambda path: save_geojson(path, box(0, 9, 0, 9).__geo_interface__), NO_CRS),
        ("geojson", lambda path: save_geojson(path).write_text("{"), r"Cannot read.*site\.geojson"),
        ("tif", lambda path: save_geotiff(MASK, path, crs=None), r"masks/site\.tif.*only one has"),
        ("tif", lambda path: save_geotiff(MASK, path, crs="EPSG:32615"), "do not overlap"),
    ],
)
def test_bad_labels_are_named(root, suffix, write, cause):
    write(root / f"masks/site.{suffix}")
    with pytest.raises(UserError, match=cause):
        build(root)


def test_a_scene_without_a_crs_and_a_missing_class(land):
    path, polygons = land / "labels/site.geojson", [box(0, 9, 0, 9), box(9, 20, 0, 9)]
    save_polygons(path, polygons, landuse=["a", None], id=[1, 2])
    with pytest.raises(UserError, match=r"site\.geojson has no attribute 'class'.*landuse, id"):
        build(land, "LandCoverScenes")
    with pytest.raises(UserError, match=r"site\.geojson.*'landuse' is empty for the features 2"):
        build(land, "LandCoverScenes", attribute="landuse")
    save_geotiff(noise(96, 128), land / "images/site.tif", crs=None)
    with pytest.raises(
        UserError, match=r"site\.geojson has a CRS, but .*images/site\.tif has none"
    ):
        build(land, "LandCoverScenes", attribute="id")


def test_no_vector_file_leads_to_a_server(root, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")  # the checks of the files must hold on their own
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a.geojson"
        monkeypatch.setenv("GDAL_HTTP_TIMEOUT", "1")
        link = {"TYPE": "Link", "properties": {"href": address}}
        square = transform_geom(UTM["crs"], LON_LAT, box(0, 9, 0, 9))
        layer = f"<OGRVRTLayer name='a'><SrcDataSource>{address}</SrcDataSource></OGRVRTLayer>"
        virtual = f"<OGRVRTDataSource>{layer}</OGRVRTDataSource>"
        pipeline = {
            "type": "gdal_streamed_alg",
            "command_line": f"gdal vector pipeline read {address}",
        }
        contents = [
            *((suffix, virtual) for suffix in ("geojson", "gpkg", "shp")),
            ("geojson", json.dumps(pipeline)),
            ("geojson", json.dumps({"type": "FeatureCollection", "features": [], "CRS": link})),
            ("geojson", json.dumps({"type": "Feature", "geometry": {**square, "crs": link}})),
        ]
        (root / "masks").mkdir()
        for number, (suffix, content) in enumerate(contents):
            (path := root / f"masks/{number}.{suffix}").write_text(content)
            with pytest.raises(UserError, match=path.name):
                build(root)
            path.unlink()
        named = {"type": "name", "properties": {"name": address}}
        path = save_geojson(root / "masks/site.geojson", square, crs=named)
        with suppress(UserError):  # GDAL ignores a name that it does not know
            build(root)
        path.unlink()
        with closing(sqlite3.connect(root / "masks/site.gpkg")) as database:
            table = f"CREATE VIRTUAL TABLE a USING VirtualOGR('{address}')"
            database.execute("PRAGMA writable_schema=ON")
            database.execute("INSERT INTO sqlite_master VALUES ('table', 'a', 'a', 0, ?)", [table])
            database.commit()
        with pytest.raises(UserError, match=r"site\.gpkg"):
            build(root)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
