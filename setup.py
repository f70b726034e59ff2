"""Builds the scan kernels as plain shared libraries. Neither PyTorch nor a GPU is needed."""

import os
import sys
import sysconfig
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

sys.path.insert(0, str(Path(__file__).parent))

from kernels.build_cpu import build_cpu_library, has_compiler
from kernels.build_cuda import CudaBuildError, build_cuda_library, find_nvcc

REQUIREMENTS = [
    "torch>=2.5",
    "torchvision>=0.20",
    "numpy>=2",
    "mmengine==0.10.7",  # mmfractal/compat is written against these four releases
    "mmdet==3.3.0",
    "mmpretrain==1.2.0",
    "mmsegmentation==1.2.2",
    "ftfy",  # mmseg imports these two without declaring them
    "regex",
    "setuptools<81",  # MMEngine resolves `mmdet::` paths through pkg_resources
    "pillow>=10.1",
    "matplotlib",
    "prettytable",
    "scipy",
    "tqdm",
]


def mmcv_requirement() -> str:
    """``mmcv-lite`` has the same import name as compiled ``mmcv``, and would overwrite it."""
    # An isolated build hides the target environment from sys.path, but not from sysconfig.
    folders = [sysconfig.get_path("platlib"), *sys.path]
    compiled = any(True for _ in metadata.distributions(name="mmcv", path=folders))
    # The toolboxes' own scripts refuse 2.2 before any config can import mmfractal.
    return "mmcv>=2.1,<2.3" if compiled else "mmcv-lite==2.1.0"


class Library(Extension):
    def __init__(self, name: str, build: Callable[[Path], None]) -> None:
        super().__init__(f"mmfractal.ops.libmmfractal_{name}", sources=[])
        self.build = build


def libraries() -> list[Extension]:
    if not has_compiler():
        print("No C++17 compiler found: mmfractal will use its portable scan.", file=sys.stderr)
        return []
    cpu = Library("cpu", build_cpu_library)
    if os.environ.get("MMFRACTAL_CUDA") == "0":
        return [cpu]
    try:
        nvcc = find_nvcc()
    except CudaBuildError as error:
        sys.exit(f"error: {error}")
    if nvcc is None:
        print("No nvcc found: mmfractal will have no CUDA scan.", file=sys.stderr)
        return [cpu]
    return [cpu, Library("cuda", lambda target: print(build_cuda_library(target, nvcc)))]


class BuildLibraries(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return str(Path(*fullname.split("."))) + ".so"

    def build_extensions(self) -> None:
        # A library that an earlier build left here would be packed, even if skipped now.
        for stale in Path(self.build_lib).glob("mmfractal/ops/libmmfractal_*.so"):
            stale.unlink()
        super().build_extensions()

    def build_extension(self, ext: Library) -> None:
        try:
            ext.build(Path(self.get_ext_fullpath(ext.name)))
        except CudaBuildError as error:
            raise CompileError(str(error)) from error  # printed without a traceback


class AnyPythonWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    install_requires=[*REQUIREMENTS, mmcv_requirement()],
    ext_modules=libraries(),
    cmdclass={"build_ext": BuildLibraries, "bdist_wheel": AnyPythonWheel},
)
