import pytest

from . import exports


@pytest.fixture
def source(tmp_path):
    """COCO content for each split, to edit and to hand to a writer."""
    return exports.made_up(tmp_path / "source")


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"
