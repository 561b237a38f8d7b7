"""That an equation of the real numbers is used on real numbers.

What is read from a tensor is finite by the terms of the claim, and so is each value that the
program works out. What a use could bring in besides is an infinite constant, or a new term that
is undefined.
"""

from collections.abc import Iterator
from functools import cache
from math import inf

from tokitai_verify.algebra.domains import FINITE_LAWS, is_finite
from tokitai_verify.algebra.equations import HOLE, Equation, Use
from tokitai_verify.algebra.expr import App, Const, Expr, Fold, Read, Var, walk
from tokitai_verify.algebra.types import FLOATING, from_bits
from tokitai_verify.errors import RefutedError

_TOTAL = frozenset({"add", "sub", "mul", "neg", "fma", "max", "min", "select"})


def is_score(root: Expr) -> bool:
    """Whether it is finite or -inf. A constant -inf may not be negated, or multiplied by zero."""

    @cache
    def holds(node: Expr) -> bool:
        if is_finite(node):
            return True
        if node.type not in FLOATING:
            return False
        match node:
            case Const(pattern, type):
                return float(from_bits(pattern, type)) == -inf
            case App("add" | "max" | "min" | "convert", scores):
                return all(map(holds, scores))
            case App("select" | "where", (_, then, otherwise)):
                return holds(then) and holds(otherwise)
            case App("sub", (score, shift)):
                return holds(score) and is_finite(shift)
            case App("mul" | "divide", (score, Const() as by)) | App("mul", (Const() as by, score)):
                return holds(score) and 0 < float(from_bits(by.value, by.type)) < inf
        return False

    return holds(root)


def _places(node: Expr, extents: frozenset[Expr]) -> Iterator[tuple[str, frozenset[Expr]]]:
    """Each name in a side of an equation, with the extents of the folds whose steps it is in."""
    if isinstance(node, Var | Read):
        yield node.name, extents
    for part in node.parts[:2] if isinstance(node, Fold) else node.parts:
        yield from _places(part, extents)
    if isinstance(node, Fold):
        yield from _places(node.step, extents | {node.extent})


@cache
def _brought(old: Expr, new: Expr) -> frozenset[str]:
    """The names that the new side may work out where the old does not, as in an empty sum."""
    before, after = (set(_places(side, frozenset())) for side in (old, new))
    return frozenset(
        name
        for name, extents in after
        if not any(name == other and fewer <= extents for other, fewer in before)
    )


def needs_finite(equation: Equation) -> bool:
    return equation.real or not FINITE_LAWS.isdisjoint((equation.name, *equation.laws))


def require_real(equation: Equation, use: Use) -> None:
    # An infinity could reach the equation in a binding, or in a fold's accumulator.
    around = (n for n in walk(use.context) if isinstance(n, Fold) and HOLE in n.free)
    unmasked = (f.body for name, f in use.bindings if name not in equation.masked)
    scores = (f.body for name, f in use.bindings if name in equation.masked)
    if not (is_finite(*around, *unmasked) and all(map(is_score, scores))):
        raise RefutedError(f"{equation.name} holds of real numbers, and is used on an infinity")
    if equation.real and use.backwards:
        raise RefutedError(f"{equation.name} does not say that its left side is defined")
    brought = _brought(*(equation.left, equation.right)[:: -1 if use.backwards else 1])
    require_total(equation.name, *(f.body for name, f in use.bindings if name in brought))


def require_total(what: str, *roots: Expr) -> None:
    for node in walk(*roots):
        if isinstance(node, App) and node.type in FLOATING and node.op not in _TOTAL:
            raise RefutedError(f"{what} brings in {node.op}, which may be undefined")
