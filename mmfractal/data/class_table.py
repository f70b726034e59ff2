"""Which class a name stands for, however it is spelt."""

import unicodedata
from collections.abc import Iterable


def _plain(name: str) -> str:
    """Single letters may well differ only in their case."""
    name = unicodedata.normalize("NFKC", name).strip()
    return name.casefold() if len(name) > 1 else name


def plain_names(names: Iterable[object] | None) -> list[str]:
    """For comparing two models' classes. Their case stays if it alone tells some apart."""
    exact = [unicodedata.normalize("NFC", str(name).strip()) for name in names or ()]
    folded = [name.casefold() for name in exact]
    return folded if len(set(folded)) == len(set(exact)) else exact


def distinct(names: Iterable[str]) -> list[str]:
    """The first of the spellings that differ only in case or Unicode form."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(_plain(name), name)
    return list(first.values())


class ClassTable(dict[str, int]):
    """The label of each name, or -1. A model that has two spellings as classes keeps them apart."""

    def __init__(self, classes: Iterable[str]) -> None:
        super().__init__((str(name), label) for label, name in enumerate(classes))
        self._by_plain = {_plain(name): label for name, label in reversed(self.items())}

    def __missing__(self, name: str) -> int:
        return self.setdefault(name, self._by_plain.get(_plain(name), -1))
