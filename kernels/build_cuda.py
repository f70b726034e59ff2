"""Compiles the CUDA scan into a plain shared library. Needs ``nvcc``, but no GPU."""

import argparse
import ctypes
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .build_cpu import has_compiler

SOURCES = Path(__file__).parent

_TURING = 75
# What `make quickstart` and `make test` build where they see no GPU.
_QUICK_BUILD = {80}
# Code for x.0 runs on every x.y, but leaves half the float32 units of an 8.6 idle.
_WORTH_THEIR_OWN_IMAGE = (86,)
# PyTorch's names for whole generations.
_GENERATIONS = {
    "turing": "7.5+PTX",
    "ampere": "8.0;8.6+PTX",
    "ada": "8.9+PTX",
    "hopper": "9.0+PTX",
    "blackwell": "10.0;12.0+PTX",
}
_FLAGS = [
    *("-O3", "-std=c++17", "-ftz=true", "-shared"),
    *("-Xcompiler", "-fPIC,-fvisibility=hidden"),
    # PyTorch brings a CUDA runtime of its own, perhaps of another release. Ours stays private.
    *("-cudart=static", "-Xlinker", "--exclude-libs,ALL"),
]


class CudaBuildError(RuntimeError):
    """The CUDA library cannot be built. The message gives the cause and the way out."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}\nTo install without the CUDA kernel, set MMFRACTAL_CUDA=0.")


class Architecture(NamedTuple):
    number: int  # 90 for compute capability 9.0
    ptx: bool = False  # also embed code that the driver can compile for newer GPUs


class Resources(NamedTuple):
    name: str  # mangled
    architecture: int
    registers: int
    spilled_bytes: int


def find_nvcc() -> Path | None:
    """``CUDACXX``, or else the first in ``CUDA_HOME``, on ``PATH``, in NVIDIA's compiler wheel
    or in the toolkit's usual folder."""
    if named := os.environ.get("CUDACXX"):
        if not (found := shutil.which(named)):
            raise CudaBuildError(f"CUDACXX is {named!r}, which is not a program.")
        return Path(found)
    folders = [Path(home, "bin")] if (home := os.environ.get("CUDA_HOME")) else []
    folders += map(Path, os.get_exec_path())
    # An isolated build hides the target environment from sys.path, but not from sysconfig.
    for packages in (sysconfig.get_path("platlib"), *sys.path):
        folders += sorted(Path(packages).glob("nvidia/cu[0-9]*/bin"), reverse=True)
    folders.append(Path("/usr/local/cuda/bin"))
    found = shutil.which("nvcc", path=os.pathsep.join(map(str, folders)))
    return Path(found) if found else None


def lacks_nvcc_for_gpu() -> bool:
    """Whether this machine has an NVIDIA GPU, but nothing to compile its kernel with."""
    if os.environ.get("MMFRACTAL_CUDA") == "0" or find_nvcc() or not shutil.which("nvidia-smi"):
        return False
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True)
    return listing.returncode == 0 and listing.stdout.startswith("GPU")


def known_architectures(nvcc: Path) -> list[int]:
    """Those that this compiler can generate code for, in ascending order."""
    listing = _run([nvcc, "--list-gpu-arch"])
    return sorted({int(number) for number in re.findall(r"compute_(\d+)", listing)})


def choose_architectures(known: Sequence[int], request: str | None) -> list[Architecture]:
    """Those of ``request``, a ``TORCH_CUDA_ARCH_LIST``; by default every GPU since Turing."""
    if not request or not request.strip():
        usable = [number for number in known if number >= _TURING]
        oldest_of_major = {number // 10: number for number in reversed(usable)}
        numbers = sorted({*oldest_of_major.values(), *set(_WORTH_THEIR_OWN_IMAGE) & set(usable)})
        return [Architecture(number, ptx=number == numbers[-1]) for number in numbers]

    spelled_out = re.sub(r"[a-z]{3,}", lambda m: _GENERATIONS.get(m[0], m[0]), request.lower())
    wants_ptx: dict[int, bool] = {}
    for entry in re.findall(r"[^\s;,]+", spelled_out.lower()):
        # The kernels use no instruction that needs a suffix such as that of 9.0a.
        match = re.fullmatch(r"(\d+)\.(\d)[af]?((?:\+ptx)*)", entry)
        if not match or (number := int(match[1] + match[2])) not in known:
            choices = ", ".join(f"{number / 10}" for number in known)
            raise CudaBuildError(
                f"TORCH_CUDA_ARCH_LIST names {entry!r}, but this nvcc knows only {choices}."
            )
        wants_ptx[number] = wants_ptx.get(number, False) or bool(match[3])
    return [Architecture(*item) for item in sorted(wants_ptx.items())]


def build_cuda_library(
    target: Path, nvcc: Path, architectures: str | None = None, flags: Sequence[str] = ()
) -> str:
    """Write the library to ``target`` and return what the compiler printed.

    Args:
        architectures: overrides ``TORCH_CUDA_ARCH_LIST``.
        flags: further options for ``nvcc``.
    """
    request = architectures or os.environ.get("TORCH_CUDA_ARCH_LIST")
    command: list[str | Path] = [nvcc, *_FLAGS, *flags, f"-I{SOURCES / 'include'}"]
    for number, ptx in choose_architectures(known_architectures(nvcc), request):
        codes = [f"sm_{number}", *[f"compute_{number}"] * ptx]
        command += [f"-gencode=arch=compute_{number},code={code}" for code in codes]
    command.append(f"--threads={os.environ.get('MAX_JOBS') or 0}")  # 0: one for each core
    # The wheel keeps its libraries in lib, while its nvcc looks in lib64.
    command.append(f"-L{nvcc.resolve().parents[1] / 'lib'}")

    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        built = Path(folder, target.name)
        output = _run([*command, SOURCES / "cuda" / "library.cu", "-o", built])
        built.replace(target)  # a running process keeps the library that it has loaded
    return output


def needs_building(target: Path, nvcc: Path) -> bool:
    """Whether ``target`` is missing, or lacks an architecture of ``TORCH_CUDA_ARCH_LIST``.

    Without that list, one that was built for chosen GPUs stays, but not a quick build.
    """
    try:
        listing = ctypes.CDLL(str(target.absolute())).mmfractal_architectures
    except (AttributeError, OSError):
        return True
    listing.restype = ctypes.c_char_p
    built = {int(code) // 10 for code in listing().split(b",")}
    if not (request := os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip()):
        return built == _QUICK_BUILD
    wanted = choose_architectures(known_architectures(nvcc), request)
    return any(architecture.number not in built for architecture in wanted)


def kernel_resources(output: str) -> list[Resources]:
    """What each kernel uses, from the output of a build with ``-Xptxas -v``."""
    pattern = r"entry function '(\w+)' for 'sm_(\d+)'.*?(\d+) bytes spill stores.*?Used (\d+) reg"
    return [
        Resources(name, int(architecture), int(registers), int(spilled))
        for name, architecture, spilled, registers in re.findall(pattern, output, re.DOTALL)
    ]


def _run(command: Sequence[str | Path]) -> str:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        raise CudaBuildError(f"{' '.join(map(str, command))} failed:\n{result.stdout}")
    return result.stdout


def _main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", type=Path)
    parser.add_argument("--if-needed", action="store_true", help="keep a library that is complete")
    options = parser.parse_args()
    if os.environ.get("MMFRACTAL_CUDA") == "0" or not (nvcc := find_nvcc()) or not has_compiler():
        return
    if not options.if_needed or needs_building(options.target, nvcc):
        print(build_cuda_library(options.target, nvcc), end="")


if __name__ == "__main__":
    try:
        _main()
    except CudaBuildError as error:
        sys.exit(f"error: {error}")
