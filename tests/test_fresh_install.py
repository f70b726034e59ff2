"""As a newcomer: install into a new environment, and follow the tutorials in an empty folder."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from .commands import ROOT
from .test_manual import blocks, results_named_in

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Holds a repository of today's files, and an environment that has its wheel."""
    home = tmp_path_factory.mktemp("newcomer")
    if not (ROOT / ".git").exists():
        pytest.skip("this is no Git checkout")
    for name in shell(home, "git ls-files -coz --exclude-standard", ROOT).split("\0")[:-1]:
        if (ROOT / name).exists():
            (home / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, home / "source" / name)
    commit = "git -c user.name=test -c user.email=test@example.com commit -qm source"
    shell(home, f"git init -q && git add . && {commit}", home / "source")
    subprocess.run([sys.executable, "-m", "venv", home / "env"], check=True)
    shell(home, "pip wheel --no-deps ./source")
    shell(home, 'pip install --no-compile "$(ls mmfractal-*.whl)[geo]"')
    yield home
    shutil.rmtree(home)  # some gigabytes


def shell(home, script, folder=None):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables |= {"PATH": f"{home / 'env/bin'}{os.pathsep}{os.environ['PATH']}"}
    variables |= {"MMFRACTAL_CUDA": "0", "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(
        ["bash", "-ec", script], cwd=folder or home, env=variables, capture_output=True, text=True
    )
    assert result.returncode == 0, f"{script}\n{result.stdout[-3000:]}\n{result.stderr[-3000:]}"
    return result.stdout


def follow(home, name, folder):
    """Returns what the tutorial's commands print."""
    page = ROOT / f"docs/tutorials/{name}.md"
    said = "".join(shell(home, text, folder) for _, text in blocks(page, "sh"))
    assert all((folder / name).exists() for name in results_named_in(page))
    recipes = re.findall(r"^Recipe: \d.*", said, re.M)
    assert recipes
    assert recipes[::2] == recipes[1::2]  # of check-data, and of train
    return said


def test_the_tutorial_on_photos_gives_its_results(home, tmp_path):
    said = follow(home, "photos", tmp_path)
    shapes, harbour = (
        json.loads((tmp_path / f"results/{name}/predictions.json").read_text())
        for name in ("shapes", "harbour")
    )
    assert [record["class"] for record in shapes] == ["square", "star", "triangle"]
    assert (tmp_path / re.search(r"worst\.png to (.*)\.", said)[1] / "worst.png").is_file()
    assert sorted(thing["class"] for thing in harbour[0]["objects"]) == ["boat", *["buoy"] * 4]


def test_the_tutorial_on_scenes_gives_its_result(home, tmp_path):
    follow(home, "scenes", tmp_path)
    regions = json.loads((tmp_path / "results/regions/2024.geojson").read_text())["features"]
    assert len(regions) == 35  # as many as were drawn


def test_an_install_from_git_has_its_kernel_and_its_configs(home, tmp_path):
    shell(home, 'pip uninstall -qy mmfractal && pip install "git+file://$PWD/source"')
    assert "cpu (" in shell(home, "mmfractal doctor", tmp_path)
    shell(home, "mmfractal train nearest-dot --max-steps 2 --no-validate", tmp_path)
    assert (tmp_path / "work_dirs/nearest-dot/iter_2.pth").exists()
