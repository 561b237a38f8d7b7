"""Modular matrix products as products of bytes, four to an instruction.

Each operand is packed into words by a kernel of its own. One matrix product of words follows, for
each limb or modulus, and a last kernel puts the results together and applies the epilogue.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from tokitai_verify.algebra.congruences import LIMB_OFFSET
from tokitai_verify.algebra.domains import Domain, TensorType
from tokitai_verify.algebra.exact import Zmod
from tokitai_verify.algebra.expr import (
    ZERO,
    App,
    Const,
    Expr,
    Function,
    Read,
    Var,
    apply,
    cast,
    equal,
    fold,
    select,
    walk,
)
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.layers import Decomposition
from tokitai_verify.algebra.types import INTEGER
from tokitai_verify.algebra.words import (
    LARGEST_PRODUCTS,
    WORD,
    byte,
    packed,
    padded,
    places,
    word_count,
)
from tokitai_verify.checker.proposal import Variant
from tokitai_verify.checker.stages import as_integers
from tokitai_verify.producers import remainders
from tokitai_verify.producers.lowering import Lowering
from tokitai_verify.producers.moduli import SCALE, System
from tokitai_verify.producers.parts import Index, Parts, Size
from tokitai_verify.producers.remainders import Table
from tokitai_verify.producers.schedules.blocking import Blocking
from tokitai_verify.producers.units import Unit, packing_kernel, product_kernel, words_at_once

_Pack = Callable[[list[Expr], Expr], Expr]
"""A word, given the factors that share it and the number of the limb or modulus."""
_Refine = Callable[[Lowering, Expr], Lowering]
_Words = Callable[[Index, Expr, Expr], Expr]
"""A word of an operand, given the result's index, the limb or modulus, and the word's number."""


def _word(value: Expr) -> Expr:
    return cast(value, "n32")


def _unchanged(lowering: Lowering, which: Expr) -> Lowering:
    return lowering


class _Split(Parts):
    def __init__(self, plain: Lowering, unit: Unit, tiles: Blocking | None, limbs: int) -> None:
        super().__init__(plain, unit)
        self.tiles, self.per_word = tiles, 4 // limbs
        self.count = word_count(self.terms, self.per_word)
        self.p, self.lanes = Table((self.modulus,)), words_at_once(unit)

    def words(
        self, side: int, pack: _Pack, refine: _Refine = _unchanged, repeats: int | None = None
    ) -> _Words:
        """A temporary for one operand. Its last axis is the one along which the operand lies."""
        *batch, own = self.axes_of(side)
        shape = [self.shape[axis] for axis in batch]
        outer, inner = (self.shape[own], self.count)[:: -1 if side else 1]

        def formula(index: Index, size: Size) -> Expr:
            at, q = (index[len(batch)], index[-1])[:: -1 if side else 1]
            given, terms = (
                dict(zip((*batch, own), (*index[: len(batch)], at), strict=True)),
                size(self.terms),
            )
            factors = [
                padded(k, terms, self.factor(side, given, k))
                for k in places(q, terms, self.per_word)
            ]
            return pack(factors, index[-2])

        self.fixed = [Const(repeats)] if repeats else []
        shape += [outer, *self.fixed, inner]
        lowering = self.formula(formula, TensorType(Zmod(WORD), tuple(shape)))
        refined = refine(lowering, Var(f"i{len(shape) - 2}"))
        kernel = packing_kernel(refined.stages(), self.unit, repeats)
        name = self.keep(
            lowering, refined.variant(kernel, self.work(shape, 16 if repeats else 2) // self.lanes)
        )

        def read(index: Index, which: Expr, q: Expr) -> Expr:
            first, last = (index[own], q)[:: -1 if side else 1]
            middle = [which] * bool(repeats)
            return Read(name, (*(index[axis] for axis in batch), first, *middle, last), "n32")

        return read

    def dot(self, left: _Words, right: _Words, index: Index, which: Expr, size: Size) -> Expr:
        def step(q: Expr, acc: Expr) -> Expr:
            return apply("dot4", left(index, which, q), right(index, which, q), acc)

        return fold("k", size(self.count), Const(0, "n32"), step)

    def multiplied(self, lowering: Lowering) -> Variant:
        work = self.work([*lowering.type.shape, self.count]) // self.lanes
        return lowering.variant(product_kernel(lowering.stages(), self.unit, self.tiles), work)

    def products(
        self, left: _Words, right: _Words, moduli: Table, domain: Domain
    ) -> Callable[[Index], list[Expr]]:
        """A temporary with the product for each limb or modulus, on its last axis but one."""
        count = len(moduli.values)
        moduli = replace(moduli, position=Var(f"i{len(self.shape) - 1}"))

        def formula(index: Index, size: Size) -> Expr:
            return self.dot(left, right, (*index[:-2], index[-1]), index[-2], size) % moduli.word

        shape = (*self.shape[:-1], Const(count), self.shape[-1])
        lowering = self.formula(formula, TensorType(domain, shape))
        name = self.keep(lowering, self.multiplied(_reduced_late(lowering, moduli)))
        return lambda at: [
            Read(name, (*at[:-1], Const(n), at[-1]), domain.storage) for n in range(count)
        ]


def _reduced_late(lowering: Lowering, moduli: Table) -> Lowering:
    return remainders.by_barrett(remainders.biased(lowering, moduli), moduli)


def _in_bytes(split: _Split) -> Variant:
    p = split.p
    left = split.words(0, lambda factors, _: packed([*map(_word, factors)]))
    right = split.words(
        1,
        lambda factors, _: packed([((_word(x) + 128) % p.word + 128) % 256 for x in factors]),
        lambda lowering, _: remainders.by_barrett(lowering, p),
    )
    last = split.result(lambda index, size: split.dot(left, right, index, ZERO, size) % p.word)
    return split.finish(last, split.multiplied(_reduced_late(last, p)), "dot_in_bytes")


def _in_limbs(split: _Split) -> Variant:
    p = split.p

    def limbs(factors: list[Expr], which: Expr) -> Expr:
        values = [
            (_word(x) * weight + LIMB_OFFSET) % p.word for x in factors for weight in (1, 256)
        ]
        low, high = (packed([(byte(value, n) + 128) % 256 for value in values]) for n in (0, 1))
        return select(equal(which, 0), low, high)

    def total(index: Index, size: Size) -> Expr:
        low, high = map(_word, sums(index))
        return (low + high * 256) % p.word

    left = split.words(0, lambda factors, _: packed([*map(_word, factors)]))
    right = split.words(1, limbs, lambda lowering, _: remainders.by_barrett(lowering, p), 2)
    sums = split.products(left, right, Table(p.values * 2), split.plain.type.domain)
    last = split.result(total)
    return split.finish(last, split.pointwise(remainders.by_barrett(last, p)), "dot_in_limbs")


def _of_signed_bytes(split: _Split) -> Variant:
    left = split.words(0, lambda factors, _: packed([(_word(x) + 128) % 256 for x in factors]))
    right = split.words(1, lambda factors, _: packed([*map(_word, factors)]))
    axes, top = split.axes_of(1), Const(WORD - 1, INTEGER)

    def total(index: Index, size: Size, start: Expr, word: _Words) -> Expr:
        def step(q: Expr, acc: Expr) -> Expr:
            return apply("dot4_wrap", word(index, ZERO, q), right(index, ZERO, q), acc)

        return fold("k", size(split.count), start, step)

    def correction(own: Index, size: Size) -> Expr:
        index = tuple(own[axes.index(n)] if n in axes else ZERO for n in range(len(split.shape)))
        excess = total(index, size, Const(0, "n32"), lambda *_: Const(0x80808080, "n32"))
        return (Const(WORD, "n64") - cast(excess, "n64")) % WORD

    lowering = split.formula(
        correction, TensorType(Zmod(WORD), tuple(split.shape[n] for n in axes))
    )
    name = split.keep(lowering, split.pointwise(replace(lowering, bound=top), split.count))
    last = split.result(
        lambda at, size: total(at, size, Read(name, tuple(at[n] for n in axes), "n32"), left)
    )
    return split.finish(last, split.multiplied(replace(last, bound=top)), "dot_of_signed_bytes")


def _in_residues(split: _Split, system: System) -> Variant:
    n = split.modulus
    moduli, shift, product = Table(system.moduli, Var("r")), system.shift, system.product
    cofactors = moduli.map(lambda m: product // m)
    ones, inverses = (
        moduli.map(lambda _: 1),
        moduli.map(lambda m, rest: pow(rest, -1, m), cofactors),
    )
    weights, shares = moduli.map(lambda m: -(-SCALE // m)), cofactors.map(lambda rest: rest % n)

    def offsets(scales: Table, middle: int) -> Table:
        """They undo the shift, and outweigh the most negative sum of a factor's weighted bytes."""
        least = 2 * LARGEST_PRODUCTS
        return moduli.map(lambda m, u: least + (middle - shift * u - least) % m, scales)

    def shifted(factor: Expr) -> Expr:
        if n + shift <= WORD:
            return apply("trim", _word(factor) + shift, Const(n, "n32")) if shift else _word(factor)
        wide = cast(factor, "n64")
        return apply("add_mod", wide, Const(shift, "n64"), Const(n, "n64")) if shift else wide

    def residues(side: int, scales: Table, middle: int) -> _Words:
        def pack(factors: list[Expr], which: Expr) -> Expr:
            m, u, c = (
                replace(t, position=which).word for t in (moduli, scales, offsets(scales, middle))
            )
            parts = [(c + App("mul", (shifted(x), u), "n32")) % m for x in factors]
            return packed([(part + middle) % 256 for part in parts] if middle else parts)

        def refine(lowering: Lowering, which: Expr) -> Lowering:
            return remainders.by_bytes(lowering, replace(moduli, position=which), scales)

        return split.words(side, pack, refine, len(moduli.values))

    sums = split.products(residues(0, ones, 0), residues(1, inverses, 128), moduli, Zmod(256))

    def terms_of(values: Sequence[Expr]) -> list[tuple[Expr, int]]:
        wraps = remainders.combination([*zip(values, weights.values, strict=True)], system.half)
        return [*zip(values, shares.values, strict=True), (wraps // SCALE, -product % n)]

    def total(index: Index, size: Size) -> Expr:
        return remainders.combination(terms_of([cast(y, "n64") for y in sums(index)])) % n

    last = split.result(total)
    place = next(x for x in walk(last.element) if isinstance(x, App) and x.op == "mod")
    values = [*dict.fromkeys(x for x in walk(place) if isinstance(x, App) and x.op == "cast")]
    largest = 255 * sum(shares.values) + n * math.ceil(
        (system.half + 255 * sum(weights.values)) / SCALE
    )
    refined = remainders.by_wide_barrett(last, place, terms_of(values), largest)

    tables = {"m": moduli, "u": inverses, "P": cofactors, "w": weights, "c": shares}
    tables |= {"alpha": offsets(ones, 0), "beta": offsets(inverses, 128)}
    numbers = {"h": shift, "top": system.top, "M": product, "scale": SCALE, "half": system.half}
    given: dict[str, Expr | Function] = {"R": Const(len(moduli.values))}
    given |= {
        name: Const(value, INTEGER) for name, value in (numbers | {"wrap": -product % n}).items()
    }
    given |= {name: Function(("r",), table.integer) for name, table in tables.items()}
    for side, name in enumerate("xy"):
        factor = padded(Var("k"), split.terms, split.factor(side, {}, Var("k")))
        given[name] = Function(("k",), as_integers(shifted(factor)))
    return split.finish(last, split.pointwise(refined), "dot_in_residues", **given)


def in_words(
    plain: Lowering, unit: Unit, digits: Decomposition, tiles: Blocking | None = None
) -> Variant:
    """`digits` are the limbs or the residues of a factor."""
    if any(type.domain != plain.type.domain for type in plain.operands.values()):
        return _of_signed_bytes(_Split(plain, unit, tiles, 1))
    if isinstance(digits, System):
        return _in_residues(_Split(plain, unit, tiles, 1), digits)
    limbs = evaluate(digits.count, {})
    return (_in_bytes if limbs == 1 else _in_limbs)(_Split(plain, unit, tiles, limbs))
