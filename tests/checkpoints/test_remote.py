"""Weights by name. Every address here, the catalogue's included, is a local server's."""

import hashlib
import io
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest
import timm
import torch

import mmfractal.timm_models  # noqa: F401
from mmfractal.apis import load_model
from mmfractal.checkpoints import read_checkpoint
from mmfractal.checkpoints.catalogue import CATALOGUE
from mmfractal.checkpoints.format import default_output, existing_checkpoint
from mmfractal.checkpoints.pretrained import load_pretrained
from mmfractal.errors import UserError
from mmfractal.nn import FractalMamba
from tests.gpu.ports import free_port

from ..change.geotiff import save_geotiff
from ..change.synthetic import make_pair
from ..commands import open_checkpoint, refusal, run
from ..synthetic import noise, save
from .authors_files import changemamba_weights, dense_weights
from .test_format import Payload
from .test_vmamba import vmamba_weights

PUBLISHED = {name: entry for name, entry in CATALOGUE.items() if not entry.fitted}
DEPTHS = (1, 1, 1, 1)
SMALL = {"embed_dims": 8, "depths": DEPTHS, "ssm_ratio": 1.0}
STEM = "backbone.stem.0.conv.weight"


def as_bytes(content):
    torch.save(content, stream := io.BytesIO())
    return stream.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if not self.headers["User-Agent"].startswith("mmfractal/"):  # Zenodo refuses generic ones
            return self.send_error(403)
        if (body := self.server.files.get(self.path)) is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body[: self.server.cut])

    def log_message(self, *_):
        pass


class Host(ThreadingHTTPServer):
    def __init__(self, cache):
        super().__init__(("127.0.0.1", 0), Handler)
        self.cache, self.files, self.requests, self.cut = cache, {}, [], None
        self.address = f"http://127.0.0.1:{self.server_port}"

    def serve(self, path, body):
        self.files[path] = body
        return self.address + path

    def publish(self, name, content, algorithm="sha256", **arch):
        """Makes the catalogue's entry describe ``content``, and serves it."""
        body, entry = as_bytes(content), CATALOGUE[name]
        digest = algorithm and f"{algorithm}:{hashlib.new(algorithm, body).hexdigest()}"
        CATALOGUE[name] = replace(entry, arch=SMALL | arch, digest=digest)
        self.serve(path := entry.url.removeprefix(self.address), body)
        return path

    def cached(self):
        return sorted(path.name for path in self.cache.glob("*") if path.suffix != ".lock")


@pytest.fixture(autouse=True)
def host(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Host(tmp_path / "torch/hub/checkpoints") as server:
        for name, entry in PUBLISHED.items():
            local = re.sub(r"^https://[^/]+", server.address, entry.url)
            monkeypatch.setitem(CATALOGUE, name, replace(entry, url=local))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def tiny():
    return {"model": vmamba_weights(depths=DEPTHS, classes=3)}


def test_the_catalogue_has_every_file_of_the_reference(shared):
    page = (shared / "reference/released_weights.md").read_text(encoding="utf-8")
    files = set(re.findall(r"`([^`]+\.pth)`", page))
    assert len(files) == len(PUBLISHED)
    for entry in PUBLISHED.values():
        [file] = [file for file in files if unquote(entry.url).endswith(unquote(file))]
        [row] = [line for line in page.splitlines() if file in line]
        assert entry.url.startswith(tuple(re.findall(r"Base address: `(.+?)`", page)))
        scores = [number.replace(".", "") for number in re.findall(r"\d+\.\d+", entry.score)]
        assert scores
        assert all(score in row.replace(".", "") for score in scores)
        digests = [entry.digest.partition(":")[2]] if entry.digest else []
        assert digests == re.findall(r"`([0-9a-f]{32,})`", row)


def test_the_catalogues_backbones_have_the_published_sizes():
    def backbone(name, **options):
        with torch.device("meta"):
            return FractalMamba(**PUBLISHED[name].backbone, **options)

    for size, expected in {"tiny": 30.25, "tiny-r2": 30.71, "small": 50.15, "base": 88.56}.items():
        model = backbone(f"vmamba-{size}")
        count = sum(map(torch.numel, model.parameters())) + 1000 * (model.out_channels[0] + 1)
        assert round(count / 1e6, 2) == expected
    for name, entry in PUBLISHED.items():
        size = re.search("tiny-r2|tiny|small|base", name)[0]
        if not name.startswith("changemamba-tiny"):
            assert entry.backbone == PUBLISHED[f"vmamba-{size}"].backbone
    with torch.device("meta"):
        arch = PUBLISHED["changemamba-tiny-whu"].arch
        assert len(changemamba_weights(arch["embed_dims"], arch["depths"])) == 514


def test_eight_callers_download_once(host, tiny):
    host.publish("vmamba-tiny", tiny)
    with ThreadPoolExecutor(8) as pool:
        checkpoints = list(pool.map(read_checkpoint, ["vmamba-tiny"] * 8))
    assert len(host.requests) == 1
    assert host.cached() == ["vssm1_tiny_0230s_ckpt_epoch_264.pth"]
    for checkpoint in checkpoints:
        assert checkpoint["state_dict"][STEM].equal(tiny["model"]["patch_embed.0.weight"])


@pytest.mark.parametrize("algorithm", ["md5", None])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("cut", "truncated"),
        ("page", "a web page"),
        ("absent", "404"),
        ("family", "another model than vmamba-tiny"),
        ("size", "another model than vmamba-tiny"),
        ("foreign", "no state_dict"),
    ],
)
def test_a_bad_download_leaves_the_cache_usable(host, tiny, capsys, fault, cause, algorithm):
    path = host.publish("vmamba-tiny", tiny, algorithm)
    good = host.files[path]
    host.cut = len(good) // 2 if fault == "cut" else None
    host.files[path] = {
        "cut": lambda: good,
        "page": lambda: b"\n<!DOCTYPE html><title>Too many requests</title>",
        "absent": lambda: None,
        "family": lambda: as_bytes(changemamba_weights(depths=DEPTHS)),
        "size": lambda: as_bytes(vmamba_weights(depths=(1, 2, 1, 1))),
        "foreign": lambda: as_bytes({"trap": Payload("ran")}),
    }[fault]()
    message = refusal(capsys, "predict", "vmamba-tiny", "photo.png", "--out", "results")
    assert cause in message
    assert CATALOGUE["vmamba-tiny"].url in message
    assert ".partial" not in message
    assert host.cached() == []
    assert not (host.cache.parents[2] / "ran").exists()
    host.files[path], host.cut = good, None
    assert STEM in read_checkpoint("vmamba-tiny")["state_dict"]


@pytest.mark.parametrize("algorithm", ["md5", "sha256"])
def test_a_wrong_hash_is_refused_also_in_a_file_put_there_by_hand(host, tiny, algorithm):
    path = host.publish("vmamba-tiny", tiny, algorithm)
    host.files[path] = as_bytes(vmamba_weights(depths=DEPTHS))
    with pytest.raises(UserError, match=f"has the {algorithm} hash"):
        existing_checkpoint("vmamba-tiny")
    assert host.cached() == []
    (file := host.cache / path.rpartition("/")[2]).write_bytes(host.files[path])
    with pytest.raises(UserError, match=f"has the {algorithm} hash.*Delete it"):
        existing_checkpoint("vmamba-tiny")
    assert STEM in read_checkpoint(file)["state_dict"]


def test_offline_the_message_says_where_to_put_the_file(host, tmp_path, capsys):
    name, weights = "changemamba-tiny-levir-cd-plus", changemamba_weights(depths=DEPTHS)
    host.publish(name, weights, ssm_ratio=2.0)
    closed = CATALOGUE[name].url.replace(host.address, f"http://127.0.0.1:{free_port()}")
    CATALOGUE[name] = replace(CATALOGUE[name], url=closed)
    dates = [save_geotiff(date, tmp_path / f"{i}.tif") for i, date in enumerate(make_pair()[:2])]
    command = ("predict", name, *dates, "--out", "results", "--no-pictures")
    message, file = refusal(capsys, *command), host.cache / "MambaBCD_Tiny_LEVIRCD+_F1_0.8803.pth"
    assert closed in message
    assert f"save it as {file}." in message
    file.write_bytes(as_bytes(weights))
    run(*command)
    [record] = json.loads((tmp_path / "results/predictions.json").read_text())
    assert (tmp_path / "results" / record["mask"]).is_file()


def test_what_a_killed_download_left_is_removed(host, tiny):
    file = host.publish("vmamba-tiny", tiny).rpartition("/")[2]
    host.cache.mkdir(parents=True)
    (host.cache / f".{file}.partial.0a1b.partial").write_bytes(b"PK")
    existing_checkpoint("vmamba-tiny")
    assert host.cached() == [file]


def test_a_local_path_wins_and_an_unknown_name_gets_the_nearest(host, tmp_path):
    torch.save({"mine": torch.ones(1)}, tmp_path / "vmamba-tiny")
    assert list(read_checkpoint("vmamba-tiny")["state_dict"]) == ["mine"]
    (tmp_path / "vmamba-base").mkdir()
    with pytest.raises(UserError, match="A folder of that name hides"):
        existing_checkpoint("vmamba-base")
    nearest = {
        "vmamba_small": "vmamba-small",
        "upernet-vmamba-tiny": "upernet-vmamba-tiny-ade20k",
        "changemamba-tiny-wuh": "changemamba-tiny-whu",
        "mask-rcnn": "mask-rcnn-vmamba-tiny-coco",
    }
    for typed, meant in nearest.items():
        with pytest.raises(UserError, match=f"Did you mean {meant}[,?]"):
            existing_checkpoint(typed)
    with pytest.raises(UserError, match=r"file epoch_3\.pth\. `mmfractal weights`"):
        existing_checkpoint("epoch_3.pth")
    assert host.requests == []


def test_an_address_may_hold_any_family_and_gives_its_backbone(host, tiny, classifier):
    change = changemamba_weights(depths=DEPTHS)
    dense = dense_weights("mmseg", tiny["model"])
    ours = open_checkpoint(classifier.checkpoint)
    files = {
        "ImageClassifier": (ours, ours["state_dict"][STEM], 1),
        "EncoderDecoder": ({"state_dict": dense}, dense["backbone.patch_embed.0.weight"], 1),
        "SiameseSegmentor": (change, change["encoder.patch_embed.0.weight"], 2),
    }
    for kind, (content, stem, ratio) in files.items():
        url = host.serve(f"/{kind}/model.pth?signature={'0' * 300}", as_bytes(content))
        assert type(load_model(url)).__name__ == kind
        backbone = FractalMamba(SMALL | {"ssm_ratio": ratio})
        load_pretrained(backbone, url)
        assert backbone.stem[0].conv.weight.equal(stem)
    assert len(host.requests) == len(host.cached()) == 3


def test_a_hub_name_gives_the_repository_file_and_revision(tiny, tmp_path, monkeypatch):
    def download(repository, file, revision):
        asked.append((repository, file, revision))
        if repository != "me/mine":
            raise OSError("Repository not found.\nRequest 123")
        return str(tmp_path / "blob")

    asked = []
    torch.save(tiny, tmp_path / "blob")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert load_model("hf-hub:me/mine").head.num_classes == 3
    existing_checkpoint("hf-hub:me/mine/runs/a.pth@v2")
    assert asked == [("me/mine", "model.pth", None), ("me/mine", "runs/a.pth", "v2")]
    with pytest.raises(UserError, match=r"me/other\. Repository not found\. Check"):
        existing_checkpoint("hf-hub:me/other")
    with pytest.raises(UserError, match="names no repository"):
        existing_checkpoint("hf-hub:mine")


def test_the_commands_take_a_name(host, tiny, classifier, tmp_path, capsys):
    host.publish("vmamba-tiny", tiny)
    host.publish("upernet-vmamba-tiny-ade20k", dense_weights("mmseg", tiny["model"]))
    strip = save(noise(8, 256), tmp_path / "strip.png")
    run("predict", "upernet-vmamba-tiny-ade20k", strip, "--out", "results", "--no-pictures")
    [record] = json.loads((tmp_path / "results/predictions.json").read_text())
    assert not record["areas"][0]["class"].isdecimal()

    data = ("--data-root", classifier.data, "--workers", 0, "--limit", 2)
    run("sweep", "vmamba-tiny", *data, "--sizes", 32, "--out", "sweep")
    assert "vmamba-tiny" in capsys.readouterr().out
    run("export", "vmamba-tiny", "--out", "slim.pth")
    assert open_checkpoint("slim.pth")["state_dict"][STEM].equal(
        tiny["model"]["patch_embed.0.weight"]
    )
    assert str(default_output("vmamba-tiny", ".onnx")) == "vmamba-tiny.onnx"
    assert default_output(host.serve("/a.pth", as_bytes(tiny)), ".onnx").parent.samefile(tmp_path)

    raster = [f"model.backbone.{k}={v}" for k, v in PUBLISHED["vmamba-tiny"].backbone.items()][1:]
    run("test", classifier.config, "vmamba-tiny", "--work-dir", "test", "--cfg-options", *raster)
    short = ("--max-steps", 1, "--no-validate")
    starts = {
        "--pretrained upernet-vmamba-tiny-ade20k": "state 1 expanded to 6",
        f"--cfg-options load_from=vmamba-tiny {' '.join(raster)}": "Loaded vmamba-tiny",
    }
    for index, (start, line) in enumerate(starts.items()):
        run("train", classifier.config, "--work-dir", f"run{index}", *short, *start.split())
        assert line in capsys.readouterr().out
    assert len(host.requests) == len(host.cached()) == 3


def test_weights_lists_each_name_and_whether_it_is_cached(host, tiny, capsys):
    host.publish("vmamba-tiny", tiny)
    file = existing_checkpoint("vmamba-tiny")
    run("weights")
    rows = {line.split()[0]: line.split() for line in capsys.readouterr().out.splitlines()}
    assert " ".join(rows["vmamba-tiny"][1:]) == "classification top-1 82.6 VMamba MIT yes"
    assert [name for name in PUBLISHED if rows[name][-1] != "no"] == ["vmamba-tiny"]
    run("weights", "classification", "--addresses")
    lines = capsys.readouterr().out.split()
    assert lines[3:6] == ["vmamba-tiny", CATALOGUE["vmamba-tiny"].url, str(file)]
    assert len(lines) == 15
    assert "Did you mean vmamba-tiny" in refusal(capsys, "weights", "vmanba-tiny")


def test_timm_loads_the_catalogues_classifiers(host, tiny):
    names = timm.list_models("vmamba*", pretrained=True)
    assert names == ["vmamba_base", "vmamba_small", "vmamba_tiny", "vmamba_tiny_r2"]
    assert timm.list_models("fractalmamba*", pretrained=True) == ["fractalmamba_tiny"]
    for name in names:
        entry = PUBLISHED[name.replace("_", "-")]
        with torch.device("meta"):
            model = timm.create_model(name)
        assert (model.pretrained_cfg["url"], model.backbone.arch) == (entry.url, entry.arch)

    host.publish("vmamba-tiny", tiny)
    local = {"pretrained_cfg_overlay": {"url": CATALOGUE["vmamba-tiny"].url}, "arch": SMALL}
    model = timm.create_model("vmamba_tiny", pretrained=True, num_classes=3, **local)
    images = torch.randn(1, 3, 32, 48)
    torch.testing.assert_close(model(images), load_model("vmamba-tiny")(images))
