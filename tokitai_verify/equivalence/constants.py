"""That a stored constant is what an exact expression comes to, element by element.

Under `exact` it must have that expression's bits. Under `real` it may be a few units of the last
place from it, unless the expression's value needs no rounding. Doubles measure that distance, and
intervals show that they have not lost the value on the way.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import f64
from tokitai_verify.algebra.exact import domain_named
from tokitai_verify.algebra.expr import (
    App,
    Const,
    Expr,
    Fold,
    Read,
    Var,
    all_swapped,
    apply,
    swapped,
    transform,
    walk,
)
from tokitai_verify.algebra.text import text
from tokitai_verify.algebra.types import (
    FLOATING,
    FLOATS,
    INDEX,
    MACHINE,
    float_limits,
    from_bits,
)
from tokitai_verify.checker.claims import Claim
from tokitai_verify.checker.obligation import require
from tokitai_verify.reference.operators import same_bits
from tokitai_verify.reference.reals import DEFINED, Bounds, Reals
from tokitai_verify.reference.stages import applied, read

MAX_ULPS = 8
MAX_ELEMENTS = 2**27
"""Counting each term of a fold."""
_NUDGE = 2.0**-20
_BLUR = 2.0**-44
"""Bounds may always be this far apart, for their size: those of an f64 are never within an ulp."""
_UNITS = {f64.constant(name).value for name in ("zero", "one")}
_MOVES = ("select", "where", "neg", "max", "min", "abs")


@dataclass(frozen=True)
class Distance:
    stored: Expr
    exact: Expr
    ulps: float
    """The greatest, in ulps of the exact value, or of its largest term if terms cancel."""
    accepted: bool
    places: tuple[int, ...]
    """The stored constant's index there."""


def _value(root: Expr, names: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Any:
    @cache
    def visit(node: Expr) -> Any:
        match node:
            case Const(number, type):
                return np.full(1, from_bits(number, type) if type in MACHINE else number)
            case Var(name):
                return np.atleast_1d(names[name])
            case Read(name, index):
                return read(arrays[name], [*map(visit, index)]).astype(MACHINE[node.type].dtype)
            case Fold(counter, acc, extent, init, step):
                total, count = visit(init), visit(extent)
                for k in range(np.max(count, initial=0)):
                    stepped = _value(step, {**names, counter: k, acc: total}, arrays)
                    total = np.where(k < count, stepped, total)
                return total
        assert isinstance(node, App)
        return applied(node, [*map(visit, node.args)])

    return visit(root)


def _applied(node: App, args: list[Bounds]) -> Bounds:
    source = node.args[-1].type
    if node.op in ("select", "where", "choose"):
        return Reals(f64).where(*args)
    if {source, node.type}.isdisjoint(FLOATING):
        value = applied(node, [arg.low for arg in args])
        return Bounds(value, value, reduce(np.maximum, (arg.state for arg in args)))
    reals = Reals(domain_named(source))
    match node.op:
        case "sub":
            return reals.add(args[0], reals.negative(args[1]))
        case "convert" | "convert_odd":
            return reals.converted(args[0], domain_named(node.type))
        case "above":
            return reals.applied("less", args[1], args[0])
    own: dict[str, Callable[..., Bounds]] = {"add": reals.add, "mul": reals.multiply}
    own |= {"neg": reals.negative, "max": reals.maximum, "min": reals.minimum}
    return own[node.op](*args) if node.op in own else reals.applied(node.op, *args)


def _bounds(root: Expr, names: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Bounds:
    """As `_value`, over the reals."""

    def given(value: Any, type: str) -> Bounds:
        plain = type not in FLOATING
        return Bounds(value, value, DEFINED) if plain else Reals(f64).given(value)

    @cache
    def visit(node: Expr) -> Bounds:
        match node:
            case Var(name) if isinstance(known := names[name], Bounds):
                return known
            case Read(name, index):
                at = [*map(visit, index)]
                found = given(read(arrays[name], [i.low for i in at]), node.type)
                return replace(found, state=reduce(np.maximum, (i.state for i in at), found.state))
            case Fold(counter, acc, extent, init, step):
                total, count = visit(init), visit(extent)
                for k in range(np.max(count.low, initial=0)):
                    stepped = _bounds(step, {**names, counter: k, acc: total}, arrays)
                    total = Reals(f64).where(replace(count, low=k < count.low), stepped, total)
                return total
            case App(_, args):
                return _applied(node, [*map(visit, args)])
        return given(_value(node, names, arrays), node.type)

    return visit(root)


def _in_doubles(root: Expr) -> Expr:
    def change(node: Expr) -> Expr:
        match node:
            case Const(pattern, "f32"):
                return f64.literal(from_bits(pattern, "f32"))
            case App("convert_odd" | "convert", (x,), "f32") if x.type == "f64":
                return x
        return replace(node, type="f64") if node.type == "f32" else node  # type: ignore[type-var]

    return transform(root, change)


def _size(node: Expr) -> Expr:
    """The same sums and products, of absolute values."""
    match node:
        case App("add" | "sub", (a, b)):
            return _size(a) + _size(b)
        case App("mul" | "fma" as op, args):
            return apply(op, *map(_size, args))
        case App("divide", (a, b)):
            return apply("divide", _size(a), apply("abs", b))
        case App("neg", (a,)):
            return _size(a)
        case App("select" | "where" as op, (test, a, b)):
            return apply(op, test, _size(a), _size(b))
        case Fold(step=App("add" | "fma")):
            return node.rebuilt((node.extent, _size(node.init), _size(node.step)))
    return apply("abs", node)


def _constants(root: Expr) -> set[object]:
    return {n.head() for n in walk(root) if isinstance(n, Const | Read) and n.type == f64.name}


def _terms(root: Expr) -> set[Expr]:
    """Its constants and folds, but for those within a fold."""
    if isinstance(root, Const | Read | Fold):
        return {root} if root.type == f64.name else set()
    return set[Expr]().union(*map(_terms, root.parts))


def _influence(
    exact: Expr, own: set[object], grid: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> Any:
    """The most that one constant or fold contributes, however it is spelled: `c` in `c + d - d`.

    Only the first side's `own` count. The second could bring terms of any size, that cancel.
    """
    terms = (term for term in _terms(exact) if _constants(term) <= own)
    nudged = (swapped(exact, {t: t + _size(t) * f64.literal(_NUDGE)}) for t in terms)
    plain = _value(exact, grid, arrays)
    return reduce(np.fmax, (np.abs(_value(e, grid, arrays) - plain) / _NUDGE for e in nudged), 0.0)


def _in_ulps(
    stored: Any, exact: Expr, first: Expr, grid: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> tuple[Any, int]:
    """How far each element is from the expression, in double precision; and how far it may be."""
    wide, nodes, limits = _in_doubles(exact), list(walk(exact)), float_limits(stored.dtype)
    got, want = stored.astype(np.float64), _value(wide, grid, arrays).astype(np.float64)
    size, own = np.abs(want), _constants(_in_doubles(first)) | _UNITS
    if exact.type in FLOATS and ((terms := _value(_size(wide), grid, arrays)) > size).any():
        size = np.fmax(size, np.fmin(terms, _influence(wide, own, grid, arrays)))
    if exact.type in FLOATS and not _constants(wide) <= own:
        # It may be large only to make up for another constant of the second side.
        size = np.fmin(size, 2 * _influence(wide, own, grid, arrays))
    # One step between subnormals is all that is allowed there, for a few can be a large factor.
    least = max(float(limits.tiny) / MAX_ULPS, float(np.finfo(np.float64).tiny))
    place = np.ldexp(1.0, np.frexp(np.maximum(size, least))[1] - 1 - limits.nmant)
    apart = np.where(np.isfinite(size + got), np.abs(got - want) / place, np.inf)
    rounds = any(isinstance(n, App) and n.type in MACHINE and n.op not in _MOVES for n in nodes)
    if rounds and stored.dtype != np.float64:
        lost = np.abs(want.astype(stored.dtype).astype(np.float64) - want)
        if not (rounds := bool((lost > _NUDGE * place).any())):
            want = want.astype(stored.dtype).astype(np.float64)
    real = _bounds(exact, grid, arrays)
    lost = (real.state != DEFINED) | (real.high - real.low > np.maximum(place / 16, size * _BLUR))
    # Tests and roundings turn at whole numbers, so a small one has to be kept.
    whole = (real.low == real.high) & (want == np.rint(want)) & (size < 2**16)
    apart = np.where(got == want, 0.0, np.where(whole, np.inf, apart))
    return np.where(lost, np.inf, apart), MAX_ULPS * rounds


@np.errstate(all="ignore")
def distance(
    stored: Expr,
    exact: Expr,
    extents: Mapping[str, Expr],
    arrays: Mapping[str, np.ndarray],
    claim: Claim,
) -> Distance:
    """At all values of the counters. An index that rests on a size or on data takes any value."""
    constant = isinstance(stored, Const) or (isinstance(stored, Read) and stored.name in arrays)
    require(constant and stored.type == exact.type in MACHINE, f"{text(stored)} is no constant")
    counts = {name: n.value for name, n in extents.items() if isinstance(n, Const)}
    shape = arrays[stored.name].shape if isinstance(stored, Read) else ()
    anywhere: dict[Expr, Expr] = {}
    for axis, i in enumerate(stored.parts):
        if not i.free <= counts.keys() or any(isinstance(node, Read) for node in walk(i)):
            counts[f"@{axis}"] = shape[axis]
            anywhere.setdefault(i, Var(f"@{axis}"))
    bound = {name for n in walk(exact) if isinstance(n, Fold) for name in (n.counter, n.acc)}
    require(all(bound.isdisjoint(i.free) for i in anywhere), "a fold hides a variable")
    own, wanted = all_swapped((stored, exact), anywhere)
    free = sorted(own.free | wanted.free)
    nodes = list(walk(wanted))
    known = all(n.name in arrays for n in nodes if isinstance(n, Read))
    typed = all(n.type == INDEX for n in nodes if isinstance(n, Var) and n.name in free)
    require(known and typed and counts.keys() >= set(free), f"{text(exact)} is no constant")
    rounds = (n.extent.value for n in nodes if isinstance(n, Fold) and isinstance(n.extent, Const))
    work = math.prod(counts[name] for name in free) * math.prod(rounds)
    require(work <= MAX_ELEMENTS, f"{text(exact)} has too many elements to compare")
    grid = dict(zip(free, np.indices([counts[name] for name in free], sparse=True), strict=True))

    if claim.numerics == "exact" or not any(n.type in FLOATING for n in nodes):
        got, want = np.broadcast_arrays(*(_value(each, grid, arrays) for each in (own, wanted)))
        apart, allowed = np.where(same_bits(got, want), 0.0, np.inf), 0
    elif stored.type not in FLOATING:
        got, real = _value(own, grid, arrays), _bounds(wanted, grid, arrays)
        apart, allowed = np.where((real.state == DEFINED) & (real.low == got), 0.0, np.inf), 0
    else:
        apart, allowed = _in_ulps(_value(own, grid, arrays), wanted, claim.first, grid, arrays)
    apart, *index = np.broadcast_arrays(apart, *(_value(i, grid, arrays) for i in own.parts))
    for at, length in zip(index, shape, strict=True):
        apart = np.where((at >= 0) & (at < length), apart, 0.0)  # a `select` discards such a read
    worst = float(apart.max(initial=0))
    places = tuple(int(i.flat[apart.argmax()]) for i in index) if worst else ()
    return Distance(stored, exact, worst, worst <= allowed, places)


def distances(claim: Claim, stand_in: Expr, arrays: Mapping[str, np.ndarray]) -> Iterator[Distance]:
    """At each place where the stand-in is not the claim's second side."""
    seen: set[object] = set()
    stack: list[tuple[Expr, Expr, dict[str, Expr]]] = [(claim.second, stand_in, axes_of(claim))]
    while stack:
        own, other, extents = stack.pop()
        if own == other or (key := (own, other, *extents.items())) in seen:
            continue
        seen.add(key)
        if isinstance(own, Const) or (isinstance(own, Read) and own.name in arrays):
            yield distance(own, other, extents, arrays, claim)
            continue
        heads = ((type(node), node.head(), node.type, len(node.parts)) for node in (own, other))
        require(len(set(heads)) == 1, "a stand-in changes more than constants")
        for n, parts in enumerate(zip(own.parts, other.parts, strict=True)):
            inner = {own.counter: own.extent} if isinstance(own, Fold) and n == 2 else {}
            stack.append((*parts, extents | inner))


def axes_of(claim: Claim) -> dict[str, Expr]:
    """The last of a piece's facts says that its indices lie in its shape."""
    bounds = (n.args for n in walk(claim.facts[-1]) if isinstance(n, App) and n.op == "lt")
    return {i.name: extent for i, extent in bounds if isinstance(i, Var)}
