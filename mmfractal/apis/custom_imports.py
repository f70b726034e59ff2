"""A config's ``custom_imports``, which may name modules that lie beside it."""

import filecmp
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import invalidate_caches
from importlib.util import find_spec
from pathlib import Path

from mmengine.config import Config
from mmengine.utils import import_modules_from_strings

from mmfractal.errors import UserError


def import_custom_modules(config: Config, file: Path) -> None:
    """Also records their folders in ``custom_imports_from``, for the work directory's copy."""
    settings = config.get("custom_imports") or {}
    if not (given := settings.get("imports")):
        return
    names = [given] if isinstance(given, str) else list(given)
    recorded, found = config.get("custom_imports_from") or [], []
    for index, name in enumerate(names):
        top = name.partition(".")[0]
        if top == "mmfractal":
            continue
        for folder in (*_folders_of(file), *map(Path, recorded)):
            if (folder / f"{top}.py").is_file():
                names[index] = top if name == f"{top}.py" else name
            elif not (folder / top).is_dir():
                continue
            _make_importable(top, folder)
            found.append(str(folder))
            break
    if found:
        settings["imports"], config.custom_imports_from = names, list(dict.fromkeys(found))
    try:
        import_modules_from_strings(**{**settings, "imports": names})
    except ImportError as error:
        raise UserError(
            f"{error}, which custom_imports in {file} names: {error.__context__}. Put that module "
            f"beside the config or its folder on PYTHONPATH, and install what it imports."
        ) from error


def _folders_of(file: Path) -> Iterator[Path]:
    """That of the config, then those of the files that it inherits from."""
    yield file.resolve().parent
    with suppress(SyntaxError):  # of a file that is Python only once its variables are filled in
        for base in Config._get_base_files(str(file)):
            if (file.parent / base).is_file():
                yield from _folders_of(file.parent / base)


def _make_importable(name: str, folder: Path) -> None:
    # Last, so that the folder's other files hide no package. It stays, for the loaders' workers.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    invalidate_caches()
    wanted, spec = folder / f"{name}.py", find_spec(name)
    if spec and wanted.is_file():
        other = Path(spec.origin or name)
        if not (other.is_file() and filecmp.cmp(other, wanted, shallow=False)):
            raise UserError(
                f"custom_imports names {wanted}, but Python already knows another module "
                f"{name} ({other}). Rename the file, and its entry in custom_imports."
            )
