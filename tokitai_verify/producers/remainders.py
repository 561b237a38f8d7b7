"""Remainders without division. Each step names its theorem, and z3 then bounds its estimate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from tokitai_verify.algebra.expr import (
    ZERO,
    App,
    Const,
    Expr,
    Fold,
    Function,
    apply,
    cast,
    equal,
    fold,
    lift,
    select,
    walk,
)
from tokitai_verify.algebra.types import INDEX, INTEGER
from tokitai_verify.algebra.words import LARGEST_PRODUCTS, WORD, byte_products
from tokitai_verify.checker.stages import as_integers
from tokitai_verify.producers.lowering import Lowering
from tokitai_verify.stages.ir import COUNTER

DELAY = 2**13
_BASE = 2**24


@dataclass(frozen=True)
class Table:
    """Constants by position, such as the moduli of a residue system."""

    values: tuple[int, ...]
    position: Expr = ZERO

    def map(self, function: Callable[..., int], *others: "Table") -> "Table":
        return replace(self, values=tuple(map(function, self.values, *(t.values for t in others))))

    def _chain(self, type: str) -> Expr:
        chain: Expr = Const(self.values[-1], type)
        for n, value in reversed([*enumerate(self.values[:-1])]):
            chain = select(equal(self.position, n), Const(value, type), chain)
        return chain

    @property
    def word(self) -> Expr:
        return self._chain("n32") if len(set(self.values)) == 1 else cast(self._chain(INDEX), "n32")

    @property
    def integer(self) -> Expr:
        return self._chain(INTEGER)


def _remainders(lowering: Lowering, moduli: Table) -> list[App]:
    nodes = dict.fromkeys(walk(lowering.element))
    return [n for n in nodes if isinstance(n, App) and n.op == "mod" and n.args[1] == moduli.word]


def _estimate(x: Expr, moduli: Table, bits: int = 32) -> tuple[Expr, Expr]:
    """Barrett's quotient of an x of so many bits, at most one short, and what it leaves."""
    reciprocal = moduli.map(lambda m: 2**bits // m).word
    quotient = apply("mul_high", x, reciprocal) if bits == 32 else x * reciprocal // 2**bits
    return quotient, x - quotient * moduli.word


def by_barrett(lowering: Lowering, moduli: Table) -> Lowering:
    """Every remainder of a word by these moduli."""
    while places := _remainders(lowering, moduli):
        x, p = places[0].args
        quotient, rest = _estimate(x, moduli)
        values = {"x": x, "p": p, "quotient": quotient, "rest": rest}
        lowering = lowering.replaced(places[0], apply("trim", rest, p), "barrett", **values)
    return lowering


def by_bytes(lowering: Lowering, moduli: Table, scales: Table) -> Lowering:
    """Every `(c + x*scale) % modulus`, for an x of one or two words: `dot4` weighs its bytes."""

    def weights(first: int) -> Expr:
        def word(m: int, scale: int) -> int:
            signed = ((scale * 256**n + 128) % m - 128 for n in range(first, first + 4))
            return int.from_bytes(bytes(weight % 256 for weight in signed), "little")

        return moduli.map(word, scales).word

    for place in _remainders(lowering, moduli):
        (c, term), p, lows, highs = place.args[0].parts, moduli.word, weights(0), weights(4)
        x, u = term.parts
        low, high = (
            (x, Const(0, "n32"))
            if x.type == "n32"
            else (cast(part, "n32") for part in (x % WORD, x // WORD))
        )
        total = apply("dot4", low, lows, c)
        total = total if x is low else apply("dot4", high, highs, total)
        quotient, rest = _estimate(total, moduli, (4 * LARGEST_PRODUCTS + 256).bit_length())
        values = {"x": x, "u": u, "c": c, "p": p, "quotient": quotient, "rest": rest}
        values |= {"low": low, "high": high, "lows": lows, "highs": highs}
        lowering = lowering.replaced(place, apply("trim", rest, p), "reduce_by_bytes", **values)
    return lowering


def biased(lowering: Lowering, moduli: Table) -> Lowering:
    """A sum of `dot4` terms, kept near the middle of a word by a multiple of the modulus."""
    (place,) = (node for node in _remainders(lowering, moduli) if isinstance(node.args[0], Fold))
    plain, p = place.args
    assert isinstance(plain, Fold)
    weight, bias = moduli.map(lambda m: _BASE % m).word, moduli.map(lambda m: 2**31 // m * m).word

    def step(k: Expr, acc: Expr) -> Expr:
        shrunk = acc // _BASE * weight + acc % _BASE + bias
        return plain.step_at(k, select(equal(k % DELAY, ZERO), shrunk, acc))

    term = Function((plain.counter,), byte_products(*map(as_integers, plain.step.parts[:2])))
    lazy = lowering.replaced(
        place,
        fold("k", plain.extent, plain.init, step) % p,
        "biased_reduction",
        K=plain.extent,
        D=Const(DELAY),
        B=Const(_BASE, INTEGER),
        p=p,
        f=term,
        weight=weight,
        bias=bias,
    )
    drift = ((cast(COUNTER, INTEGER) - 1) % DELAY + 1) * LARGEST_PRODUCTS
    floor = select(
        COUNTER > 0, Const(2**31 - max(moduli.values), INTEGER) - drift, Const(0, INTEGER)
    )
    return replace(lazy, floor=floor, bound=drift + (2**31 + 2 * _BASE))


def times(small: Expr, constant: int) -> Expr:
    return apply("mul32" if constant < WORD else "mul", small, Const(constant, "n64"))


def combination(terms: Sequence[tuple[Expr, int]], start: int = 0) -> Expr:
    return reduce(Expr.__add__, (times(*term) for term in terms), lift(start, "n64"))


def by_wide_barrett(
    lowering: Lowering, place: App, terms: Sequence[tuple[Expr, int]], largest: int
) -> Lowering:
    """`place` is the sum of these small values times constants, at most `largest`, modulo n.

    Where the sum passes 64 bits, it is kept as two numbers, the upper one in units of 2^32.
    """
    x, p = place.args
    assert isinstance(p, Const)
    n, dropped = p.value, max(largest.bit_length() - 31, 0)
    scale = n.bit_length() + 30

    def estimate(leading: Expr) -> Expr:
        return times(leading, (1 << scale) // n) // (1 << scale - dropped)

    if largest < WORD**2:
        quotient = estimate(x // 2**dropped)
        rest = x - times(quotient, n)
    else:
        low, high = (
            combination([(y, part(c)) for y, c in terms])
            for part in (WORD.__rmod__, WORD.__rfloordiv__)
        )
        quotient, upper = estimate((high + low // WORD) // 2 ** (dropped - 32)), -(-n // WORD)
        low += times(quotient, upper * WORD - n)
        high, low = high + low // WORD - times(quotient, upper), low % WORD
        if 2 * n > WORD**2:
            carry = high // WORD
            high, low = high - times(carry, upper), low + times(carry, upper * WORD - n)
            quotient += carry
        rest = high * WORD + low
    return lowering.replaced(
        place, apply("trim", rest, p), "barrett", x=x, p=p, quotient=quotient, rest=rest
    )
