"""The steps of run.py that use PyTorch, each run in a process of its own.

A step yields rows. One with a ``status`` of ``failed`` fails the step.
"""

import argparse
import importlib.util
import json
import sys
import traceback
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path
from unittest import SkipTest

import torch

from mmfractal.benchmark.timing import Effort
from mmfractal.ops.diagnosis import diagnose_scan

from . import fusions, suite
from .checks import CHECKS
from .conformance import assert_matches
from .scan_benchmark import Shape, benchmark_scan

# Rehearsals run on the CPU, at sizes that the emulator gets through in seconds.
_REHEARSAL_EFFORT = Effort(warm_ups=0, samples=1)
_REHEARSAL_ARCH = {"embed_dims": 16, "depths": (1, 1)}


def _attempt(name, check):
    torch.manual_seed(0)
    try:
        check()
    except SkipTest as reason:
        return {"name": name, "status": "skipped", "detail": str(reason)}
    except Exception:
        return {"name": name, "status": "failed", "detail": traceback.format_exc()}
    return {"name": name, "status": "passed"}


def environment(device):
    gpu = torch.cuda.get_device_properties(device)
    packages = ("mmengine", "mmcv", "mmdet", "mmpretrain", "mmseg")
    yield {
        "name": gpu.name,
        "capability": f"{gpu.major}.{gpu.minor}",
        "multiprocessors": gpu.multi_processor_count,
        "gpus": torch.cuda.device_count(),
        "torch": torch.__version__,
        "openmmlab": all(map(importlib.util.find_spec, packages)),
    }


def doctor(device):
    for finding in diagnose_scan():
        # A checkout that was never installed has no CPU library, and needs none here.
        if "cpu" not in finding.topic.lower():
            status = "passed" if finding.ok else "failed"
            detail = "; ".join(filter(None, (finding.detail, finding.fix)))
            yield {"name": finding.topic, "status": status, "detail": detail}


def conformance(device):
    for name, case in suite.CASES.items():
        for dtype_name, dtype in suite.DTYPES.items():
            yield _attempt(
                f"{name}, {dtype_name}", partial(suite.assert_conforms, case, dtype, device)
            )
    for (name, case), (dtype_name, dtype) in product(fusions.CASES.items(), suite.DTYPES.items()):
        check = partial(suite.assert_fusions_conform, case, dtype, device)
        yield _attempt(f"fused, {name}, {dtype_name}", check)


def sample(device):
    """What a sanitizer watches. Its memory is not poisoned, which would count as a write."""

    def check(case):
        for dtype in suite.DTYPES.values():
            for plan in suite.plans_for(case):
                assert_matches(suite.run(case, dtype, device, plan), case, dtype)

    for name in suite.SAMPLE:
        yield _attempt(name, partial(check, suite.CASES[name]))
    narrow = torch.bfloat16
    yield _attempt(
        "fused", partial(fusions.assert_conforms, fusions.Case(), narrow, device, narrow)
    )


def checks(device):
    for name, check in CHECKS.items():
        yield _attempt(name, partial(check, device))


def scan(device):
    if device.type == "cpu":
        return benchmark_scan(device, _REHEARSAL_EFFORT, [Shape(2, 7, 32)], cache_bytes=2**16)
    return benchmark_scan(device, Effort())


def _benchmark(device, name):
    from mmfractal.benchmark.workloads import (
        TimedClassifier,  # the other steps do without torchvision
    )

    from . import model_benchmark

    runs = getattr(model_benchmark, name)
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
        return model_benchmark.benchmark_models(device, runs)
    small = {name: partial(TimedClassifier, _REHEARSAL_ARCH) for name in ("peer", "ours")}
    runs = [(case._replace(batch=1, side=32), options) for case, options in runs]
    return model_benchmark.benchmark_models(device, runs, 1, small)


def profile(device):
    from mmfractal.benchmark.workloads import TimedClassifier, Workload

    from .model_benchmark import profile_kernels

    arch, *size = (_REHEARSAL_ARCH, 1, 32) if device.type == "cpu" else ("tiny", 128, 224)
    return profile_kernels(Workload(TimedClassifier(arch), *size, device, torch.bfloat16))


STEPS = {
    **{s.__name__: s for s in (environment, doctor, conformance, sample, checks, scan, profile)},
    "models": partial(_benchmark, name="HEADLINE"),
    "large": partial(_benchmark, name="WITH_SWIN"),
    "compiled": partial(_benchmark, name="COMPILED"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=STEPS)
    parser.add_argument("rows", type=Path, help="the file to write, one JSON object a line")
    parser.add_argument("--emulator", type=Path, help="rehearse with this emulated library")
    options = parser.parse_args()
    with ExitStack() as stack:
        if options.emulator:
            from .emulation import emulated_kernel
            from .rehearsal import pretend_gpu

            stack.enter_context(emulated_kernel(options.emulator))
            stack.enter_context(pretend_gpu())
        elif not torch.cuda.is_available():
            sys.exit("PyTorch sees no GPU. To run without one: make gpu-check ARGS=--rehearse")
        device = torch.device("cpu") if options.emulator else torch.device("cuda", 0)
        file = stack.enter_context(options.rows.open("w"))
        for row in STEPS[options.step](device):
            print(json.dumps(row), file=file, flush=True)  # a later crash keeps the rows so far


if __name__ == "__main__":
    main()
