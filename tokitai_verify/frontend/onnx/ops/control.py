"""Ops whose attributes are graphs. The way through them must be known at import."""

from collections.abc import Sequence

import numpy as np

from tokitai_verify.algebra import shapes
from tokitai_verify.algebra.expr import Const
from tokitai_verify.errors import InputError
from tokitai_verify.frontend import library as lib
from tokitai_verify.frontend.lengths import axis_of, position
from tokitai_verify.frontend.onnx.call import Call, Converter, fixed, rounds
from tokitai_verify.frontend.onnx.ops.moves import reshaped, sliced
from tokitai_verify.frontend.onnx.values import Known, Value
from tokitai_verify.frontend.tensor import Tensor


def _holds(call: Call, condition: Known) -> bool:
    if condition.dtype != np.bool_ or condition.array.size != 1:
        raise InputError("its condition must be one truth value")
    return not call.sizes.decide(condition.expressions.item() - 1, "its condition")


def _if(call: Call) -> list[Value]:
    return call.run(call.get("then_branch" if _holds(call, call.known(0)) else "else_branch"), [])


def stacked(call: Call, parts: Sequence[Value], axis: int = 0) -> Tensor:
    return lib.concat([call.context.tensor(part).unsqueeze(axis) for part in parts], axis)


def _scan(call: Call) -> list[Value]:
    def each(attribute: str, count: int) -> list[int]:
        return list(call.get(attribute) or [0] * count)

    def item(x: Value, axis: int, place: int) -> Value:
        row = sliced(call, x, axis, place, 1)
        return reshaped(call, row, [*x.shape[:axis], *x.shape[axis + 1 :]])

    if call.version < 9:
        raise InputError("its form in opset 8, with a batch axis, is not supported")
    values, count = [call.value(n) for n in range(len(call.values))], call.get("num_scan_inputs")
    if not 0 < count <= len(values):
        raise call.refuse("num_scan_inputs")
    state, scanned = values[:-count], values[-count:]
    axes = [
        position(n, x.ndim) for n, x in zip(each("scan_input_axes", count), scanned, strict=True)
    ]
    length, *others = fixed(
        [x.shape[n] for x, n in zip(scanned, axes, strict=True)], "a scanned axis"
    )
    for other in others:
        shapes.require_equal(Const(length), axis_of(other), "its scanned axes must agree")
    if not length:
        raise InputError("a scan along an empty axis is not supported")
    rows, inputs = [], list(zip(scanned, axes, each("scan_input_directions", count), strict=True))
    for n in rounds(length):
        items = [item(x, axis, length - 1 - n if back else n) for x, axis, back in inputs]
        results = call.run(call.get("body"), [*state, *items])
        rows.append(results[len(state) :])
        state = results[: len(state)]
    layouts = (each(name, len(rows[0])) for name in ("scan_output_axes", "scan_output_directions"))
    outputs = zip(zip(*rows, strict=True), *layouts, strict=True)
    return [*state, *(stacked(call, xs[::-1] if back else xs, axis) for xs, axis, back in outputs)]


def _loop(call: Call) -> list[Value]:
    trips = call.array(0).item() if call.has(0) else None
    if not call.has(1):
        if trips is None:
            raise InputError("it has no trip count and no condition, and so never ends")
        rounds(trips)
    going = call.known(1) if call.has(1) else Known(True)
    state, rows = [call.value(n) for n in range(2, len(call.values))], list[list[Value]]()
    while (trips is None or len(rows) < trips) and _holds(call, going):
        again, *results = call.run(call.get("body"), [Known(np.int64(len(rows))), going, *state])
        if call.has(1) and not isinstance(again, Known):
            raise InputError("a condition that is computed from data is not supported")
        going = again if call.has(1) and isinstance(again, Known) else going
        rows.append(results[len(state) :])
        state = results[: len(state)]
    return [*state, *(stacked(call, parts) for parts in zip(*rows, strict=True))]


CONVERTERS: dict[str, Converter] = {"If": _if, "Scan": _scan, "Loop": _loop}
