"""The output that stages define, computed for all elements at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tokitai_verify.algebra.expr import App, Const, Expr, Read, Var
from tokitai_verify.algebra.indices import concrete
from tokitai_verify.algebra.types import MACHINE, from_bits
from tokitai_verify.reference.operators import MEANINGS, computed, position
from tokitai_verify.stages.ir import ACC, COUNTER, Stages

_ON_INDICES: dict[str, Any] = {
    "min": np.minimum,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
}
_ON_INDICES |= {"not": np.logical_not, "or": np.logical_or, "position": position}


def read(array: np.ndarray, index: Sequence[Any]) -> Any:
    """Padding reads past the end, and a `select` then discards what it gets."""
    if not array.size:
        return np.zeros(1, array.dtype)
    at = (np.clip(i, 0, n - 1) for i, n in zip(index, array.shape, strict=True))
    return np.atleast_1d(array[tuple(at)])


def applied(node: App, args: list[Any]) -> Any:
    if node.op == "select":
        return np.where(*args)
    if node.op == "and":
        return np.all(np.broadcast_arrays(*args), axis=0)
    if node.type in MACHINE:
        return computed(node.op, args, MACHINE[node.type].dtype)
    return (_ON_INDICES.get(node.op) or MEANINGS[node.op])(*args)


@np.errstate(all="ignore")
def staged_output(stages: Stages, sizes: Sequence[int], inputs: Sequence[np.ndarray]) -> Any:
    named = dict(zip(stages.sizes, sizes, strict=True))
    arrays = {buffer.name: array for buffer, array in zip(stages.inputs, inputs, strict=True)}
    scans = {scan.name: scan for scan in stages.scans}
    shape = concrete(stages.output.shape, named)

    def value(node: Expr, names: Mapping[str, Any]) -> Any:
        match node:
            case Const(number, type):
                return np.full(1, from_bits(number, type) if type in MACHINE else number)
            case Var(name):
                return np.atleast_1d(names[name])
            case Read(name, index) if name in scans:
                *params, count = (value(each, names) for each in index)
                inner = named | dict(zip(scans[name].params, params, strict=True))
                acc = value(scans[name].init, inner)
                for k in range(np.max(count, initial=0)):
                    stepped = value(scans[name].step, inner | {COUNTER.name: k, ACC: acc})
                    acc = np.where(k < count, stepped, acc)
                return acc
            case Read(name, index):
                return read(arrays[name], [value(i, names) for i in index])
            case App(_, args):
                return applied(node, [value(arg, names) for arg in args])
        raise ValueError(f"{node!r} does not belong in stages")

    axes = dict(zip(stages.axes, np.indices(shape, sparse=True), strict=True))
    return np.broadcast_to(value(stages.result, named | axes), shape or 1).reshape(shape)
