"""Runs the manual's snippets and commands, in a folder of files with the names that it uses."""

import contextlib
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mmfractal.cli import build_parser
from mmfractal.geometry import curves, hierarchy
from mmfractal.utils.shipped import find_config

from .change.geotiff import save_geotiff
from .change.synthetic import make_pair
from .commands import ROOT, run
from .scene_training.sites import outlines, save_polygons
from .synthetic import save, write_class_folders

TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BESIDE_CODE = ("configs/*/README.md", "kernels/README.md", "tests/gpu/README.md")
EVERY_PAGE = [*PAGES, *TUTORIALS, *(page for name in BESIDE_CODE for page in ROOT.glob(name))]
RECIPES = ("classify", "detect", "segment", "change")
# A command with one of these needs data, weights or time that a test lacks. It is only parsed.
BEYOND_A_TEST = re.compile(
    r"\b([A-Z_]{3,}|imagenet|distill|in1k|vssm1_tiny|benchmark|replicate"
    r"|MambaBCD\w+|(v|change)mamba-[a-z]+|fractalmamba-tiny(?!_)|https|hf-hub|timm|boats)\b"
)


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    return [(language, text) for language, text in found if language in languages]


def commands(text):
    """The arguments of each ``mmfractal``, also behind a launcher."""
    lines = (shlex.split(line, comments=True) for line in text.replace("\\\n", "").splitlines())
    return [
        words[words.index("mmfractal") + 1 :]
        for words in lines
        if "mmfractal" in words and words[0] in ("mmfractal", "torchrun", "srun")
    ]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def parser_of(words):
    """That of the command which the first words name."""
    parser = build_parser()
    for word in words:
        if not parser._subparsers or word.startswith("-") or word == "…":
            break
        parser = parser._subparsers._group_actions[0].choices[word]
    return parser


def split_redirect(words):
    return (words[:-2], words[-1]) if ">" in words else (words, None)


@pytest.fixture
def workspace(tmp_path, monkeypatch, classifier, change_checkpoint):
    monkeypatch.chdir(tmp_path)
    photos = write_class_folders(tmp_path / "all", train=5, val=0) / "train"
    photos = photos.rename("photos")
    for file in photos.glob("*/*"):  # or model.pth was trained on them
        save(Image.open(file).rotate(180), file)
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


def offline(words):
    """A recipe's own small network, with random weights."""
    words = [word for word in words if not re.match("--backbone|timm:|fractalmamba-tiny$", word)]
    if words[0] not in ("train", "check-data") or words[1] not in RECIPES:
        return words
    place = words.index("--cfg-options") if "--cfg-options" in words else len(words)
    return [*words[:place], "--cfg-options", "model.backbone.init_cfg=None", *words[place + 1 :]]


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
    "page", [page for page in PAGES if blocks(page, "sh", "python")], ids=lambda page: page.stem
)
def test_each_page_works_as_written(page, workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(curves, "_BUILDERS", dict(curves._BUILDERS))
    monkeypatch.setattr(hierarchy, "_RULES", dict(hierarchy._RULES))
    for language, text in blocks(page, "sh", "python"):
        if language == "sh":
            for words in commands(text):
                arguments = build_parser().parse_args(split_redirect(words)[0])
                if words[:2] == ["train", "classify"] and "DIR" not in words:
                    run_command(offline(words))  # later lines use its run
                elif not BEYOND_A_TEST.search(" ".join(words)):
                    run_command(offline(words))
                elif not (getattr(arguments, "config", None) or "X").isupper():
                    find_config(arguments.config)
        elif named := re.match(r"# (\w+\.py)", text):
            (tmp_path / named[1]).write_text(text)
            if "_base_" in text:
                run("analyze", "flops", named[1], "--size", 64)
        else:
            exec(text, workspace)
    sys.modules.pop("my_parts", None)


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.stem)
def test_each_tutorial_runs_for_one_step_and_writes_what_it_names(page, tmp_path, monkeypatch):
    """tests/test_fresh_install.py runs them as they are written."""
    monkeypatch.chdir(tmp_path)
    for _, text in blocks(page, "sh"):
        for words in commands(text):
            run_command(offline(words))
    assert [name for name in results_named_in(page) if not Path(name).exists()] == []


def results_named_in(page):
    return re.findall(r"`((?:results|figures)/[^`]+)`", prose(page))


def test_every_command_and_flag_in_a_sentence_exists():
    parsers = [build_parser()]
    for parser in parsers:
        parsers += (
            parser._subparsers._group_actions[0].choices.values() if parser._subparsers else ()
        )
    ours = {flag for parser in parsers for flag in parser._option_string_actions}
    of_other_programs = {"--force-reinstall", "--no-deps", "--no-cache-dir"}
    for page in EVERY_PAGE:
        for span in re.findall(r"`([^`]+)`", prose(page)):
            flags = set(re.findall(r"(?<![\w-])--[a-z][\w-]*", span))
            if span.startswith("mmfractal "):
                assert flags <= parser_of(span.split()[1:])._option_string_actions.keys(), span
            elif span.startswith("--"):
                assert flags <= ours | of_other_programs, (page, span)
            elif span.startswith("make "):
                assert f"\n{span.split()[1]}:" in (ROOT / "Makefile").read_text(), (page, span)


def test_the_readme_lists_every_page():
    contents = prose(ROOT / "README.md").partition("## The manual")[2]
    listed = re.findall(r"\]\((docs/[\w/]+\.md)\)", contents)
    assert {ROOT / name for name in listed} == set(ROOT.glob("docs/**/*.md"))


def test_the_scripts_configs_and_pages_that_are_named_exist():
    """The site's build checks only links."""
    sources = [*ROOT.glob("mmfractal/**/*.py"), *ROOT.glob("configs/**/*.py"), *EVERY_PAGE]
    path = re.compile(r"(?<![\w/])(?:docs|tools|configs)/[\w/-]+\.(?:md|py|sh)\b")
    for file in sources:
        named = path.findall(file.read_text(encoding="utf-8"))
        assert [name for name in named if not (ROOT / name).exists()] == [], file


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
