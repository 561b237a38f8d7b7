"""Four bytes in a 32-bit word, and the dot product that vector units take of two such words."""

from collections.abc import Sequence
from functools import reduce

from tokitai_verify.algebra.expr import Const, Expr, select

WORD = 2**32
LARGEST_PRODUCTS = 4 * 255 * 128
"""Bounds `byte_products` either way."""


def byte(word: Expr, position: int) -> Expr:
    return (word // 256**position if position else word) % 256


def signed(value: Expr) -> Expr:
    """A byte, read in two's complement."""
    return (value + 128) % 256 - 128


def packed(parts: Sequence[Expr]) -> Expr:
    """One word of two or four parts, the lowest first."""
    base = 2 ** (32 // len(parts))
    return reduce(Expr.__add__, (part * base**n if n else part for n, part in enumerate(parts)))


def byte_products(a: Expr, b: Expr) -> Expr:
    """The bytes of `a`, unsigned, times those of `b`, signed."""
    return reduce(Expr.__add__, (byte(a, n) * signed(byte(b, n)) for n in range(4)))


def word_count(terms: Expr, per_word: int) -> Expr:
    return (terms + (per_word - 1)) // per_word


def places(word: Expr, terms: Expr, per_word: int) -> list[Expr]:
    """The terms that share a word lie far apart, so that packing moves nothing between lanes."""
    count = word_count(terms, per_word)
    return [word + count * n if n else word for n in range(per_word)]


def padded(k: Expr, terms: Expr, value: Expr) -> Expr:
    return select(k < terms, value, Const(0, value.type))
