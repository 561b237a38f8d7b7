"""From a node's definition, or a formula, to a lowering in which no equation is used yet.

Stages name their sizes and buffers by position, so nodes that differ only in those share a kernel.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from tokitai_verify.algebra.domains import NATIVE, TensorType
from tokitai_verify.algebra.exact import represented
from tokitai_verify.algebra.expr import (
    ONE,
    ZERO,
    App,
    Expr,
    Fold,
    Read,
    Var,
    equal,
    transform,
    walk,
)
from tokitai_verify.algebra.types import BOOL, INDEX
from tokitai_verify.graph.graph import Draft, Node, axes
from tokitai_verify.producers.lowering import Lowering
from tokitai_verify.stages.ir import COUNTER, Buffer

Formula = Callable[[tuple[Expr, ...], Callable[[Expr], Expr]], Expr]
"""An element, given its index and a function that names a size as the stages do."""


def of_formula(
    formula: Formula, type: TensorType, known: Mapping[str, TensorType], fixed: Sequence[Expr] = ()
) -> Lowering:
    """`known` holds the values that the formula may read. `fixed` axes stay constants."""
    sizes: dict[Expr, Expr] = {axis: axis for axis in (ONE, *fixed)}

    def size(axis: Expr) -> Expr:
        return sizes.setdefault(axis, Var(f"n{len(sizes) - 1}"))

    def buffer(name: str, type: TensorType) -> Buffer:
        return Buffer(name, type.domain.storage, tuple(map(size, type.shape)))

    index = (
        ZERO if n == ONE else i for i, n in zip(axes(len(type.shape)), type.shape, strict=True)
    )
    element = formula(tuple(index), size)
    read = {node.name for node in walk(element) if isinstance(node, Read)}
    operands = {value: each for value, each in known.items() if value in read}
    inputs = {value: buffer(f"x{n}", each) for n, (value, each) in enumerate(operands.items())}
    element = transform(
        element, lambda n: replace(n, name=inputs[n.name].name) if isinstance(n, Read) else n
    )
    return Lowering(element, (), inputs, buffer("out", type), sizes, operands, type)


def _is_regular(root: Expr, ranges: Mapping[str, Expr], known: Mapping[str, TensorType]) -> bool:
    @cache
    def visit(node: Expr) -> bool:
        match node:
            case Read(name, index):
                return all(
                    axis
                    == (ranges.get(i.name) if isinstance(i, Var) else ONE if i == ZERO else None)
                    for i, axis in zip(index, known[name].shape, strict=True)
                )
            case Fold(counter, _, extent, init, step):
                # A fold that stops at the counter of another runs along the same axis.
                inner = isinstance(extent, Var) and extent.name.rstrip("_") == COUNTER.name
                if not inner and not extent.free.isdisjoint(ranges):
                    return False
                own = {**ranges, counter: ranges[next(iter(extent.free))] if inner else extent}
                return visit(init) and _is_regular(step, own, known)
            case _ if node.type in (INDEX, BOOL):
                return isinstance(node, Var) and node.name.rstrip("_") == COUNTER.name
        return all(map(visit, node.parts))

    return visit(root)


def _with_sizes(root: Expr, size: Callable[[Expr], Expr]) -> Expr:
    """Each size and each product of sizes as a variable, which leaves linear arithmetic."""

    @cache
    def visit(node: Expr) -> Expr:
        names = [name for name in node.free if name[0] == "$"]
        factors = node.parts if isinstance(node, App) and node.op == "mul" else ()
        if not names:
            return node
        if isinstance(node, Var) or (
            factors and len(names) == len(node.free) and all(each.free for each in factors)
        ):
            return size(node)
        return node.rebuilt(tuple(map(visit, node.parts)))

    return visit(root)


def lower(
    draft: Draft, node: Node, numerics: str, facts: Sequence[Expr] = (), general: bool = True
) -> Lowering:
    """A regular node gets stages for all sizes, if `general`. Any other keeps its constants, and is
    given the `facts` about its sizes, on which its bounds may rest."""
    type, known = draft.types[node.name], {value: draft.types[value] for value in node.args}
    index = axes(len(type.shape))
    ranges = {f"i{axis}": length for axis, length in enumerate(type.shape)}
    defined = draft.operand(node.name, [node.name]).at(
        tuple(ZERO if length == ONE else i for i, length in zip(index, type.shape, strict=True))
    )
    compares = type.domain in NATIVE and any(each.domain not in NATIVE for each in known.values())
    if type.domain.modulus or compares:
        defined = represented(defined)
    regular, given = general and _is_regular(defined, ranges, known), dict[Expr, None]()
    lengths = dict.fromkeys(axis for each in (type, *known.values()) for axis in each.shape)

    def formula(_: tuple[Expr, ...], size: Callable[[Expr], Expr]) -> Expr:
        def generic(part: Expr) -> Expr:
            if isinstance(part, Fold) and part.extent.free.isdisjoint({"k"}):
                return replace(part, extent=size(part.extent))
            return part

        if regular:
            return transform(defined, generic)
        own = defined.free.union(*(length.free for length in lengths))
        for length in (length for length in lengths if length.free):
            if (spelled := _with_sizes(length, size)) != size(length):
                given[equal(size(length), spelled)] = None
        given.update((_with_sizes(fact, size), None) for fact in facts if fact.free <= own)
        return _with_sizes(defined, size)

    constants = [length for length in lengths if not (regular or length.free)]
    lowering = of_formula(formula, type, known, constants)
    return replace(lowering, numerics=numerics, given=tuple(given), regular=regular)
