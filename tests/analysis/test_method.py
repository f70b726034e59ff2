import json

import pytest
from PIL import Image

from ..commands import run


def test_the_figures_show_the_papers_curve_edges_and_angles(tmp_path):
    for _ in range(2):  # it replaces its own files
        run("analyze", "method", "--out", tmp_path)
    numbers = {path.stem[7:]: json.loads(path.read_text()) for path in tmp_path.glob("*.json")}
    assert numbers["order"]["raster"][7:9] == [[7, 0], [0, 1]]
    assert numbers["edges"]["edges"] == [[8, 56], [2, 14], [0, 3]]
    column, row = numbers["order"]["hilbert"][16]
    assert numbers["rotation"]["angles"][8 * row + column] == pytest.approx(
        [row / 8, column / 8, 2]
    )
    assert all(Image.open(tmp_path / f"method-{name}.png").width > 600 for name in numbers)
