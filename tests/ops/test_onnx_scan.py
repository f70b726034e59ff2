"""The scan's ONNX operators against the float64 loop, far beyond the weights of a trained model."""

import onnx
import onnxruntime
import pytest
import torch

from mmfractal.ops import MixerOperands, mixer_scan, onnx_tables, using_backend
from mmfractal.ops.mixer import mixer_scan_op
from mmfractal.ops.onnx_translation import OPSET, translations

GRID, CHANNELS, RANK, STATES = (7, 10), 8, 2, 6


def operands(step=0.0, spread=1.0, rate=1.0, size=1.0, gamma=0.7, batch=3):
    """Without D, so that the scan alone decides the result. ``step`` is before the softplus."""
    generator, length = torch.Generator().manual_seed(0), GRID[0] * GRID[1]

    def normal(*shape):
        return torch.randn(shape, generator=generator)

    return MixerOperands(
        size * normal(batch, length, CHANNELS),
        normal(batch, length, 4, RANK + 2 * STATES),
        spread * normal(4, CHANNELS, RANK),
        -rate * normal(4, CHANNELS, 1).exp(),
        torch.zeros(4, CHANNELS),
        step + normal(4, CHANNELS),
        torch.tensor(gamma),
        1 + normal(CHANNELS) / 10,
        normal(CHANNELS),
    )


class Scan(torch.nn.Module):
    def __init__(self, rule):
        super().__init__()
        self.rule = rule

    def forward(self, *given):
        return mixer_scan_op(*given, "hilbert", self.rule, "fractal", *GRID, 1e-5, False)[0]


class ExportedScan:
    """Its weights are inputs. Its tiles have five chunks, and so cut both segments and images."""

    def __init__(self, rule):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(onnx_tables, "_TILE_VALUES", 5 * 4 * onnx_tables.CHUNK * CHANNELS)
            options = {"opset_version": OPSET, "custom_translation_table": translations()}
            proto = torch.onnx.export(Scan(rule).eval(), operands(), **options).model_proto
        onnx.checker.check_model(proto, full_check=True)
        self.rule, self.session = rule, onnxruntime.InferenceSession(proto.SerializeToString())

    def __call__(self, given):
        feeds = {i.name: x.numpy() for i, x in zip(self.session.get_inputs(), given, strict=True)}
        return torch.from_numpy(self.session.run(None, feeds)[0])

    def assert_exact(self, given):
        wide = MixerOperands(*(x.double() for x in given))
        with using_backend("reference"):
            expected = mixer_scan(wide, GRID, curve="hilbert", rule=self.rule, rope="fractal")
        torch.testing.assert_close(self(given).double(), expected, rtol=0, atol=1e-4)


@pytest.fixture(scope="module")
def scan():
    return ExportedScan("hilbert")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"step": -5.0, "gamma": -3.0},
        {"step": 10.0, "rate": 2.0},  # about the strongest decay that is not cut off
        {"step": 1e3, "rate": 1e3},
        {"step": 1e4, "size": 100.0},
        {"spread": 30.0},  # steps that keep all of the state, beside those that keep none
        {"spread": 30.0, "size": 1e-4},
        {"step": -20.0, "rate": 1e8, "size": 1e8},  # where log(1 + exp(x)) is 0 in float32
        {"step": -200.0},
        {"rate": 0.0},
    ],
    ids=str,
)
def test_any_step_size_and_decay(scan, options):
    scan.assert_exact(operands(**options))


def test_a_token_that_forgets_all_is_untouched_by_far_larger_neighbours(scan):
    given = operands(step=30.0, rate=10.0)
    given.u[:, ::3] /= 300
    scan.assert_exact(given)


def test_products_too_large_for_the_scales_give_no_number(scan):
    assert scan(operands(step=1e4, size=1e8)).isnan().all()


def test_no_image_reaches_another(scan):
    given = operands()
    clean = scan(given)
    given.u[1] = torch.nan
    assert torch.equal(scan(given)[::2], clean[::2])


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["random", "uniform", None])
def test_other_edges(rule):
    ExportedScan(rule).assert_exact(operands(step=-3.0))
