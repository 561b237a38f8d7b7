"""Test an equation's `checked` conditions on a program's constants, in exact arithmetic.

Each side of such a condition is a sum of products, whose last factor is one where an index equals
the last counter, and otherwise zero. So the terms are listed once, and summed by that index.
"""

import time
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from tokitai_verify.algebra.codec import encode
from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.exact import Extension, domain_named
from tokitai_verify.algebra.expr import App, Const, Expr, Fold, Read, Var
from tokitai_verify.algebra.laws import EQUATIONS
from tokitai_verify.algebra.types import CARRIER, INDEX, from_bits
from tokitai_verify.checker.constants import OfConstants
from tokitai_verify.checker.obligation import require
from tokitai_verify.errors import RefutedError
from tokitai_verify.ledger import Entry
from tokitai_verify.reference.arithmetic import exact_arithmetic
from tokitai_verify.reference.operators import position
from tokitai_verify.storage import digest

NAME = "a check of the constants"
MAX_TERMS = 2**24
_LARGEST_INDEX = 2**31
_OF_INDICES = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum}
_ZERO, _ONE = (App(name, (), CARRIER) for name in ("zero", "one"))

_Cases = dict[str, np.ndarray]
"""For each variable, its value in each case."""


class _Terms:
    def __init__(self, given: OfConstants, constants: Mapping[str, np.ndarray]) -> None:
        self.bound = dict(given.use.bindings)
        self.arrays = {name: constants[key] for name, key in given.digests}

    def of_equation(self, node: Expr, cases: _Cases) -> Any:
        """The names of an equation stand for what the use binds them to."""
        if isinstance(node, Var | Read) and node.name not in cases:
            function = self.bound[node.name]
            index = (self.of_equation(x, cases) for x in node.parts)
            own = {"i0": cases["i0"], **dict(zip(function.params, index, strict=True))}
            return self.of_program(function.body, own)
        return self._plain(node, [self.of_equation(x, cases) for x in node.parts], cases)

    def of_program(self, node: Expr, cases: _Cases) -> Any:
        parts = [self.of_program(x, cases) for x in node.parts]
        if not isinstance(node, Read):
            return self._plain(node, parts, cases)
        require(node.name in self.arrays, f"{node.name} is no constant")
        array = self.arrays[node.name]
        fits = (((at >= 0) & (at < n)).all() for at, n in zip(parts, array.shape, strict=False))
        require(len(parts) == array.ndim and all(fits), f"{node.name} is read out of range")
        return np.broadcast_to(array[tuple(parts)], len(cases["i0"]))

    def _plain(self, node: Expr, parts: list[Any], cases: _Cases) -> Any:
        match node:
            case Const(value, type) if type != INDEX:
                return np.full(len(cases["i0"]), from_bits(value, domain_named(type).storage))
            case Const(value) if abs(value) < _LARGEST_INDEX:
                return np.full(len(cases["i0"]), value)
            case Var(name) if name in cases:
                return cases[name]
            case App("position"):
                return position(*parts)
            case App(op, _, type) if op in _OF_INDICES and type == INDEX:
                if np.abs(found := _OF_INDICES[op](*parts)).max(initial=0) < _LARGEST_INDEX:
                    return found
        raise RefutedError("the plan is malformed: a condition on constants cannot be worked out")

    def each(self, name: str, extent: Expr, cases: _Cases) -> _Cases:
        """Each case once for each value of a counter."""
        counts = np.maximum(self.of_equation(extent, cases), 0)
        require(counts.sum() <= MAX_TERMS, "a condition on constants has more than 2^24 terms")
        counter = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        return {key: values.repeat(counts) for key, values in cases.items()} | {name: counter}

    def listed(self, side: Expr, cases: _Cases, last: str, keys: list[str]) -> list[Any]:
        """Of each term: the one value of `last` that it counts for, `keys`, and its factors."""
        match side:
            case Fold(k, acc, extent, init, App("fma", (factor, rest, Var(so_far)))):
                assert (init, so_far) == (_ZERO, acc)
                cases, name = self.each(k, extent, cases), f"#{len(keys)}"
                cases[name] = self.of_equation(factor, cases)
                return self.listed(rest, cases, last, [*keys, name])
            case App("select", (App("eq", (index, Var(name))), then, otherwise)):
                assert (name, then, otherwise) == (last, _ONE, _ZERO)
                return [self.of_equation(index, cases), *(cases[key] for key in keys)]
        raise AssertionError(side)


def _integers(values: np.ndarray) -> Any:
    """Floats, all times one power of two."""
    require(np.isfinite(values).all(), "a constant is not finite")
    fractions, exponents = np.frexp(values.astype(np.float64))
    whole = np.ldexp(fractions, 53).astype(np.int64).astype(object)
    return whole << (exponents - exponents.min()).astype(object)


def _unequal(factors: list[Any], signs: np.ndarray, starts: np.ndarray, domain: Domain) -> Any:
    """Which runs of signed products do not sum to zero."""
    if isinstance(domain, Extension):
        products = reduce(exact_arithmetic(domain).multiply, factors)
        return np.bitwise_xor.reduceat(products, starts) != 0
    whole = (_integers(x) if domain.rounding else x.astype(object) for x in factors)
    sums = np.add.reduceat(reduce(np.multiply, whole, signs), starts)
    return (sums if domain.rounding else sums % (domain.size or 256**domain.dtype.itemsize)) != 0


def check(given: OfConstants, constants: Mapping[str, np.ndarray]) -> Entry:
    """Raises `RefutedError` unless each condition holds at every value of its counters."""
    start = time.perf_counter()
    equation, terms = EQUATIONS[given.use.equation], _Terms(given, constants)
    require(given.rows <= MAX_TERMS, "a condition on constants has more than 2^24 terms")
    for condition in equation.checked:
        *counters, (last, _) = (each for each in equation.counters if each[0] in condition.free)
        cases = {"i0": np.arange(given.rows)}
        for name, extent in counters:
            cases = terms.each(name, extent, cases)
        names = [*cases]
        left, right = (terms.listed(side, cases, last, names) for side in condition.parts)
        columns = [np.concatenate(pair) for pair in zip(left, right, strict=True)]
        if not len(order := np.lexsort(columns[: len(names) + 1])):
            continue
        keys = np.stack(columns[: len(names) + 1], 1)[order]
        starts = np.flatnonzero(np.append(True, np.diff(keys, axis=0).any(1)))
        factors, signs = columns[len(names) + 1 :], np.where(order < len(left[0]), 1, -1)
        domain = domain_named(given.use.context.type)
        for at in keys[starts[_unequal([x[order] for x in factors], signs, starts, domain)]]:
            where = ", ".join(f"{k} = {v}" for k, v in zip([last, *names], at, strict=True))
            raise RefutedError(
                f"refuted: [constants] {given.claim} (at {given.span})\n  at {where}"
            )
    seconds = round(time.perf_counter() - start, 4)
    return Entry(
        digest(encode(given)), "constants", given.claim, given.span, "checked", NAME, seconds
    )
