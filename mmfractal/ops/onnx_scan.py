"""The scan in ONNX's standard operators, as many for any number of tokens.

Each route is cut into chunks of T steps. A channel has one decay, so within a chunk the scan is a
product with the masked C B^T, between two scalings by the accumulated decay. Only the states
between chunks have the state's axis. The chunks of all images form one sequence, which is taken in
tiles of C, so that the work stays in the cache.
"""

from typing import TypeAlias

import numpy as np
from onnxscript import BOOL, FLOAT, INT64, graph, script
from onnxscript import opset18 as op

from .onnx_tables import CHUNK, Integers

Floats: TypeAlias = FLOAT[...]  # of any rank
# A Loop forgets ranks, which a Scan needs.
State: TypeAlias = FLOAT[None, None, None]
States: TypeAlias = FLOAT[None, None, None, None]

_UP_TO_STEP = np.tri(CHUNK, dtype=np.float32)
_UP_TO_ORIGIN = _UP_TO_STEP[3:5].mean(0, keepdims=True)


@script(default_opset=op)
def scan_tiles(
    u: Floats,
    low_rank: Floats,
    step_weight: Floats,
    A: Floats,
    Bs: Floats,
    Cs: Floats,
    gamma: Floats,
    no_slots: Floats,
    tiled_rows: Integers,
    tiled_exists: Floats,
    tiled_links: Integers,
) -> Floats:
    """Each route's output, (tiles, C, K, T, E).

    Args:
        u: (b L, E).
        low_rank, Bs, Cs: (b L K, R or N), where ``step_weight`` (K, R, E) expands the first.
        A: (K, T, E).
        no_slots: zeros (slots, K, N, E).
        tiled_rows, tiled_exists, tiled_links: of ``onnx_tables.tiled``.
    """
    # A step keeps at least exp(-20) of the state, which is 2e-9. Decay is accumulated in both
    # directions from a chunk's origin, halfway through its fifth step. However strong it is, a
    # scale then lies between exp(-70) and exp(70), which leaves float32 a factor of 1e8 to spare.
    least_log_decay, up_to_step = op.Constant(value_float=-20.0), op.Constant(value=_UP_TO_STEP)
    up_to_origin = op.Constant(value=_UP_TO_ORIGIN)
    from_origin, routes = up_to_step - up_to_origin, op.Shape(A, end=1)
    # For v = exp(|x|) + 1/2, log(1 + exp(-|x|)) is 2 atanh(1 / 2v). The fraction below is within a
    # relative 1e-6 of that. ONNX Runtime's Softplus and even its Log are several times slower.
    half, one = op.Constant(value_float=0.49997637), op.Constant(value_float=0.9999993)
    residue, pole = op.Constant(value_float=0.08323375), op.Constant(value_float=0.15359075)

    # ONNX Script loses a function that a body calls, and would hold this one to a body's annotation
    # of its results.
    @graph()
    def tile(state, slots, rows, exists, links):  # type: ignore[no-untyped-def]
        by_route = op.Transpose(rows, perm=[1, 0, 2])
        delta = op.MatMul(op.Gather(low_rank, op.Reshape(by_route, [0, -1])), step_weight)
        delta = op.Reshape(delta, op.Concat(op.Shape(by_route), op.Shape(u, start=1), axis=0))
        delta = op.Transpose(delta, perm=[1, 0, 2, 3])
        v = op.Exp(op.Abs(delta)) + half
        step = op.Relu(delta) + (one + residue / (v * v - pole)) / v  # softplus

        # The steps that fill up a short chunk neither decay nor drive.
        log_decay = op.Clip(step * A, least_log_decay)
        to_origins = op.Exp(op.MatMul(exists * up_to_origin, log_decay))
        scale = op.Exp(op.MatMul(exists * from_origin, log_decay))
        drive = step * op.Gather(u, rows / routes) / scale
        B = op.Transpose(op.Gather(Bs, rows), perm=[0, 1, 3, 2]) * exists
        gains, to_ends = op.MatMul(B, drive), op.Gather(scale, [-1], axis=2)
        count = op.Shape(rows, end=1)

        # An edge begins or ends only between segments, so FHSC costs the Scan within one nothing.
        @graph()
        def segment(  # type: ignore[no-untyped-def]
            _index: INT64, _on: BOOL, first: INT64[1], start: State, saved: States, earlier: States
        ):
            @graph()
            def chunk(before, gain, to_origin, to_end):  # type: ignore[no-untyped-def]
                at_origin = before * to_origin
                return (at_origin + gain) * to_end, at_origin

            left, save, base, source = op.Split(op.GatherND(links, first), num_outputs=4)
            stop = op.Min(first + left, count)
            kept = op.ScatterND(saved, save, start)
            last, own = op.Scan(
                op.GatherND(kept, base) + gamma * op.GatherND(kept, source),
                op.Slice(gains, first, stop),
                op.Slice(to_origins, first, stop),
                op.Slice(to_ends, first, stop),
                body=chunk,
                num_scan_inputs=3,
            )
            return op.Squeeze(stop < count), stop, last, kept, op.Concat(earlier, own, axis=0)

        _stop, later, filled, carried = op.Loop(
            None, True, [0], state, slots, op.Slice(gains, [0], [0]), body=segment
        )
        C = op.Gather(Cs, rows)
        within = op.MatMul(op.MatMul(C, B) * up_to_step, drive)
        y = scale * (within + op.MatMul(C, op.Reshape(carried, [0, 0, 0, 0])))
        return op.Reshape(later, [0, 0, 0]), op.Reshape(filled, [0, 0, 0, 0]), y

    _last, _slots, outputs = op.Scan(
        op.Gather(no_slots, 0), no_slots, tiled_rows, tiled_exists, tiled_links,
        body=tile, num_scan_inputs=3,
    )  # fmt: skip
    return outputs
