"""Theorems that certificates and exact drivers rest on, as opposed to those that plans use.

A driver discharges its facts before it first runs. Where a formula is named here, the driver
evaluates that same formula. That the rest of a driver does what its fact describes is trusted.
"""

from dataclasses import dataclass
from functools import partial

from tokitai_verify.algebra.cochains import two_ways, vertex_of
from tokitai_verify.algebra.congruences import total
from tokitai_verify.algebra.expr import App, Const, Expr, Read, Var, equal, implies, select
from tokitai_verify.algebra.types import INDEX, INTEGER


@dataclass(frozen=True)
class Fact:
    """`claim`, for all values of its variables and tensors that meet the conditions."""

    theorem: str
    claim: Expr
    conditions: tuple[Expr, ...] = ()
    counters: tuple[tuple[str, Expr], ...] = ()
    module: str = "Valuations"


_zero = Const(0, INTEGER)
_p, _x, _y = (Var(name, INTEGER) for name in "pxy")
_K, _N, _i, _j, _k, _v, _w = map(Var, "KNijkvw")


def _at(name: str, *index: Expr, type: str = INTEGER) -> Expr:
    return Read(name, index, type)


def _power(exponent: Expr) -> Expr:
    return App("pow", (_p, exponent), INTEGER)


def _at_least(value: Expr, valuation: Expr) -> Expr:
    return equal(value % _power(valuation), 0)


def _exactly(value: Expr, valuation: Expr) -> Expr:
    return _at_least(value, valuation) & ~_at_least(value, valuation + 1)


def _least(a: Expr, b: Expr) -> Expr:
    return select(a < b, a, b)


def vanishes(left: Expr, right: Expr, digits: Expr) -> Expr:
    """That a product of factors with these valuations is zero to this many digits."""
    return digits <= left + right


def may_shift(left: Expr, right: Expr, taken: Expr, other: Expr, shift: Expr) -> Expr:
    """That `taken` and `other` digits can be divided out of the factors, `shift` in all."""
    return (taken <= left) & (other <= right) & equal(taken + other, shift)


def _layered_dot() -> Fact:
    """Terms that vanish are skipped. Each other one is computed in the stratum of its shift s,
    to the N - s digits that are left, and the strata are summed, each moved up by its shift."""
    va, vb, da, db, shift = (
        partial(_at, name, type=INDEX) for name in ("va", "vb", "da", "db", "shift")
    )

    def skipped(k: Expr) -> Expr:
        return vanishes(va(k), vb(k), _N)

    def stratum(s: Expr) -> Expr:
        modulus = _power(_at("digits", s, type=INDEX))

        def term(k: Expr) -> Expr:
            left, right = (_at(x, k) // _power(d(k)) % modulus for x, d in (("a", da), ("b", db)))
            return select(~skipped(k) & equal(shift(k), s), left * right, _zero)

        return total("k", _K, term) % modulus * _power(s)

    dense = total("k", _K, lambda k: _at("a", k) * _at("b", k))
    conditions = (
        _p > 0,
        _at_least(_at("a", _k), va(_k)),
        _at_least(_at("b", _k), vb(_k)),
        skipped(_k) | may_shift(va(_k), vb(_k), da(_k), db(_k), shift(_k)),
        equal(Var("s") + _at("digits", Var("s"), type=INDEX), _N),
    )
    claim = equal(dense % _power(_N), total("s", _N, stratum) % _power(_N))
    return Fact("layered_dot", claim, conditions, (("k", _K), ("s", _N)))


def _ball_dot() -> Fact:
    """However a and b move within their precisions, the sum keeps its first N digits."""
    a, b, ea, eb = (_at(name, _k) for name in ("a", "b", "ea", "eb"))
    va, vb, pa, pb = (_at(name, _k, type=INDEX) for name in ("va", "vb", "pa", "pb"))
    moved = total("k", _K, lambda k: (_at("a", k) + _at("ea", k)) * (_at("b", k) + _at("eb", k)))
    conditions = (
        _at_least(a, va) & _at_least(b, vb) & _at_least(ea, pa) & _at_least(eb, pb),
        (va <= pa) & (vb <= pb) & (pa + vb >= _N) & (va + pb >= _N),
    )
    claim = _at_least(moved - total("k", _K, lambda k: _at("a", k) * _at("b", k)), _N)
    return Fact("ball_dot", claim, conditions, (("k", _K),))


def _hensel() -> Fact:
    """Newton's step on a polynomial doubles the digits to which it vanishes."""
    degree, step = Var("D"), Var("step", INTEGER)

    def power(x: Expr, n: Expr) -> Expr:
        return App("pow", (x, n), INTEGER)

    def f(x: Expr) -> Expr:
        return total("k", degree + 1, lambda k: _at("c", k) * power(x, k))

    slope = total(
        "k", degree, lambda k: App("cast", (k + 1,), INTEGER) * _at("c", k + 1) * power(_x, k)
    )
    conditions = (_at_least(step, _N), _at_least(f(_x) + slope * step, _N * 2))
    return Fact("hensel_step", _at_least(f(_x + step), _N * 2), conditions)


def _limbs() -> Fact:
    """Numbers or polynomials in base p: digit d of a sum of products pairs limbs i + j = d."""
    left, right = Var("L"), Var("M")

    def number(name: str, limbs: Expr, k: Expr) -> Expr:
        return total("i", limbs, lambda i: _at(name, i, k) * _power(i))

    def digit(d: Expr) -> Expr:
        def pair(i: Expr, j: Expr) -> Expr:
            dot = total("k", _K, lambda k: _at("a", i, k) * _at("b", j, k))
            return select(equal(i + j, d), dot, _zero)

        return total("i", left, lambda i: total("j", right, lambda j: pair(i, j)))

    whole = total("k", _K, lambda k: number("a", left, k) * number("b", right, k))
    return Fact(
        "dot_by_limbs", equal(whole, total("d", left + right, lambda d: digit(d) * _power(d)))
    )


def _faces_agree() -> Fact:
    """Both ways down from a simplex reach the same vertices."""
    first, second = (vertex_of(face, vertex_of(inner, _k)) for face, inner in two_ways(_i, _j))
    return Fact("faces_agree", equal(first, second), (_i <= _j,), module="Cochains")


_divisor = App("cast", (Var("d"),), INTEGER)
_prime = Var("q")
ULTRAMETRIC = Fact(
    "ultrametric", _at_least(_x + _y, _least(_v, _w)), (_at_least(_x, _v), _at_least(_y, _w))
)
VALUATION_OF_PRODUCT = Fact(
    "valuation_mul",
    _exactly(_x * _y, _v + _w),
    (
        equal(_p, App("cast", (_prime,), INTEGER)) & (_p > 1),
        implies(_divisor > 1, ~equal(_p % _divisor, 0)),
        _exactly(_x, _v),
        _exactly(_y, _w),
    ),
    (("d", _prime),),
)
LAYERED, BALL_DOT, HENSEL, LIMBS = _layered_dot(), _ball_dot(), _hensel(), _limbs()
FACES_AGREE = _faces_agree()
FACTS = (ULTRAMETRIC, VALUATION_OF_PRODUCT, LAYERED, BALL_DOT, HENSEL, LIMBS, FACES_AGREE)
