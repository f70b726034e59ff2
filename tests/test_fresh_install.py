"""As a newcomer: install into a new environment, and follow the tutorials in an empty folder."""

import json
import os
import re
import shutil
import subprocess
import sys
from csv import DictReader

import pytest

from .commands import ROOT
from .test_manual import TUTORIALS, blocks, results_named_in

pytestmark = pytest.mark.slow
ON_A_CPU = [page for page in TUTORIALS if page.stem != "reproduce"]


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


def records(folder):
    return json.loads((folder / "results/predictions.json").read_text())


@pytest.mark.parametrize("page", ON_A_CPU, ids=lambda page: page.stem)
def test_the_tutorial_gives_its_result(home, page, tmp_path):
    for language, text in blocks(page, "sh", "python"):
        if language == "sh":
            shell(home, text, tmp_path)
        elif named := re.match(r"# (\w+\.py)", text):
            (tmp_path / named[1]).write_text(text)
        else:
            shell(home, f"python - <<'END'\n{text}END", tmp_path)
    assert all((tmp_path / name).exists() for name in results_named_in(page))
    if page.stem == "classify":
        assert [record["class"] for record in records(tmp_path)] == ["square", "star", "triangle"]
    elif page.stem == "detect":
        found = sorted(thing["class"] for thing in records(tmp_path)[0]["objects"])
        assert found == ["boat", *["buoy"] * 4]
    elif page.stem == "change":
        regions = json.loads((tmp_path / "results/regions/2024.geojson").read_text())["features"]
        assert len(regions) == 35  # as many as were drawn
    elif page.stem == "mixer":
        with (tmp_path / "results/sweep.csv").open() as table:
            assert all(float(row["top1"]) > 80 for row in DictReader(table) if row["size"] == "64")
    else:
        scores = json.loads((tmp_path / "figures/state-use.json").read_text())["scores"]
        assert scores["nowhere"]["aAcc"] > scores["everywhere"]["aAcc"] + 20


def test_an_install_from_git_has_its_kernel_and_its_configs(home, tmp_path):
    shell(home, 'pip uninstall -qy mmfractal && pip install "git+file://$PWD/source"')
    assert "cpu (" in shell(home, "mmfractal doctor", tmp_path)
    shell(home, "mmfractal train nearest-dot --max-steps 2 --no-validate", tmp_path)
    assert (tmp_path / "work_dirs/nearest-dot/iter_2.pth").exists()
