"""``pip install`` with and without compilers. Nothing is downloaded."""

import os
import shutil
import subprocess
import sys

import pytest

from kernels import build_cuda
from kernels.build_cuda import (
    CudaBuildError,
    choose_architectures,
    find_nvcc,
    kernel_resources,
    lacks_nvcc_for_gpu,
)
from mmfractal.ops.cuda import CudaKernel

KNOWN = (70, 75, 80, 86, 87, 89, 90, 100, 103, 120, 121)


def write_program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def install(tmp_path, pytestconfig):
    """Installs a copy of the sources into ``tmp_path / "site"``."""
    root, source = pytestconfig.rootpath, tmp_path / "source"
    for folder in ("configs", "kernels", "mmfractal", "tools"):
        ignored = shutil.ignore_patterns("*.so", "__pycache__")
        shutil.copytree(root / folder, source / folder, ignore=ignored)
    for name in (
        "setup.py",
        "pyproject.toml",
        "MANIFEST.in",
        "README.md",
        "LICENSE",
        "model-index.yml",
    ):
        shutil.copy(root / name, source)

    def install(**variables):
        options = ["--verbose", "--no-index", "--no-deps", "--no-build-isolation", "--no-compile"]
        return subprocess.run(
            [sys.executable, "-m", "pip", "install", *options, "--target", "../site", "."],
            cwd=source,
            env=os.environ | {"MMFRACTAL_CUDA": "", "MAX_JOBS": "1"} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    return install


@pytest.fixture
def instant_compiler(tmp_path):
    """A ``CXX`` that only creates its output, for tests that are not about the CPU library."""
    return str(write_program(tmp_path / "cxx", 'for last; do :; done; touch "$last"'))


def libraries(tmp_path):
    return sorted(path.name for path in (tmp_path / "site" / "mmfractal" / "ops").glob("*.so"))


@pytest.mark.skipif(find_nvcc() is None, reason="nvcc is not installed")
@pytest.mark.slow
def test_cuda_library_loads_without_libtorch_and_spills_nothing(
    install, tmp_path, instant_compiler
):
    result = install(
        CXX=instant_compiler, TORCH_CUDA_ARCH_LIST="8.0;9.0+PTX", NVCC_APPEND_FLAGS="-Xptxas -v"
    )
    assert result.returncode == 0, result.stdout
    library = tmp_path / "site" / "mmfractal" / "ops" / "libmmfractal_cuda.so"
    assert CudaKernel(library).architectures == ["8.0", "9.0"]
    linked = subprocess.run(["ldd", library], capture_output=True, text=True, check=True).stdout
    assert "libc.so" in linked
    assert not any(name in linked for name in ("libtorch", "libc10", "libcuda", "libpython"))

    kernels = kernel_resources(result.stdout)
    for architecture in (80, 90):
        for band in ("BandShapeILi1ELi1E", "BandShapeILi6ELi1E"):
            found = [k for k in kernels if k.architecture == architecture and band in k.name]
            assert len(found) == 3 * 4  # dtypes x passes
    assert [kernel for kernel in kernels if kernel.spilled_bytes] == []


def test_compile_error_fails_the_install_unless_cuda_is_skipped(
    install, tmp_path, instant_compiler
):
    body = '[ "$1" = --list-gpu-arch ] && echo compute_90 && exit; echo "a.cu(3): oops"; exit 1'
    nvcc = write_program(tmp_path / "nvcc", body)
    variables = {"CXX": instant_compiler, "CUDACXX": str(nvcc), "TORCH_CUDA_ARCH_LIST": ""}
    result = install(**variables)
    assert result.returncode != 0 and "Traceback" not in result.stdout
    assert "a.cu(3): oops" in result.stdout and "MMFRACTAL_CUDA=0" in result.stdout

    (built,) = (tmp_path / "source" / "build").glob("lib*/mmfractal/ops")
    (built / "libmmfractal_cuda.so").write_text("left by an earlier build")
    assert install(**variables, MMFRACTAL_CUDA="0").returncode == 0
    assert libraries(tmp_path) == ["libmmfractal_cpu.so"]


_USE = """
import warnings, torch, mmfractal
from mmfractal.nn import FractalMamba
from mmfractal.ops import select_backend
model = FractalMamba({"embed_dims": 8, "depths": (1, 1)}, out_indices=1)
with warnings.catch_warnings(record=True) as caught, torch.no_grad():
    warnings.simplefilter("always")
    assert all(model(torch.randn(1, 3, side, side))[0].isfinite().all() for side in (16, 24))
    print(mmfractal.__file__, select_backend(torch.device("cpu")), sep="\\n")
print(*(warning.message for warning in caught), sep="\\n")
"""


def test_install_without_any_compiler_is_portable_and_warns_once(install, tmp_path):
    result = install(PATH=str(tmp_path / "nothing"), CXX="c++")
    assert result.returncode == 0, result.stdout
    assert libraries(tmp_path) == []
    shipped = tmp_path / "site/mmfractal/.mim"
    assert (shipped / "configs/examples/digits.py").is_file()
    assert os.access(shipped / "tools/dist_train.sh", os.X_OK)
    assert (tmp_path / "site/mmfractal.pth").is_file()
    use = subprocess.run(
        [sys.executable, "-c", _USE],
        cwd=tmp_path / "site",
        env=os.environ | {"MMFRACTAL_BACKEND": ""},
        capture_output=True,
        text=True,
    )
    assert use.returncode == 0, use.stderr
    location, backend, warning = use.stdout.splitlines()
    assert location.startswith(str(tmp_path)) and backend == "portable"
    assert "install a C++ compiler" in warning


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (None, [(75, 0), (80, 0), (86, 0), (90, 0), (100, 0), (120, 1)]),
        ("9.0a 8.6+PTX;8.6", [(86, 1), (90, 0)]),
        ("Ampere", [(80, 0), (86, 1)]),
    ],
)
def test_architectures(names, expected):
    assert choose_architectures(KNOWN, names) == expected


@pytest.mark.parametrize("names", ["6.1", "sm_90", "9.0;fast"])
def test_unknown_architecture_names_the_known_ones(names):
    with pytest.raises(CudaBuildError, match=r"TORCH_CUDA_ARCH_LIST.*7\.0, 7\.5"):
        choose_architectures(KNOWN, names)


def test_compiler_wheel_is_found_after_a_toolkit(tmp_path, monkeypatch):
    for variable in ("CUDACXX", "CUDA_HOME"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(build_cuda.sysconfig, "get_path", lambda name: str(tmp_path))
    wheel = write_program(tmp_path / "nvidia" / "cu13" / "bin" / "nvcc", "")
    assert find_nvcc() == wheel
    toolkit = write_program(tmp_path / "bin" / "nvcc", "")
    assert find_nvcc() == toolkit


def test_wheel_is_wanted_only_for_a_gpu_without_nvcc(tmp_path, monkeypatch):
    monkeypatch.delenv("MMFRACTAL_CUDA", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(build_cuda, "find_nvcc", lambda: None)
    assert not lacks_nvcc_for_gpu()
    write_program(tmp_path / "nvidia-smi", "echo No devices were found; exit 6")
    assert not lacks_nvcc_for_gpu()
    write_program(tmp_path / "nvidia-smi", "echo 'GPU 0: NVIDIA H100'")
    assert lacks_nvcc_for_gpu()
    monkeypatch.setattr(build_cuda, "find_nvcc", lambda: tmp_path / "nvcc")
    assert not lacks_nvcc_for_gpu()


# It builds a library that only lists its architectures, and notes them down.
_LISTING_NVCC = """
[ "$1" = --list-gpu-arch ] && echo compute_75 compute_80 compute_90 && exit
list=$(echo "$@" | grep -o 'code=sm_[0-9]*' | sed 's/.*_//; s/$/0/' | paste -sd,)
echo "$list" >> builds
for last; do :; done
echo "const char* mmfractal_architectures() { return \\"$list\\"; }" |
  cc -x c -shared -fPIC - -o "$last"
"""


@pytest.fixture
def make(tmp_path, pytestconfig):
    """Runs the Makefile with pip and the tools left out. Returns what each CUDA build was for."""
    if not (shutil.which("make") and shutil.which("cc")) or shutil.which("nvidia-smi"):
        pytest.skip("needs make, a compiler and no GPU")
    for name in ("Makefile", "setup.py", "pyproject.toml"):
        shutil.copy(pytestconfig.rootpath / name, tmp_path)
    shutil.copytree(pytestconfig.rootpath / "kernels", tmp_path / "kernels")
    python = f'case "$*" in *kernels*) exec {sys.executable} -S "$@";; esac'
    for tool, body in {
        "python": python,
        "ruff": "",
        "mypy": "",
        "mkdocs": "",
        "pytest": "",
    }.items():
        write_program(tmp_path / ".venv" / "bin" / tool, body)
    write_program(tmp_path / "bin" / "nvcc", _LISTING_NVCC)

    def make(goal, **variables):
        (tmp_path / "builds").write_text("")
        variables["PATH"] = f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"
        subprocess.run(["make", goal], cwd=tmp_path, env=variables, check=True)
        return (tmp_path / "builds").read_text().split()

    return make


@pytest.mark.parametrize("quick", ["quickstart", "test"])
def test_make_install_completes_a_quick_build(make, quick):
    assert make(quick) == ["800"]
    assert make(quick) == make("lint") == make("install", MMFRACTAL_CUDA="0") == []
    assert make("install") == ["750,800,900"]
    assert make("install") == make(quick) == []


def test_make_keeps_a_library_for_chosen_gpus_until_others_are_named(make):
    assert make("install", TORCH_CUDA_ARCH_LIST="9.0") == ["900"]
    assert make("install") == make("quickstart") == []
    assert make("install", TORCH_CUDA_ARCH_LIST="7.5;9.0") == ["750,900"]


@pytest.mark.parametrize("first", [{}, {"MMFRACTAL_CUDA": "0"}])
def test_quickstart_beside_a_gpu_completes_what_a_login_node_left(make, tmp_path, first):
    make("quickstart", **first)
    write_program(tmp_path / "bin" / "nvidia-smi", "echo 'GPU 0: NVIDIA H100'")
    assert make("quickstart") == ["750,800,900"]
