"""Builds the CUDA scan, checks it on this machine's GPU, benchmarks it and writes one report.

It needs PyTorch, torchvision and nvcc, and takes under ten minutes. Every step is a process
of its own, since a CUDA fault spoils the process in which it happens.
"""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from kernels.build_cuda import CudaBuildError, build_cuda_library, find_nvcc, kernel_resources
from tests.synthetic import SMALL_EXAMPLES, offline_options

from .ports import free_port

Result = dict[str, Any]

ROOT = Path(__file__).resolve().parents[2]
STEPS = (
    *("doctor", "models", "scan", "conformance", "training", "checks"),
    *("compiled", "large", "profile", "sanitizer"),
)
#: Deterministic algorithms may refuse cuBLAS unless this was set before its first use.
DETERMINISTIC_CUBLAS = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
_SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck", "initcheck")
_TRAINING_STEPS = 20
# The made-up data sets are too small for more.
_MOST_RANKS = 2
# Its focal loss takes another branch on a GPU. It is too large for a rehearsal.
_RETINANET = ROOT / "configs/examples/retinanet.py"
_WRITE_DATA = """
import pathlib, sys
from tests.synthetic import write_example_data
write_example_data(*map(pathlib.Path, sys.argv[1:]))
"""


def _skipped(reason: str) -> Result:
    return {"status": "skipped", "detail": reason}


class Check:
    """One run. Logs and builds go to ``folder``, and the results to ``report`` as they come."""

    def __init__(self, report: Path, folder: Path, rehearse: bool, seconds: float) -> None:
        self.report, self.folder, self.rehearse = report, folder, rehearse
        self.start = time.monotonic()
        self.deadline = self.start + seconds
        self.results: dict[str, Result] = {}
        self.library = folder / "libmmfractal_cuda.so"
        paths = filter(None, (str(ROOT), os.environ.get("PYTHONPATH")))
        self.environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(paths),
            "MMFRACTAL_BACKEND": "",
            "MMFRACTAL_CUDA_LIBRARY": str(self.library),
            "OMP_NUM_THREADS": "1",
        }

    def command(self, *arguments: str | Path, **variables: str) -> Result:
        """Run a program until it ends or the time is up."""
        remaining = self.deadline - time.monotonic()
        if remaining <= 0:
            return {"status": "failed", "detail": "the time was up before it started"}
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            process = subprocess.Popen(
                arguments,
                cwd=ROOT,
                env=self.environment | variables,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
            try:
                outcome = f"exit status {process.wait(remaining)}"
            except subprocess.TimeoutExpired:
                outcome = "the time was up"
                process.send_signal(signal.SIGTERM)  # a launcher then ends its workers
                with suppress(subprocess.TimeoutExpired):
                    process.wait(5)
                process.kill()
                process.wait()
            log.seek(0)
            output = log.read()
        if outcome == "exit status 0":
            return {"status": "passed"}
        if len(output) > 6000:  # a sanitizer's first complaint matters, and Python's last
            output = f"{output[:2000]}\n[...]\n{output[-4000:]}"
        return {"status": "failed", "detail": f"{outcome}\n{output}"}

    def step(self, name: str, prefix: Sequence[str] = (), **variables: str) -> Result:
        """Run a step of steps.py."""
        with tempfile.NamedTemporaryFile("r", dir=self.folder) as file:
            command = [*prefix, sys.executable, "-m", "tests.gpu.steps", name, file.name]
            if self.rehearse:
                command += ["--emulator", str(self.folder / "libmmfractal_emulated.so")]
            result = self.command(*command, **variables)
            result["rows"] = [json.loads(line) for line in file if line.endswith("\n")]
        if any(row.get("status") == "failed" for row in result["rows"]):
            result["status"] = "failed"
        return result

    def build(self, capability: str) -> Result:
        try:
            if not (nvcc := find_nvcc()):
                reason = "no nvcc; set CUDA_HOME, or pip install 'cuda-toolkit[nvcc,nvvm,crt]'"
                return _skipped(reason) if self.rehearse else {"status": "failed", "detail": reason}
            output = build_cuda_library(self.library, nvcc, capability, ["-Xptxas", "-v"])
        except CudaBuildError as error:
            return {"status": "failed", "detail": str(error)}
        kernels = [usage._asdict() for usage in kernel_resources(output)]
        return {"status": "passed", "nvcc": str(nvcc), "kernels": kernels}

    def sanitize(self, tool: str) -> Result:
        folders = [*os.get_exec_path(), *([str(nvcc.parent)] if (nvcc := find_nvcc()) else [])]
        if not (program := shutil.which("compute-sanitizer", path=os.pathsep.join(folders))):
            return _skipped("compute-sanitizer is not installed")
        # PyTorch provokes harmless API errors, and its cache of memory would hide overruns.
        prefix = [program, f"--tool={tool}", "--error-exitcode=1", "--report-api-errors=no"]
        result = self.step("sample", prefix, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
        if "Device not supported" in result.get("detail", ""):
            return _skipped("compute-sanitizer does not support this device")
        return result

    def train(self, config: Path, ranks: int = 1) -> Result:
        data, work = (self.folder / config.stem / name for name in ("data", "work"))
        data.mkdir(parents=True)
        result = self.command(sys.executable, "-c", _WRITE_DATA, config, data)
        if result["status"] != "passed":
            return result
        # --standalone would look the host's name up, which can hang without a network.
        address = ("--master-addr=127.0.0.1", f"--master-port={free_port()}")
        launcher = ("-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *address)
        return {"ranks": ranks} | self.command(
            *(sys.executable, *launcher, "tools/train.py", config, "--launcher", "pytorch"),
            *("--amp", "--max-steps", str(_TRAINING_STEPS)),
            *("--data-root", data, "--work-dir", work),
            *offline_options(config),
        )

    def run(self, jobs: dict[str, Callable[[], Result]]) -> bool:
        """Run ``jobs`` side by side, and return whether none has failed."""

        def timed(job: Callable[[], Result]) -> Result:
            start = time.monotonic()
            result, end = job(), time.monotonic()
            return result | {"seconds": round(end - start, 1), "ended_at": round(end - self.start)}

        workers = 1 if self.rehearse else max(2, min(6, (os.cpu_count() or 1) // 2))
        with ThreadPoolExecutor(workers) as pool:
            for name, result in zip(jobs, pool.map(timed, jobs.values()), strict=True):
                self.results[name] = result
                print(_summary(name, result), flush=True)
                self.write(finished=False)
        return all(self.results[name]["status"] != "failed" for name in jobs)

    def write(self, finished: bool) -> bool:
        """Write the report, and return whether the check has passed."""
        passed = finished and all(step["status"] != "failed" for step in self.results.values())
        seconds = round(time.monotonic() - self.start)
        report = {"passed": passed, "rehearsal": self.rehearse, "seconds": seconds}
        self.report.parent.mkdir(parents=True, exist_ok=True)
        self.report.write_text(json.dumps(report | {"steps": self.results}, indent=1) + "\n")
        return passed


def _summary(name: str, result: Result) -> str:
    lines = [f"{name}: {result['status']} ({result['seconds']} s) {result.get('detail', '')}"]
    for row in result.get("rows", ()):
        if row.get("status") == "passed":
            continue
        figures = [f"{key} {value:.4g}" for key, value in row.items() if isinstance(value, float)]
        misses = [f"MISSED {goal}" for goal, met in row.get("targets_met", {}).items() if not met]
        detail = re.findall(r".+", row.get("detail", ""))[-1:]
        words = [*filter(None, [row.get("status")]), *detail, *figures, *misses]
        lines.append(f"  {row['name']}{': ' * bool(words)}{', '.join(words)}")
    if len(lines) > 20:
        lines[20:] = [f"  and {len(lines) - 20} more, in the report"]
    return "\n".join(line.rstrip() for line in lines)


def _run_all(check: Check, chosen: Sequence[str]) -> None:
    emulator = partial(check.command, sys.executable, "-m", "tests.gpu.emulation", check.folder)
    if check.rehearse and not check.run({"emulator": emulator}):
        return
    if not check.run({"environment": partial(check.step, "environment")}):
        return
    (machine,) = check.results["environment"]["rows"]
    if not check.run({"build": partial(check.build, machine["capability"])}):
        return

    def steps(*names: str, **variables: str) -> dict[str, Callable[[], Result]]:
        return {name: partial(check.step, name, **variables) for name in names if name in chosen}

    # Whatever is timed has the GPU to itself. The figures come first, since time may run out.
    for name in ("doctor", "models", "scan"):
        check.run(steps(name))
    untimed = steps("conformance", **DETERMINISTIC_CUBLAS)
    if "compiled" in chosen and not check.rehearse:  # fills the compiler's cache meanwhile
        untimed["compiling"] = lambda: check.step("compiled") | {"rows": []}
    if "training" in chosen and not machine["openmmlab"]:
        untimed["training"] = lambda: _skipped("the OpenMMLab packages are not installed")
    elif "training" in chosen:
        ranks = min(machine["gpus"], _MOST_RANKS)
        for path in SMALL_EXAMPLES if check.rehearse else (_RETINANET, *SMALL_EXAMPLES):
            untimed[f"training {path.stem}"] = partial(check.train, path, ranks)
    check.run(untimed)
    check.run(steps("checks", **DETERMINISTIC_CUBLAS))  # one of them needs most of the memory
    for name in ("compiled", "large", "profile"):
        check.run(steps(name))
    if "sanitizer" in chosen:  # the slowest by far
        check.run({tool: partial(check.sanitize, tool) for tool in _SANITIZER_TOOLS})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "work_dirs" / "gpu-check.json")
    parser.add_argument("--only", nargs="+", choices=STEPS, default=STEPS, help="steps to run")
    parser.add_argument("--seconds", type=float, help="time limit (570, or 1800 in a rehearsal)")
    parser.add_argument(
        "--rehearse", action="store_true", help="run on the CPU, through the emulator"
    )
    options = parser.parse_args()
    seconds = options.seconds or (1800 if options.rehearse else 570)
    with tempfile.TemporaryDirectory() as folder:
        check = Check(options.out, Path(folder), options.rehearse, seconds)
        _run_all(check, options.only)
        passed = check.write(finished=True)
    subject = "The rehearsal, whose timings mean nothing," if options.rehearse else "The check"
    print(f"{subject} {'passed' if passed else 'FAILED'}. Report: {options.out}")
    return 0 if passed else 1
