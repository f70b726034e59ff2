"""Builds the scan kernels as plain shared libraries. Neither PyTorch nor a GPU is needed."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.errors import CompileError

sys.path.insert(0, str(Path(__file__).parent))

from kernels.build_cpu import build_cpu_library, has_compiler
from kernels.build_cuda import CudaBuildError, build_cuda_library, find_nvcc

REQUIREMENTS = [
    "torch>=2.10",  # the `weights_only` reader of earlier ones can be made to run code
    "torchvision>=0.25",
    "numpy>=2",
    "mmengine==0.10.7",  # mmfractal/compat is written against these four releases
    "mmdet==3.3.0",
    "mmpretrain==1.2.0",
    "mmsegmentation==1.2.2",
    "ftfy",  # mmseg imports these two without declaring them
    "regex",
    "setuptools<81",  # MMEngine resolves `mmdet::` paths through pkg_resources
    "pillow>=10.1",
    "filelock>=4.1",  # it keeps forked data loader workers from holding a lock
    "matplotlib",
    "prettytable",
    "pycocotools",
    "python-dateutil",
    "pyyaml",
    "safetensors",
    "scipy",
    "timm>=1.0.20",
    "tqdm",
]
START_UP = "import _mmfractal_autoload; _mmfractal_autoload.install()\n"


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


class BuildPackage(build_py):
    """Adds the configs and tools where OpenMMLab's packages keep theirs, and the start-up hook."""

    def run(self) -> None:
        super().run()
        # An editable install finds the configs in the checkout, and packs only `install_lib`.
        editable = self.editable_mode
        site = Path(
            self.get_finalized_command("install").install_lib if editable else self.build_lib
        )
        site.mkdir(parents=True, exist_ok=True)
        shutil.copy("mmfractal/compat/autoload.py", site / "_mmfractal_autoload.py")
        (site / "mmfractal.pth").write_text(START_UP)
        if editable:
            return
        shipped = site / "mmfractal" / ".mim"
        shutil.rmtree(shipped, ignore_errors=True)
        left_out = shutil.ignore_patterns("__pycache__", "gpu_check.py")  # it needs a checkout
        for folder in ("configs", "tools"):
            shutil.copytree(folder, shipped / folder, ignore=left_out)
        shutil.copy("model-index.yml", shipped)


class AnyPythonWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    install_requires=[*REQUIREMENTS, mmcv_requirement()],
    ext_modules=libraries(),
    cmdclass={"build_ext": BuildLibraries, "build_py": BuildPackage, "bdist_wheel": AnyPythonWheel},
)
