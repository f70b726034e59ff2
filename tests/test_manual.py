"""Runs the manual's snippets and commands, in a folder of files with the names that it uses."""

import contextlib
import re
import shlex
import shutil

import numpy as np
import pytest
import torch

from mmfractal.cli import build_parser
from mmfractal.utils.shipped import find_config

from .change.geotiff import save_geotiff
from .change.synthetic import make_pair
from .commands import ROOT, run
from .scene_training.sites import outlines, save_polygons
from .synthetic import save, write_class_folders

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
# A command with one of these needs data, weights or time that a test lacks. It is only parsed.
BEYOND_A_TEST = re.compile(
    r"\b([A-Z]{3,}|imagenet|in1k|vssm1_tiny|benchmark"
    r"|MambaBCD\w+|(v|change)mamba-[a-z]+|https|hf-hub|timm|boats)\b"
)


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    return [(language, text) for language, text in found if language in languages]


def commands(text):
    lines = (shlex.split(line, comments=True) for line in text.replace("\\\n", "").splitlines())
    return [words[1:] for words in lines if words[:1] == ["mmfractal"]]


def split_redirect(words):
    return (words[:-2], words[-1]) if ">" in words else (words, None)


@pytest.fixture
def workspace(tmp_path, monkeypatch, classifier, change_checkpoint):
    monkeypatch.chdir(tmp_path)
    photos = write_class_folders(tmp_path / "all", train=5, val=0) / "train"
    photos = photos.rename("photos")
    shutil.copytree(photos / "ant", "more_photos")
    shutil.copy(photos / "bee/0.png", "photo.jpg")
    shutil.copy(classifier.checkpoint, "model.pth")
    shutil.copy(change_checkpoint, "change.pth")
    for seed in range(3):
        *dates, mask = make_pair(seed=seed)
        for name, year, date in zip(("before", "after"), ("2019", "2024"), dates, strict=True):
            bands = np.dstack([date, date[..., 0]]).astype(np.uint16) * 12
            save_geotiff(bands, tmp_path / f"pairs/{name}/{seed}.tif")
            save_geotiff(date, tmp_path / f"{name}.tif")
            save(date, tmp_path / f"{year}/{seed}.png")
            save(date, tmp_path / f"{name}.png")
        if seed:
            save_geotiff(mask, tmp_path / f"pairs/masks/{seed}.tif")
    for year, name in (("2019", "before"), ("2024", "after")):
        (tmp_path / "site").mkdir(exist_ok=True)
        shutil.copy(f"{name}.tif", f"site/{year}.tif")
    save_polygons(tmp_path / "site/changes.geojson", outlines(mask))
    return {"before": dates[0], "after": dates[1]}


def run_command(words):
    words, target = split_redirect(words)
    shorter = {"train": ["--max-steps", 1]} | dict.fromkeys(
        ("check-data", "sweep", "robustness"), ("--workers", 0)
    )
    with contextlib.ExitStack() as stack:
        if target:
            file = stack.enter_context(open(target, "w"))  # noqa: PTH123
            stack.enter_context(contextlib.redirect_stdout(file))
        run(*words, *shorter.get(words[0], ()))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(p, id=p.stem, marks=[pytest.mark.slow] * (p.stem == "deployment"))
        for p in PAGES
    ],
)
def test_each_page_works_as_written(page, workspace, tmp_path):
    if page.stem == "deployment" and torch.__version__ < "2.6":
        pytest.skip("writing ONNX needs PyTorch 2.6")
    for language, text in blocks(page, "sh", "bash", "python"):
        if language != "python":
            for words in commands(text):
                arguments = build_parser().parse_args(split_redirect(words)[0])
                if (
                    words[:2] == ["train", "classify"] and "DIR" not in words
                ):  # later lines use its run
                    run_command([word for word in words if not re.match("--backbone|timm:", word)])
                elif not BEYOND_A_TEST.search(" ".join(words)):
                    run_command(words)
                elif not (getattr(arguments, "config", None) or "X").isupper():
                    find_config(arguments.config)
        elif named := re.match(r"# (\w+\.py)", text):
            (tmp_path / named[1]).write_text(text)
            run("analyze", "flops", named[1], "--size", 64)
        else:
            exec(text, workspace)


def test_every_link_leads_to_a_file_and_a_heading():
    for page in (*PAGES, *ROOT.glob("configs/*/README.md")):
        for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text(encoding="utf-8")):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), (page, link)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
                assert anchor in [
                    re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
                ]


def test_every_command_has_an_example_that_parses():
    parsers = [build_parser()]
    for parser in parsers:
        for action in parser._subparsers._group_actions if parser._subparsers else ():
            parsers += action.choices.values()
        examples = commands(parser.epilog.replace("example:", ""))
        assert examples, parser.prog
        for words in examples:
            assert build_parser().parse_args(split_redirect(words)[0]).run
    assert len(parsers) > 15
