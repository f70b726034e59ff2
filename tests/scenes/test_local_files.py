"""The only address in these files is that of a mock on this machine, which counts its callers."""

import os
import socketserver
import threading

import pytest
import rasterio
from numpy.testing import assert_array_equal

from mmfractal.errors import UserError
from mmfractal.io import local_files
from mmfractal.io.scenes import open_scene
from tests.change.geotiff import save_geotiff

from .files import ground, save_vrt


@pytest.fixture
def mock(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GDAL_HTTP_TIMEOUT", "2")
    calls = []
    with socketserver.TCPServer(("127.0.0.1", 0), lambda *call: calls.append(call)) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        server.calls, server.url = calls, f"http://127.0.0.1:{server.server_address[1]}/a.tif"
        yield server
        server.shutdown()
        thread.join()


def read(path):
    with open_scene(path) as scene:
        scene.overview(10)
        return scene.read()


def test_the_mock_sees_what_plain_gdal_does(tmp_path, mock):
    path = save_vrt(tmp_path / "a.vrt", [f"/vsicurl/{mock.url}"])
    with pytest.raises(rasterio.RasterioIOError), rasterio.open(path) as file:
        file.read()
    assert mock.calls


@pytest.mark.parametrize("prefix", ["", "/vsicurl/", "/vsizip//vsicurl/", "vrt://", "WMS:"])
@pytest.mark.parametrize("way", ["direct", "nested", "other suffix", "lower case", "overviews"])
def test_a_link_to_a_server_is_refused(tmp_path, mock, prefix, way):
    path = save_vrt(tmp_path / "a.vrt", [prefix + mock.url])
    if way == "nested":
        path = save_vrt(tmp_path / "outer.vrt", [path.rename(tmp_path / "inner.tif").name])
    elif way == "other suffix":
        path = path.rename(tmp_path / "a.xml")
    elif way == "lower case":
        path.write_text(path.read_text().replace("SourceFilename", "sourcefilename"))
    elif way == "overviews":
        path.rename(tmp_path / "a.tif.ovr")
        path = save_geotiff(ground(bands=1), tmp_path / "a.tif")
    with pytest.raises(UserError, match=rf"{path.name} refers to .*127\.0\.0\.1.*only local"):
        read(path)
    assert not mock.calls


def test_a_description_of_a_service_is_not_opened(tmp_path, mock):
    service = f"<GDAL_WMTS><GetCapabilitiesUrl>{mock.url}</GetCapabilitiesUrl></GDAL_WMTS>"
    (tmp_path / "map.xml").write_text(service)
    for path in (tmp_path / "map.xml", save_vrt(tmp_path / "a.vrt", ["map.xml"])):
        with pytest.raises(UserError, match=path.name):
            read(path)
    assert not mock.calls


@pytest.mark.parametrize("prefix", ["", "/vsicurl/", "/vsicurl_streaming/"])
def test_a_link_that_escaped_the_check_still_reaches_nothing(tmp_path, mock, monkeypatch, prefix):
    monkeypatch.setattr(local_files, "_links", lambda vrt: ())
    with pytest.raises(UserError):
        read(save_vrt(tmp_path / "a.vrt", [prefix + mock.url]))
    assert not mock.calls


def test_local_links_are_followed_and_a_missing_one_is_named(tmp_path):
    band = save_geotiff(ground(bands=1), tmp_path / "bands/b.tif")
    save_vrt(tmp_path / "bands/inner.vrt", ["../bands/b.tif"])
    path = save_vrt(tmp_path / "a.vrt", ["bands/inner.vrt", band])
    assert_array_equal(read(path), ground(bands=1).repeat(2, 2))
    band.unlink()
    with pytest.raises(UserError, match=r"a\.vrt refers to \.\./bands/b\.tif, which is missing"):
        read(path)


def test_a_vrt_of_itself_ends(tmp_path):
    with pytest.raises(UserError, match=r"a\.vrt"):
        read(save_vrt(tmp_path / "a.vrt", ["a.vrt"]))
