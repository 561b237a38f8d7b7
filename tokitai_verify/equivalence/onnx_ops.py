"""The core ops in ONNX's: one row for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from onnx import helper

from tokitai_verify.algebra.domains import NATIVE, TensorType
from tokitai_verify.algebra.expr import ONE, ZERO, App, Const, Expr, flatten
from tokitai_verify.algebra.types import from_bits, is_float, is_foreign
from tokitai_verify.algebra.viewed import underlying
from tokitai_verify.equivalence import onnx_functions as scalar
from tokitai_verify.equivalence.onnx_writer import Value, Writer
from tokitai_verify.errors import InputError
from tokitai_verify.graph import (
    covers,
    indexing,
    leaves,
    moves,
    pointwise,
    products,
    reductions,
    staged,
    views,
)
from tokitai_verify.graph.group import Group
from tokitai_verify.graph.op import Op, put

Typed = tuple[Value, TensorType]


@dataclass(frozen=True)
class Use:
    """An op, with its operands and their types, and the type of its result."""

    op: Any
    args: Sequence[Value]
    types: Sequence[TensorType]
    result: TensorType


Row = Callable[[Writer, Use], Value]


def expressible(type: TensorType) -> TensorType:
    """Complex and quantised numbers are written as the parts that they are stored as."""
    if (stored := underlying(type)).domain not in NATIVE:
        raise InputError(f"ONNX has no element type for {type.domain}")
    return stored


def exported(w: Writer, op: Op, operands: Sequence[Typed]) -> Typed:
    types = [type for _, type in operands]
    expressible(result := op.infer(types))
    if type(op) not in ROWS:
        raise InputError(f"ONNX has no op for {op}")
    return ROWS[type(op)](w, Use(op, [x for x, _ in operands], types, result)), result


def _moved(w: Writer, op: str, xs: Sequence[Value], *rest: Value, **attributes: Any) -> Value:
    """ONNX Runtime moves elements of any type that NumPy has."""
    carried = [w.common(x) if is_foreign(x.dtype) else x for x in xs]
    return w.cast(w.node(op, *carried, *rest, **attributes), xs[0].dtype)


def _transposed(w: Writer, x: Value, order: Sequence[int]) -> Value:
    return x if list(order) == sorted(order) else _moved(w, "Transpose", [x], perm=order)


def _filled(w: Writer, pattern: int, type: TensorType) -> Value:
    one = w.constant(from_bits(pattern, type.domain.storage), type.domain.dtype)
    return _moved(w, "Expand", [one], w.sizes(*type.shape)) if type.shape else one


def _slice(w: Writer, use: Use) -> Value:
    """A backward slice is a forward one reversed, for ONNX counts a negative end from the back."""
    op, axes, stride = use.op, w.constant([use.op.axis]), abs(use.op.step)
    first = op.start if op.step > 0 else op.start - (op.length - 1) * stride
    bounds = w.size(first), w.size(first + op.length * stride)
    x = _moved(w, "Slice", use.args, *bounds, axes, w.constant([stride]))
    if op.step > 0:
        return x
    return _moved(w, "Slice", [x], w.constant([-1]), w.constant([-(2**63)]), axes, w.constant([-1]))


def _pad(w: Writer, use: Use) -> Value:
    """ONNX Runtime reflects only once, so a fixed axis is padded by its indices."""
    op, (x, *value) = use.op, use.args
    length, *sides = map(w.number, (use.types[0].shape[op.axis], op.before, op.after))
    if not value and length and None not in sides:
        places = np.pad(np.arange(length), np.array(sides), op.mode)
        return _moved(w, "Gather", [x], w.constant(places), axis=op.axis)
    filler = w.common(value[0]) if value else 0
    # ONNX Runtime's optimiser breaks a Pad that names its axes, if a Transpose comes before it.
    none = (ZERO,) * len(use.result.shape)
    widths = w.sizes(*put(none, op.axis, op.before), *put(none, op.axis, op.after))
    return w.cast(w.node("Pad", w.common(x), widths, filler, mode=op.mode), x.dtype)


def _windows(w: Writer, use: Use) -> Value:
    op, rank = use.op, len(use.result.shape)
    starts = w.node("Range", 0, w.scalar(use.result.shape[op.axis] * op.stride), op.stride)
    places = w.node("Add", w.node("Unsqueeze", starts, [1]), np.arange(op.size) * op.dilation)
    order = [*(axis for axis in range(rank) if axis != op.axis + 1), op.axis + 1]
    return _transposed(w, _moved(w, "Gather", use.args, places, axis=op.axis), order)


def _reindex(w: Writer, use: Use) -> Value:
    """A gather from the flattened operand. No subscript divides a negative number."""
    shape, axis_of = use.result.shape, staged.by_counter(range(len(use.result.shape)))

    def value(node: Expr) -> Value:
        if node.free.isdisjoint(axis_of):
            return w.scalar(node)
        if isinstance(node, App):
            return w.node(node.op.title(), *map(value, node.args))
        axis = axis_of[str(node.head())]
        counts = w.node("Range", w.scalar(ZERO), w.scalar(shape[axis]), 1)
        return w.node(
            "Reshape", counts, w.sizes(shape[axis], *[ONE] * len(shape[axis + 1 :])), allowzero=1
        )

    offsets = w.node("Expand", value(flatten(use.op.places, use.types[0].shape)), w.sizes(*shape))
    return _moved(w, "Gather", [_moved(w, "Reshape", use.args, w.constant([-1]))], offsets)


def _scatter(w: Writer, use: Use) -> Value:
    (x, places, updates), combine = use.args, use.op.combine
    choosing = combine in ("max", "min")
    data, updates = (scalar.in_order(w, y) if choosing else w.common(y) for y in (x, updates))
    how = "none" if combine == "set" else combine
    result = w.node("ScatterElements", data, places, updates, axis=use.op.axis, reduction=how)
    return scalar.from_order(w, result, x.dtype) if choosing else w.cast(result, x.dtype)


def _top_k(w: Writer, use: Use) -> Value:
    x, op = scalar.in_order(w, use.args[0]), use.op
    return w.node("TopK", x, w.constant([op.k]), to="i8", axis=op.axis, largest=int(op.largest))


def _mat_mul(w: Writer, use: Use) -> Value:
    factors, turned = [], (use.op.transpose_a, use.op.transpose_b)
    for x, type, turns in zip(use.args, use.types, turned, strict=True):
        *batch, rows, columns = range(len(type.shape))
        factors.append(_transposed(w, x, [*batch, columns, rows]) if turns else x)
    return scalar.plain("MatMul", w, *factors)


def _total(op: str, w: Writer, use: Use) -> Value:
    (x,), axes = use.args, w.constant([use.op.axis])
    return w.cast(w.node(op, w.common(x), axes, keepdims=int(use.op.keep)), x.dtype)


def _extreme(op: str, empty: int, w: Writer, use: Use) -> Value:
    """The extreme of nothing is that of the type, which may be narrower than the one used."""
    (x,), axes = use.args, w.constant([use.op.axis])
    found = w.node(f"Reduce{op}", scalar.in_order(w, x), axes, keepdims=int(use.op.keep))
    if found.dtype != x.dtype and x.dtype != np.uint64:
        found = w.node(op, found, use.result.domain.extremes[empty])
    return scalar.from_order(w, found, x.dtype)


def _position(op: str, w: Writer, use: Use) -> Value:
    x = scalar.in_order(w, use.args[0])
    return w.node(op, x, to="i8", axis=use.op.axis, keepdims=int(use.op.keep))


def _group(w: Writer, use: Use) -> Value:
    operands = list(zip(use.args, use.types, strict=True))
    result: Typed = use.op.run(operands, partial(exported, w))
    return result[0]


def _reduce(w: Writer, use: Use) -> Value:
    """A Scan, whose body combines two whole slices."""
    op, (x,), (whole,) = use.op, use.args, use.types
    rest = TensorType(whole.domain, whole.shape[: op.axis] + whole.shape[op.axis + 1 :])
    start, outer = _filled(w, op.identity, rest), w.nodes
    w.nodes, pair = [], [Value(w.fresh(name), x.dtype) for name in ("so far", "element")]
    combined, _ = exported(w, op.combine, [(each, whole.domain[()]) for each in pair])
    state = w.node("Expand", combined, w.node("Shape", pair[0], to="i8"))
    inputs = [w.declared(each, rest.shape) for each in pair]
    body = helper.make_graph(w.nodes, "step", inputs, [w.declared(state, rest.shape)])
    w.nodes = outer
    result = w.node("Scan", start, x, body=body, num_scan_inputs=1, scan_input_axes=[op.axis])
    return w.node("Unsqueeze", result, w.constant([op.axis])) if op.keep else result


def _relu(w: Writer, use: Use) -> Value:
    (x,) = use.args
    return w.node("Relu", x) if is_float(x.dtype) else scalar.ordered("Max", w, x, 0)


def _gather(w: Writer, use: Use) -> Value:
    return _moved(w, "Gather", use.args[:1], use.args[1], axis=use.op.axis)


def _glue(w: Writer, use: Use) -> Value:
    """The sections end to end, from which each point takes its owner's value."""
    op, rows, places, start = use.op, [], [], 0
    for each, x, type in zip(op.atlas.opens, use.args, use.types, strict=False):
        shape = (
            *type.shape[: op.first],
            Const(each.size),
            *type.shape[op.first + len(each.shape) :],
        )
        rows.append(_moved(w, "Reshape", [x], w.sizes(*shape), allowzero=1))
        places.append(np.arange(start, start := start + each.size).reshape(each.shape))
    owned = w.constant(replace(op, first=0).assembled(*places))
    return _moved(w, "Gather", [_moved(w, "Concat", rows, axis=op.first)], owned, axis=op.first)


def _same(w: Writer, use: Use) -> Value:
    return use.args[0]


ROWS: dict[type[Op], Row] = {
    leaves.Fill: lambda w, use: _filled(w, use.op.pattern, use.result),
    leaves.Iota: lambda w, use: w.node("Range", w.scalar(ZERO), w.scalar(use.op.length), 1),
    leaves.Measure: lambda w, use: w.scalar(use.op.value),
    pointwise.Add: lambda w, use: scalar.plain("Add", w, *use.args),
    pointwise.Sub: lambda w, use: scalar.plain("Sub", w, *use.args),
    pointwise.Mul: lambda w, use: scalar.plain("Mul", w, *use.args),
    pointwise.Neg: lambda w, use: scalar.plain("Neg", w, *use.args),
    pointwise.Maximum: lambda w, use: scalar.ordered("Max", w, *use.args),
    pointwise.Minimum: lambda w, use: scalar.ordered("Min", w, *use.args),
    pointwise.Relu: _relu,
    pointwise.Where: lambda w, use: scalar.where(w, *use.args),
    pointwise.Apply: lambda w, use: scalar.FUNCTIONS[use.op.name](w, *use.args),
    pointwise.Convert: lambda w, use: scalar.converted(
        w, use.args[0], use.result.domain.dtype, use.op.saturate
    ),
    moves.Broadcast: lambda w, use: _moved(w, "Expand", use.args, w.sizes(*use.op.shape)),
    moves.Transpose: lambda w, use: _transposed(w, use.args[0], use.op.order),
    moves.Reshape: lambda w, use: _moved(
        w, "Reshape", use.args, w.sizes(*use.op.shape), allowzero=1
    ),
    moves.Slice: _slice,
    moves.Concat: lambda w, use: _moved(w, "Concat", use.args, axis=use.op.axis),
    moves.Pad: _pad,
    moves.Windows: _windows,
    pointwise.Detach: _same,
    staged.Reindex: _reindex,
    indexing.Indices: _same,
    indexing.Bind: _same,
    indexing.Gather: _gather,
    covers.Restrict: _slice,
    covers.RestrictTo: _gather,
    covers.Glue: _glue,
    covers.Coverwise: _same,
    covers.Compatible: _same,
    indexing.GatherElements: lambda w, use: _moved(
        w, "GatherElements", use.args[:1], use.args[1], axis=use.op.axis
    ),
    indexing.Scatter: _scatter,
    indexing.TopK: _top_k,
    products.MatMul: _mat_mul,
    reductions.Sum: partial(_total, "ReduceSum"),
    reductions.Prod: partial(_total, "ReduceProd"),
    reductions.Max: partial(_extreme, "Max", 0),
    reductions.Min: partial(_extreme, "Min", 1),
    reductions.ArgMax: partial(_position, "ArgMax"),
    reductions.ArgMin: partial(_position, "ArgMin"),
    reductions.CumSum: lambda w, use: w.cast(
        w.node("CumSum", w.common(use.args[0]), w.constant(use.op.axis)), use.args[0].dtype
    ),
    reductions.Reduce: _reduce,
    Group: _group,
    views.Reinterpret: _same,
}
"""Inputs and constants are the graph's own. The ops that only lowerings make have no row."""
