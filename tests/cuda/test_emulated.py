"""The CUDA sources, launch code included, run on the CPU through the CUDA binding."""

import math
import mmap
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mmfractal.geometry import curves, register_curve
from mmfractal.ops import fractal_scan
from mmfractal.ops.abi import ScanProblem
from tests.gpu import fusions, suite
from tests.gpu.conformance import Case, assert_matches, differentiate, make_inputs
from tests.gpu.emulation import COMPILER, ORDERS, build_emulated_library, emulated_kernel

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("case", "dtype", "order"),
    [
        # By default each case takes one of the three in turn, and the sample takes them all.
        pytest.param(
            *(case, *settings),
            marks=[pytest.mark.slow] * (place != number % 3 and case not in suite.SAMPLE),
        )
        for number, case in enumerate(suite.CASES)
        for place, settings in enumerate(zip(suite.DTYPES, ORDERS, strict=True))
    ],
)
def test_matches_the_reference(emulated_library, case, dtype, order):
    with emulated_kernel(emulated_library, order):
        suite.assert_conforms(suite.CASES[case], suite.DTYPES[dtype], CPU)


@pytest.mark.parametrize(("dtype", "order"), list(zip(suite.DTYPES, ORDERS, strict=True)))
@pytest.mark.parametrize("case", fusions.CASES)
def test_the_fusions_match_the_reference(emulated_library, case, dtype, order):
    with emulated_kernel(emulated_library, order):
        suite.assert_fusions_conform(fusions.CASES[case], suite.DTYPES[dtype], CPU)


def test_a_registered_curve_matches_the_reference(kernel, monkeypatch):
    monkeypatch.setattr(curves, "_BUILDERS", dict(curves._BUILDERS))
    monkeypatch.setattr(fusions, "CURVE", "shuffled")
    register_curve("shuffled")(lambda h, w: random.Random(0).sample(range(h * w), h * w))
    suite.assert_fusions_conform(fusions.Case(grid=(4, 7)), torch.float32, CPU)


@pytest.mark.parametrize("case", suite.SAMPLE)
def test_order_of_threads_and_blocks_changes_no_bit(emulated_library, case):
    for plan in suite.plans_for(suite.CASES[case]):
        results = []
        for order in ORDERS:
            with emulated_kernel(emulated_library, order), suite.poisoned_memory():
                results.append(suite.run(suite.CASES[case], torch.float32, CPU, plan))
        for other in results[1:]:
            suite.assert_identical(other, results[0])


@settings(max_examples=25)
@given(st.data())
def test_matches_the_reference_on_any_shape_and_edges(emulated_library, data):
    length = data.draw(st.integers(2, 80))
    targets = data.draw(st.lists(st.integers(1, length - 1), min_size=1, max_size=8, unique=True))
    case = Case(
        batch=data.draw(st.integers(1, 2)),
        length=length,
        routes=data.draw(st.integers(1, 3)),
        channels=data.draw(st.integers(1, 70)),
        states=data.draw(st.integers(1, 26)),
        per_state_decay=data.draw(st.booleans()),
        edges=tuple((data.draw(st.integers(0, target - 1)), target) for target in targets),
    )
    with emulated_kernel(emulated_library):
        suite.assert_conforms(case, torch.float32, CPU)


_SANITIZED_RUN = """
import sys, pathlib, torch
from tests.gpu import emulation
from tests.gpu import suite
from tests.gpu import fusions
from tests.gpu.conformance import make_inputs
from mmfractal.ops.operands import Operands
from mmfractal.ops.routes import ExplicitRoutes

kernel, results = emulation.EmulatedKernel(pathlib.Path(sys.argv[1])), []
for index, (name, case) in enumerate(suite.CASES.items()):
    dtype = list(suite.DTYPES.values())[index // 3 % 3]
    arguments, routes, grad_y = make_inputs(case, dtype)
    inputs = Operands(**arguments), ExplicitRoutes(*routes.values())
    for plan in suite.plans_for(case):
        kernel.multiprocessors = suite.PLANS[plan]
        y = kernel.forward(*inputs)
        results.append((name, dtype, {"y": y, **kernel.backward(*inputs, grad_y)._asdict()}))
fused = []
with emulation.emulated_kernel(pathlib.Path(sys.argv[1])) as kernel:
    for index, (name, case) in enumerate(fusions.CASES.items()):
        dtype = list(suite.DTYPES.values())[index % 3]
        kernel.multiprocessors = 10_000 * (index % 2)
        inputs = fusions.make_inputs(case, dtype)
        fused.append((name, dtype, fusions.differentiate(fusions.fused, case, *inputs)))
torch.save((results, fused), sys.argv[2])
"""


@pytest.mark.slow
def test_no_access_is_out_of_bounds_or_misaligned(tmp_path, pytestconfig):
    def runtime(name):
        query = [*COMPILER, f"-print-file-name={name}"]
        return subprocess.run(query, capture_output=True, text=True, check=True).stdout.strip()

    if not Path(runtime("libasan.so")).is_absolute():
        pytest.skip("the compiler has no AddressSanitizer runtime")
    library, saved = build_emulated_library(tmp_path, sanitize=True), tmp_path / "results.pt"
    environment = os.environ | {
        "LD_PRELOAD": f"{runtime('libasan.so')} {runtime('libstdc++.so')}",
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0",
    }
    process = subprocess.run(
        [sys.executable, "-c", _SANITIZED_RUN, library, saved],
        cwd=pytestconfig.rootpath,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr[:4000]
    results, fused = torch.load(saved, weights_only=True)
    assert len(fused) == len(fusions.CASES)
    for name, dtype, values in fused:
        fusions.assert_matches(values, fusions.CASES[name], dtype, storage=dtype)
    assert {name for name, _, _ in results} == set(suite.CASES)
    for name, dtype, values in results:
        assert_matches(values, suite.CASES[name], dtype)


def test_poison_is_nan_in_every_format():
    with suite.poisoned_memory():
        workspace, output = torch.empty(64, dtype=torch.uint8), torch.ones(1).new_empty(5)
    assert output.isnan().all()
    assert all(workspace.view(dtype).isnan().all() for dtype in suite.DTYPES.values())


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_offsets_beyond_32_bits(kernel, axis):
    """delta and B lie in a huge mapping, of which only their own pages are ever touched."""
    case = Case(length=2, routes=2, edges=((0, 1),))
    arguments, routes, grad_y = make_inputs(case)
    for name in ("delta", "B"):
        x = arguments[name]
        strides = list(x.stride())
        strides[axis] = 2**32 + 1024
        no_reserve = 0x4000
        pages = mmap.mmap(-1, 4 * (2**32 + 2048), mmap.MAP_PRIVATE | no_reserve)
        arguments[name] = torch.frombuffer(pages, dtype=x.dtype).as_strided(x.shape, strides)
        arguments[name].copy_(x)
    assert_matches(differentiate(arguments, routes, grad_y, "cpu"), case, torch.float32)


def test_misaligned_inputs_are_copied(kernel):
    case = Case(length=9)
    arguments, routes, grad_y = make_inputs(case, torch.bfloat16)

    def shifted(x):
        return x.new_empty(x.numel() + 1)[1:].view(x.shape).copy_(x)

    arguments = {name: shifted(x) for name, x in arguments.items()}
    assert_matches(differentiate(arguments, routes, shifted(grad_y), "cpu"), case, torch.bfloat16)


@pytest.mark.parametrize("dtype", suite.DTYPES.values())
@pytest.mark.parametrize("name", ["u", "delta", "A", "B"])
def test_nan_stays_in_its_image(kernel, name, dtype):
    arguments, routes, _ = make_inputs(Case(length=37, routes=1), dtype)
    arguments[name].view(-1)[0] = math.nan
    y = fractal_scan(**arguments, **routes)
    assert y[0].isnan().any()
    assert y[1].isnan().any() == (name == "A")


def test_empty_batch_launches_nothing(kernel):
    results = differentiate(*make_inputs(Case(batch=0)), "cpu")
    assert kernel.controls.launches == 0 and not results["A"].any()


def test_launches_on_the_current_device_and_stream(kernel):
    differentiate(*make_inputs(Case(length=5)), "cpu")
    assert kernel.controls.device == kernel.device_index
    assert kernel.controls.stream == kernel.stream_handle


def test_every_launch_is_checked(kernel):
    inputs = make_inputs(Case(batch=1, length=33, routes=1, states=7))
    differentiate(*inputs, "cpu")
    launches = kernel.controls.launches
    assert launches == 4 + 7
    for failing in range(1, launches + 1):
        kernel.controls.launches, kernel.controls.failing_launch = 0, failing
        with pytest.raises(RuntimeError, match=r"failed: \w+: cudaErrorLaunchFailure"):
            differentiate(*inputs, "cpu")
        assert kernel.controls.launches == failing


def test_batch_that_fills_the_device_takes_a_single_pass(kernel):
    kernel.multiprocessors = 2
    launches = []
    for batch in (1, 4):
        arguments, routes, _ = make_inputs(Case(batch=batch))
        kernel.controls.launches = 0
        fractal_scan(**arguments, **routes)
        launches.append(kernel.controls.launches)
    assert launches == [4, 2]


def test_the_fusions_add_one_launch_to_each_pass(kernel):
    kernel.multiprocessors = 0
    fusions.differentiate(fusions.fused, fusions.Case(), *fusions.make_inputs(fusions.Case()))
    assert kernel.controls.launches == (2 + 1) + (6 + 1)


def test_one_huge_image_gives_as_many_blocks_as_a_large_batch(kernel):
    def chunks(batch, length):
        problem = ScanProblem(batch, length, 4, 96, states=6, decays=1, multiprocessors=132)
        return batch * math.ceil(length / kernel.library.mmfractal_chunk_length(problem))

    assert chunks(1, 384**2) == pytest.approx(chunks(128, 56**2), rel=0.05)


def test_long_chunks_have_the_length_that_their_edges_assume(kernel):
    case = suite.CASES["chunks of 40 steps, 6 states"]
    problem = ScanProblem(case.batch, case.length, case.routes, case.channels, case.states, 1)
    problem.multiprocessors = suite.PLANS["long chunks"]
    assert kernel.library.mmfractal_chunk_length(problem) == 40
