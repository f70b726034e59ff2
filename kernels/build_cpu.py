"""Compiles the CPU scan into a plain shared library."""

import os
import platform
import shlex
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = Path(__file__).parent

# GCC contracts a * b + c by default, but not in strict ISO mode.
_FLAGS = ["-O3", "-std=c++17", "-fPIC", "-fvisibility=hidden", "-ffp-contract=fast"]
_X86_VARIANTS = {"avx2": ["-mavx2", "-mfma", "-mno-avx512f"], "avx512": ["-mavx512bw", "-mfma"]}
# How the assembler spells VNNI's product at each width. An old one does not know them.
_VNNI = {"avx2": "%{vex%} vpdpbusd", "avx512": "vpdpbusd"}


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX", "c++"))


def _accepts(*flags: str, source: str = "int probe() { return 0; }") -> bool:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probe.cpp").write_text(source)
        command = [*_compiler(), *_FLAGS, *flags, "-shared", "probe.cpp", "-o", "probe.so"]
        try:
            return subprocess.run(command, cwd=folder, capture_output=True).returncode == 0
        except OSError:
            return False


def has_compiler() -> bool:
    """Whether ``CXX``, or else ``c++``, can build a C++17 shared library."""
    return _accepts()


def build_cpu_library(target: Path) -> None:
    """Write the library to ``target``, with each instruction set that the compiler knows."""
    flags = [*_FLAGS, f"-I{SOURCES / 'include'}"]
    if _accepts("-fopenmp", source="#include <omp.h>\nint f() { return omp_get_thread_num(); }"):
        flags.append("-fopenmp")
    variants: dict[str, list[str]] = {"baseline": []}
    if platform.machine() == "x86_64" and _accepts(*_X86_VARIANTS["avx512"]):
        variants |= _X86_VARIANTS
        flags.append("-DSCAN_X86_VARIANTS")

    def run(*arguments: str | Path) -> None:
        subprocess.run([*_compiler(), *flags, *map(str, arguments)], check=True)

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:

        def compile_variant(name: str) -> Path:
            output = Path(folder, f"{name}.o")
            source = SOURCES / "cpu" / "variant.cpp"
            defines = [f"-DSCAN_VARIANT={name}"]
            probe = f'void f() {{ asm("{_VNNI.get(name)} %%ymm0, %%ymm0, %%ymm0" ::); }}'
            if name in _VNNI and _accepts(*variants[name], source=probe):
                defines.append(f'-DSCAN_VNNI="{_VNNI[name]}"')
            run(*variants[name], *defines, "-c", source, "-o", output)
            return output

        objects = list(pool.map(compile_variant, variants))
        target.parent.mkdir(parents=True, exist_ok=True)
        run("-shared", SOURCES / "cpu" / "library.cpp", *objects, "-o", target)
