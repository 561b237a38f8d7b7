"""Theorems on sums of integers modulo p. They take a modular product down to machine words.

None of them speaks of overflow: that is left to the range obligations of the stages.
"""

from collections.abc import Callable

from tokitai_verify.algebra.equations import Equation
from tokitai_verify.algebra.expr import ZERO, Const, Expr, Read, Var, cast, equal, fold, select
from tokitai_verify.algebra.expr import within as _within
from tokitai_verify.algebra.types import INTEGER
from tokitai_verify.algebra.words import (
    WORD,
    byte,
    byte_products,
    packed,
    padded,
    places,
    signed,
    word_count,
)

_Vector = Callable[[Expr], Expr]
_zero, _K, _k = Const(0, INTEGER), Var("K"), Var("k")
LIMB_OFFSET = 128 + 128 * 256


def _numbers(names: str) -> list[Expr]:
    return [Var(name, INTEGER) for name in names.split()]


def _vector(name: str) -> _Vector:
    return lambda k: Read(name, (k,), INTEGER)


_a, _b, _f = map(_vector, "abf")
_p, _base = _numbers("p B")


def total(stem: str, count: Expr, term: _Vector, start: Expr = _zero) -> Expr:
    return fold(stem, count, start, lambda k, acc: acc + term(k))


def _reducing(count: Expr, term: _Vector, start: Expr = _zero) -> Expr:
    return fold("k", count, start, lambda k, acc: (acc + term(k)) % _p)


def _pad(vector: _Vector) -> _Vector:
    return lambda k: padded(k, _K, vector(k))


def _word(q: Expr, part: _Vector, per_word: int = 4) -> Expr:
    return packed([part(k) for k in places(q, _K, per_word)])


def _divides(modulus: Expr, value: Expr) -> Expr:
    return equal(value % modulus, 0)


def _theorem(name: str, left: Expr, right: Expr, *conditions: Expr) -> Equation:
    counters = (("k", _K),) * any(_k.name in condition.free for condition in conditions)
    return Equation(name, left, right, name, (), conditions, counters)


_DOT = _reducing(_K, lambda k: _a(k) * _b(k))


def _delayed_reduction() -> Equation:
    """A sum mod p need only be shrunk every D terms, by folding its high digit base B."""

    def lazy(k: Expr, acc: Expr) -> Expr:
        shrunk = acc // _base * (_base % _p) + acc % _base
        return select(equal(k % Var("D"), ZERO), shrunk, acc) + _f(k)

    return _theorem("delayed_reduction", _reducing(_K, _f), fold("k", _K, _zero, lazy) % _p)


def _biased_reduction() -> Equation:
    """The same for terms of either sign: a multiple of p keeps the sum above zero."""
    weight, bias = _numbers("weight bias")

    def lazy(k: Expr, acc: Expr) -> Expr:
        shrunk = acc // _base * weight + acc % _base + bias
        return select(equal(k % Var("D"), ZERO), shrunk, acc) + _f(k)

    sides = (total("k", _K, _f) % _p, fold("k", _K, _zero, lazy) % _p)
    return _theorem("biased_reduction", *sides, _divides(_p, _base - weight), _divides(_p, bias))


def _barrett() -> Equation:
    """Any estimate of the quotient will do. How near it is, the range obligations settle."""
    x, quotient, rest = _numbers("x quotient rest")
    return _theorem("barrett", x % _p, rest % _p, equal(rest, x - quotient * _p))


def _reduce_by_bytes() -> Equation:
    """`c + x*u` mod p, as the products of x's bytes with their weights, less a multiple of p."""
    x, u, c, low, high, lows, highs, quotient, rest = _numbers(
        "x u c low high lows highs quotient rest"
    )
    weights = [signed(byte(word, n)) for word in (lows, highs) for n in range(4)]
    return _theorem(
        "reduce_by_bytes",
        (c + x * u) % _p,
        rest % _p,
        equal(x, low + high * WORD),
        _within(low, WORD),
        _within(high, WORD),
        *(_divides(_p, weight - u * 256**n) for n, weight in enumerate(weights)),
        equal(rest, c + byte_products(low, lows) + byte_products(high, highs) - quotient * _p),
    )


def _dot_in_bytes() -> Equation:
    """Modulo at most 256, four terms fit a word once the right factor is made signed."""

    def right(k: Expr) -> Expr:
        return ((_pad(_b)(k) + 128) % _p + 128) % 256

    def term(q: Expr) -> Expr:
        return byte_products(_word(q, _pad(_a)), _word(q, right))

    words = total("k", word_count(_K, 4), term) % _p
    return _theorem("dot_in_bytes", _DOT, words, _p > 0, _p <= 256, _within(_a(_k), 256))


def _dot_in_limbs() -> Equation:
    """Modulo at most 2^16: a's two limbs meet b and 256*b, and the sum is taken for each limb."""

    def limb(position: int) -> Expr:
        def term(q: Expr) -> Expr:
            right = [
                (byte((_pad(_b)(k) * weight + LIMB_OFFSET) % _p, position) + 128) % 256
                for k in places(q, _K, 2)
                for weight in (1, 256)
            ]
            return byte_products(_word(q, _pad(_a), 2), packed(right))

        return total("k", word_count(_K, 2), term) % _p

    limbs = (limb(0) + limb(1) * 256) % _p
    return _theorem("dot_in_limbs", _DOT, limbs, _p > 0, _p <= 2**16, _within(_a(_k), 2**16))


def _dot_of_signed_bytes() -> Equation:
    """The left factor is raised by 128, and the sum starts from what takes that back."""
    left = _reducing(_K, lambda k: (signed(_a(k)) % _p) * (signed(_b(k)) % _p))
    count, raised = word_count(_K, 4), Const(0x80808080, INTEGER)

    def term(q: Expr) -> Expr:
        return byte_products(_word(q, lambda k: (_pad(_a)(k) + 128) % 256), _word(q, _pad(_b)))

    excess = _reducing(count, lambda q: byte_products(raised, _word(q, _pad(_b))))
    right = _reducing(count, term, (_p - excess) % _p)
    return _theorem("dot_of_signed_bytes", left, right, _within(_b(_k), 256))


def _dot_in_residues() -> Equation:
    """The sum is taken modulo R small moduli m(r), and rebuilt by the Chinese remainder theorem.

    `x - h` and `y - h` stand for a and b, nearer to zero. M is the moduli's product, `P(r)` is
    M/m(r), and `u(r)` its inverse. How often M goes into the rebuilt sum is found in fixed point,
    with `w(r)` near scale/m(r).
    """
    h, top, product, scale, half, wrap = _numbers("h top M scale half wrap")
    x, y, m, u, alpha, beta, cofactor, w, c = map(
        _vector, ("x", "y", "m", "u", "alpha", "beta", "P", "w", "c")
    )
    count, r, words = Var("R"), Var("r"), word_count(_K, 4)

    def residue(r: Expr) -> Expr:
        def term(q: Expr) -> Expr:
            left = _word(q, lambda k: (alpha(r) + x(k) * 1) % m(r))
            right = _word(q, lambda k: ((beta(r) + y(k) * u(r)) % m(r) + 128) % 256)
            return byte_products(left, right)

        return total("k", words, term) % m(r)

    def stands_for(shifted: _Vector, vector: _Vector) -> Expr:
        value, given = shifted(_k), _pad(vector)(_k) + h
        return (equal(value, given) | equal(value, given - _p)) & _within(value, top + 1)

    wraps = total("r", count, lambda r: residue(r) * w(r), half) // scale
    rebuilt = total("r", count, lambda r: residue(r) * c(r)) + wraps * wrap
    reach = scale * cast(words * 4, INTEGER) * (top - h)
    conditions = (
        stands_for(x, _a),
        stands_for(y, _b),
        (h >= 0) & (h * 2 <= top) & (product > 0) & (scale > 0),
        _within(m(r), 257, 1) & equal(m(r) * cofactor(r), product),
        _divides(m(r), alpha(r) + h) & _divides(m(r), beta(r) + h * u(r) - 128),
        _within(w(r) * m(r), scale + m(r), scale) & _divides(_p, c(r) - cofactor(r)),
        equal(total("s", count, lambda s: u(s) * cofactor(s)) % product, 1),
        _divides(_p, wrap + product),
        reach * h <= half * product,
        reach * (top - h) + (half + cast(count, INTEGER) * 256) * product < scale * product,
    )
    name, counters = "dot_in_residues", (("k", words * 4), ("r", count))
    return Equation(name, _DOT, rebuilt % _p, name, (), conditions, counters, "R")


def quadrant(row: Expr, column: Expr, values: list[Expr]) -> Expr:
    """One of four values, row by row. The first half of either axis is number 0."""
    upper, lower = (select(equal(column, 0), *values[n : n + 2]) for n in (0, 2))
    return select(equal(row, 0), upper, lower)


def _strassen_winograd() -> Equation:
    """An entry of a product, the row x times the column y, from seven sums of half the length.

    `a` and `c` are a row of the upper and of the lower half; `b` and `d` a column of the left
    and of the right half. The inner axis is cut at H.
    """
    half, c, d = Var("H"), _vector("c"), _vector("d")

    def product(number: int) -> Expr:
        def factor(signs: tuple[int, ...], parts: list[Expr]) -> Expr:
            return signed_sum(signs, parts, _p)

        def term(k: Expr) -> Expr:
            left = [_pad(row)(at) for row in (_a, c) for at in (k, k + half)]
            right = [_pad(column)(at) for at in (k, k + half) for column in (_b, d)]
            return factor(WINOGRAD_LEFT[number], left) * factor(WINOGRAD_RIGHT[number], right)

        return _reducing(half, term)

    x, y, row, column = _vector("x"), _vector("y"), Var("row"), Var("column")
    products = list(map(product, range(7)))
    return _theorem(
        "strassen_winograd",
        _reducing(_K, lambda k: x(k) * y(k)),
        quadrant(row, column, [signed_sum(signs, products, _p) for signs in WINOGRAD_RESULT]),
        half * 2 >= _K,
        equal(x(_k), select(equal(row, 0), _a(_k), c(_k))),
        equal(y(_k), select(equal(column, 0), _b(_k), d(_k))),
    )


WINOGRAD_LEFT = (
    *((1, 0, 0, 0), (0, 1, 0, 0), (1, 1, -1, -1), (0, 0, 0, 1)),
    *((0, 0, 1, 1), (-1, 0, 1, 1), (1, 0, -1, 0)),
)
WINOGRAD_RIGHT = (
    *((1, 0, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1), (1, -1, -1, 1)),
    *((-1, 1, 0, 0), (1, -1, 0, 1), (0, -1, 0, 1)),
)
"""For each of the seven products, the signs of an operand's quadrants, row by row."""
WINOGRAD_RESULT = (
    *((1, 1, 0, 0, 0, 0, 0), (1, 0, 1, 0, 1, 1, 0)),
    *((1, 0, 0, -1, 0, 1, 1), (1, 0, 0, 0, 1, 1, 1)),
)
"""For each quadrant of the result, the signs of the seven products."""


def signed_sum(signs: tuple[int, ...], parts: list[Expr], modulus: Expr) -> Expr:
    """Residues added and subtracted one at a time, so that no step reaches twice the modulus."""
    terms = sorted(
        ((s, part) for s, part in zip(signs, parts, strict=True) if s), key=lambda t: -t[0]
    )
    result = terms[0][1]
    for sign, part in terms[1:]:
        result = (result + (part if sign > 0 else modulus - part)) % modulus
    return result


CONGRUENCES = (
    *(_delayed_reduction(), _biased_reduction(), _barrett(), _reduce_by_bytes()),
    *(_dot_in_bytes(), _dot_in_limbs(), _dot_of_signed_bytes(), _dot_in_residues()),
    _strassen_winograd(),
)
