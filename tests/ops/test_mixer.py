import pytest
import torch

from mmfractal.ops.backends import require_kernel
from mmfractal.ops.mixer import mixer_scan_op
from tests.gpu import fusions
from tests.gpu.fusions import CASES, Case, differentiate, fused, make_inputs
from tests.gpu.suite import assert_identical, poisoned_memory

LAYOUT = ("hilbert", "hilbert", "fractal", *Case().grid, fusions.EPS)
PREFETCHED = Case(batch=1, grid=(20, 23), channels=150, rank=4)


@pytest.mark.parametrize("instruction_set", ["baseline", "avx2", "avx512"])
def test_each_instruction_set_matches_the_reference(monkeypatch, instruction_set):
    if instruction_set not in require_kernel(torch.device("cpu")).instruction_sets:
        pytest.skip(f"this processor has no {instruction_set}")
    monkeypatch.setenv("MMFRACTAL_CPU_ISA", instruction_set)
    for case in (*CASES.values(), PREFETCHED):
        with poisoned_memory():
            fusions.assert_conforms(case)


@pytest.mark.parametrize("case", CASES)
def test_the_portable_back_end_matches_the_reference(monkeypatch, case):
    monkeypatch.setenv("MMFRACTAL_BACKEND", "portable")
    fusions.assert_conforms(CASES[case])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_inputs(dtype):
    fusions.assert_conforms(Case(), dtype)


def test_the_thread_count_changes_no_bit():
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(differentiate(fused, Case(), *make_inputs(Case())))
    finally:
        torch.set_num_threads(before)
    # PyTorch's own sums over tokens do depend on it.
    del results[0]["norm_weight"], results[0]["norm_bias"], results[0]["step_weight"]
    assert_identical(results[1], results[0])


def test_opcheck():
    operands = [x.requires_grad_() for x in make_inputs(Case())[0]]
    torch.library.opcheck(mixer_scan_op, (*operands, *LAYOUT, True))


def test_a_call_that_kept_nothing_is_still_differentiable():
    def forgetful(case, operands):
        return mixer_scan_op(*operands, *LAYOUT, False)[0]

    results = differentiate(forgetful, Case(), *make_inputs(Case()))
    fusions.assert_matches(results, Case(), torch.float32)


def test_an_empty_batch_gives_zero_gradients():
    results = differentiate(fused, Case(), *make_inputs(Case(batch=0)))
    assert results["y"].shape == (0, 45, 40)
    assert not results["step_weight"].any()


@pytest.mark.parametrize("name", ["u", "projected", "A", "norm_bias"])
def test_a_wrong_shape_never_reaches_the_library(name):
    operands, _ = make_inputs(Case())
    with pytest.raises(ValueError, match=f"{name} must have shape"):
        fused(Case(), operands._replace(**{name: getattr(operands, name)[..., 1:]}))
