"""MkDocs hooks that give the manual's site the layout of the repository.

A relative link then works both on a Git host and on the site. ``make docs`` builds it.
"""

import argparse
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

from mmfractal.cli import build_parser

ROOT = Path(__file__).resolve().parents[1]
_PAGES_OUTSIDE = (
    *("README.md", "CHANGELOG.md", "CONTRIBUTING.md"),
    *("configs/*/README.md", "kernels/README.md", "tests/gpu/README.md"),
)
_FILES_OUTSIDE = ("LICENSE", "CITATION.cff", "configs/*/*.py", "tools/run_onnx.py")
_FILES_INSIDE = ("docs/**/*.md", "docs/*.json", "docs/pictures/*")
# Such as [`curve_order`](../mmfractal/geometry/curves.py), or a package with its __init__.py.
_LINK_TO_SOURCE = re.compile(r"\[`([\w.]+)`\]\(\.\./(mmfractal/[\w/]+)\.py\)")


def on_files(files: Files, config: Any) -> Files:
    patterns = (*_PAGES_OUTSIDE, *_FILES_OUTSIDE, *_FILES_INSIDE)
    paths = sorted(path.relative_to(ROOT) for pattern in patterns for path in ROOT.glob(pattern))
    own = [File(p.as_posix(), str(ROOT), config.site_dir, config.use_directory_urls) for p in paths]
    return Files([*own, *(file for file in files if file.src_dir != config.docs_dir)])


def on_page_markdown(markdown: str, **_: Any) -> str:
    if "<!-- packages and commands -->" in markdown:
        os.environ["COLUMNS"] = "100"
        markdown += "".join(f"\n::: {name}\n" for name, _ in _LINK_TO_SOURCE.findall(markdown))
        markdown += "\n".join(["\n## Commands", *_help_of(build_parser())])
    return _LINK_TO_SOURCE.sub(_link_to_reference, markdown)


def _help_of(parser: argparse.ArgumentParser) -> Iterator[str]:
    yield f"\n### {parser.prog}\n\n```text\n{parser.format_help()}```"
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from _help_of(command)


def _link_to_reference(link: re.Match[str]) -> str:
    """The build fails if that file does not define the name."""
    name, module = link[1], link[2].replace("/", ".")
    return f"[`{name}`][{name if module.endswith('__init__') else f'{module}.{name}'}]"
