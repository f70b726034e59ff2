"""The configs that come with the package, and their names."""

import difflib
import posixpath
import re
from pathlib import Path

from mmfractal.errors import UserError, listing

PREFIX = "mmfractal::"
_PACKAGE = Path(__file__).parents[1]
#: An installed package has them where OpenMMLab's keep theirs, and a checkout beside it.
CONFIGS = (_PACKAGE / ".mim" if (_PACKAGE / ".mim").is_dir() else _PACKAGE.parent) / "configs"


def shipped_configs() -> list[str]:
    """Paths under ``configs/``, bases included."""
    return sorted(path.relative_to(CONFIGS).as_posix() for path in CONFIGS.rglob("*.py"))


def find_config(name: str | Path) -> Path:
    """A file of the user's, or else a shipped config: ``[mmfractal::][folder/]name[.py]``."""
    file = Path(name).expanduser()
    if file.is_file():
        return file
    wanted, paths = str(name).removeprefix(PREFIX).removesuffix(".py"), dict[str, str]()
    for path in shipped_configs():
        stem = path.removesuffix(".py")
        paths |= dict.fromkeys((posixpath.basename(stem), stem, f"configs/{stem}"), path)
    if wanted in paths:
        return CONFIGS / paths[wanted]
    similar = [key for key in paths if wanted in key] or difflib.get_close_matches(wanted, paths)
    names = dict.fromkeys(paths[key].removesuffix(".py") for key in similar)
    hint = f" Did you mean {listing(names, 3)}?" if names else ""
    raise UserError(f"There is no config file {name}.{hint} `mmfractal configs` lists ours.")


def portable_text(name: str) -> str:
    """A shipped config's text, with its bases named so that it can be saved anywhere."""
    file = find_config(PREFIX + name.removeprefix(PREFIX))
    folder = file.parent.relative_to(CONFIGS).as_posix()
    return re.sub(
        r'"([\w./-]+\.py)"',
        lambda base: f'"{PREFIX}{posixpath.normpath(posixpath.join(folder, base[1]))}"',
        file.read_text(encoding="utf-8"),
    )
