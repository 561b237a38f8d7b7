"""Two programs with one signature, and the claim that is made of them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tokitai_verify.algebra.domains import NUMERICS
from tokitai_verify.algebra.expr import Const, Expr, Var, substitute, unused
from tokitai_verify.algebra.shapes import Size, normal
from tokitai_verify.algebra.types import INDEX
from tokitai_verify.equivalence.ranges import Range, checked_ranges
from tokitai_verify.errors import InputError, RefutedError
from tokitai_verify.frontend.programs import model_of
from tokitai_verify.graph.graph import Graph, Model
from tokitai_verify.graph.indexing import Bind
from tokitai_verify.graph.op import Op
from tokitai_verify.planfile import is_saved_plan, read_plan


@dataclass(frozen=True)
class Pair:
    """The second's inputs are among the first's, with equal types, and their sizes have one name.

    It may declare other ranges for those. A size that depends on data is never shared. The outputs
    have the same labels, domains and ranks.
    """

    first: Model
    second: Model
    numerics: str
    ranges: Mapping[str, Range]
    """By an input's label. A float that has one is never NaN."""
    imported: bool = False
    """Whether the second is from ONNX. Its sizes' least values are then the importer's limits."""


class Mismatch(RefutedError):
    """The signatures do not fit. It refutes once there is an input that shows it."""

    def __init__(self, reason: str, unfit: Pair, output: str | None = None) -> None:
        super().__init__(reason)
        self.unfit, self.output = unfit, output


def _model(program: Any, side: str) -> Model:
    try:
        return read_plan(Path(program)).model if is_saved_plan(program) else model_of(program)
    except InputError as error:
        raise InputError(f"{side}: {error}") from error


def resized_op(op: Op, values: Mapping[str, Expr]) -> Op:
    """With other sizes, or numbers, in place of some."""

    def changed(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(changed, value))
        if isinstance(value, Expr) and not value.free.isdisjoint(values):
            new = substitute(value, values)
            is_axis = new.type == INDEX and all(name.startswith("$") for name in new.free)
            return normal(new) if is_axis else new
        return value

    if isinstance(op, Bind) and isinstance(var := values.get(op.var.name), Var):
        return Bind(var.name.removeprefix("$"))
    return replace(op, **{name: changed(value) for name, value in vars(op).items()})


def resized(model: Model, values: Mapping[str, Expr], sizes: tuple[Size, ...]) -> Model:
    """`sizes` are those that it then has."""
    nodes = tuple(replace(node, op=resized_op(node.op, values)) for node in model.graph.nodes)
    return Model(Graph(sizes, nodes, model.graph.outputs), model.constants)


def _check_outputs(pair: Pair) -> None:
    first, second = (
        {label: graph.types[name] for label, name in graph.outputs}
        for graph in (pair.first.graph, pair.second.graph)
    )
    for label in first | second:
        if label not in first or label not in second:
            has, lacks = "AB" if label in first else "BA"
            raise Mismatch(f"{has} has an output {label!r}, and {lacks} has none", pair, label)
        a, b = first[label], second[label]
        if (a.domain, len(a.shape)) != (b.domain, len(b.shape)):
            raise Mismatch(f"output {label!r} is {a} in A, and {b} in B", pair, label)


def _axes(pair: Pair) -> dict[str, Expr]:
    """The first's axis for each size of the second's inputs."""
    first, second, axes = pair.first.graph, pair.second.graph, dict[str, Expr]()
    for label, node in second.inputs.items():
        if label not in first.inputs:
            raise Mismatch(f"B needs an input {label!r}, which A does not take", pair)
        a, b = first.types[first.inputs[label].name], second.types[node.name]
        fits = (a.domain, len(a.shape)) == (b.domain, len(b.shape)) and all(
            mine == (axes.setdefault(other.name, mine) if isinstance(other, Var) else other)
            for mine, other in zip(a.shape, b.shape, strict=True)
        )
        if not fits:
            raise Mismatch(f"input {label!r} is {a} in A, and {b} in B", pair)
    return axes


def _specialised(model: Model) -> Model:
    """With a number for each size that has only one value."""
    fixed = {s.var.name: Const(s.min) for s in model.graph.given_sizes if s.min == s.max}
    rest = tuple(size for size in model.graph.sizes if size.var.name not in fixed)
    return resized(model, fixed, rest) if fixed else model


def _fitted(pair: Pair) -> Model:
    axes, second = _axes(pair), pair.second.graph
    taken = {size.name for size in pair.first.graph.sizes}
    sizes: dict[str, Size] = {}
    for size in second.sizes:
        if size.var.name in second.binds:
            taken.add(name := unused(size.name, taken))
            axes[size.var.name] = Size(name).var
        match axes[size.var.name]:
            case Var(name):
                known = sizes.get(name, size)
                low, high = max(known.min, size.min), min(known.max, size.max)
                sizes[name] = Size(name.removeprefix("$"), min=low, max=high)
            case Const(length) if not size.min <= length <= size.max:
                raise InputError(f"its size {size.name} cannot be {length}")
    if all(axis == Var(name) for name, axis in axes.items()):
        return pair.second
    return resized(pair.second, axes, tuple(sizes.values()))


def _is_onnx(program: Any) -> bool:
    if isinstance(program, str | os.PathLike):
        return Path(program).suffix.lower() in (".onnx", ".onnxtxt")
    return hasattr(program, "opset_import")


def _not_empty(first: Model, second: Model) -> Model:
    """An empty axis that the importer ruled out for the second is left out of the claim."""
    filled = {size.name for size in second.graph.sizes if size.min == 1}
    sizes = tuple(
        replace(size, min=1) if size.name in filled and size.min == 0 < size.max else size
        for size in first.graph.sizes
    )
    if sizes == first.graph.sizes:
        return first
    return Model(replace(first.graph, sizes=sizes), first.constants)


def paired(a: Any, b: Any, numerics: str = "real", ranges: Mapping[str, Any] | None = None) -> Pair:
    """Raises `Mismatch` if the second cannot be called as the first is, or has other outputs."""
    if numerics not in NUMERICS:
        raise InputError(f"numerics is {' or '.join(NUMERICS)}, not {numerics!r}")
    first = _specialised(_model(a, "A"))
    stated = checked_ranges(first.graph, ranges)
    pair = Pair(first, _model(b, "B"), numerics, stated)
    _check_outputs(pair)
    try:
        second = _fitted(pair)
    except InputError as error:
        raise Mismatch(f"B does not take the shapes of A's inputs: {error}", pair) from error
    if _is_onnx(b):
        return Pair(_not_empty(first, second), second, numerics, stated, imported=True)
    return Pair(first, second, numerics, stated)
