"""Products, determinants and solutions of matrices of balls."""

import numpy as np

from tokitai_verify.algebra.exact import GF, ZZ, PadicDomain, min_plus
from tokitai_verify.algebra.facts import BALL_DOT, ULTRAMETRIC, VALUATION_OF_PRODUCT
from tokitai_verify.eager import Engine, product_shape
from tokitai_verify.errors import SingularError
from tokitai_verify.exact.elimination import Elimination
from tokitai_verify.exact.modular import split_determinant
from tokitai_verify.exact.products import product
from tokitai_verify.exact.rings import Ring, ring_of
from tokitai_verify.padic.balls import Balls, stripped

_LIFTS_FROM_BITS = 64
"""Past a word, elimination's own steps are slow, so it is done modulo p alone."""


def _least_sums(a: np.ndarray, b: np.ndarray, engine: Engine) -> np.ndarray:
    """The min-plus product. Most often one side is the same all along the inner axis."""
    if a.size and b.size and ((a == a[..., :1]).all() or (b == b[..., :1, :]).all()):
        return np.asarray(a.min(-1, keepdims=True) + b.min(-2, keepdims=True))
    return product(a, b, min_plus, engine)


def product_precision(a: Balls, b: Balls, engine: Engine) -> np.ndarray:
    """Each factor's error is scaled by the other factor."""
    engine.rely_on(BALL_DOT, ULTRAMETRIC, VALUATION_OF_PRODUCT)
    first = _least_sums(a.precision, b.valuation, engine)
    return np.asarray(np.minimum(first, _least_sums(a.valuation, b.precision, engine)))


def matmul(a: Balls, b: Balls, domain: PadicDomain, engine: Engine) -> Balls:
    shape = product_shape(a.shape, b.shape)
    a, b = a.arranged(np.atleast_2d), b.arranged(lambda x: x if x.ndim > 1 else x[:, None])
    rows, columns, precision = a.least(-1), b.least(-2), product_precision(a, b, engine)
    needed = precision - rows - columns
    digits = int(needed.max(initial=1, where=np.isfinite(needed)))
    left, right = a.integers(rows, digits), b.integers(columns, digits)
    ring = domain.ring() if digits <= domain.digits else ZZ
    if ring.modulus:
        left, right = (np.asarray(x % ring.modulus).astype(ring.dtype) for x in (left, right))
    total = product(left, right, ring, engine).astype(object)
    return Balls.around(a.p, total, rows + columns, precision).arranged(lambda x: x.reshape(shape))


def _balanced(a: Balls) -> tuple[Balls, np.ndarray, np.ndarray]:
    """With a unit in each row and column where it can be, and the powers of p that were taken."""
    rows = a.least(1)
    columns = a.shifted(-rows).least(0)
    return a.shifted(-rows - columns), rows, columns


def _residues(a: Balls, ring: Ring, digits: int) -> np.ndarray:
    return np.asarray(a.integers(0, digits) % ring.domain.modulus).astype(ring.dtype)


def _divided(p: int, rest: np.ndarray) -> tuple[np.ndarray, float]:
    """Over the greatest power of p that divides it all, and that power's exponent."""
    least = float(stripped(p, rest.astype(object))[1].min())
    return (rest // p ** int(least) if np.isfinite(least) else rest), least


def determinant(a: Balls, domain: PadicDomain, engine: Engine) -> Balls:
    """Each round takes the pivots of least valuation, with a certificate, and divides what is left.

    The whole matrix counts as no more precise than its least precise entry, once balanced.
    """
    p, ring = a.p, ring_of(domain.ring(), engine)
    if any(np.isinf(a.valuation).all(axis).any() for axis in (0, 1)):
        return Balls.around(p, 0, 0, np.inf)
    a, rows, columns = _balanced(a)
    digits = int(a.precision.min(initial=domain.digits))
    value, valuation, rest = 1, rows.sum() + columns.sum(), _residues(a, ring, domain.digits)
    while rest.size:
        rest, least = _divided(p, rest)
        if least >= digits:
            return Balls.around(p, 0, 0, valuation + digits * len(rest))
        valuation, digits = valuation + least * len(rest), digits - int(least)
        unit, rest = split_determinant(ring, rest)
        value = ring.times(value, unit)
    return Balls.around(p, value, valuation, valuation + digits)


def _inverse_by_pivoting(ring: Ring, p: int, a: np.ndarray) -> tuple[np.ndarray, int]:
    """An h and an e with `a @ h = p^e`, pivoting on the least valuation. Untrusted."""
    found, identity = Elimination(ring, a), ring.identity(len(a), len(a))
    factors, partial = found.factors, found.solve(identity)
    if not factors.rest.size:
        return partial, 0
    rest, least = _divided(p, factors.rest)
    if np.isinf(least):
        return partial, 0
    inner, exponent = _inverse_by_pivoting(ring, p, rest)
    exponent, free = exponent + int(least), factors.columns[factors.rank :]
    chosen = ring.matmul(
        inner, ring.subtract(identity, ring.matmul(a, partial))[factors.rows[factors.rank :]]
    )
    scale = np.array([pow(p, exponent, ring.domain.modulus)], ring.dtype)
    whole = found.solve(
        ring.subtract(ring.multiply(identity, scale), ring.matmul(a[:, free], chosen))
    )
    whole[free] = chosen
    return whole, exponent


def _inverse_by_lifting(domain: PadicDomain, a: np.ndarray, engine: Engine) -> np.ndarray | None:
    """Newton's steps from the inverse modulo p, if there is one. Untrusted."""
    field, digits = ring_of(GF(domain.prime), engine), 1
    found = Elimination(field, np.asarray(a % domain.prime).astype(field.dtype))
    if found.factors.rank < len(a):
        return None
    inverse, twice = (
        found.solve(field.identity(len(a), len(a))).astype(object),
        2 * np.identity(len(a), object),
    )
    while digits < domain.digits:
        modulus = domain.prime ** (digits := min(2 * digits, domain.digits))
        excess = (twice - product(a % modulus, inverse, ZZ, engine)) % modulus
        inverse = product(inverse, excess, ZZ, engine) % modulus
    return inverse


def solve(a: Balls, b: Balls, domain: PadicDomain, engine: Engine) -> Balls:
    """Any approximate inverse g will do, for the result is enclosed in ball arithmetic.

    If r = 1 - g a is zero mod p at every point of a, then each of those points is invertible, and
    the error of x = g b is z + r z + r r z + ..., where z = g (b - a x).
    """
    p, ring = a.p, ring_of(domain.ring(), engine)
    a, rows, columns = _balanced(a)
    b, centre = b.shifted(-rows), _residues(a, ring, domain.digits)
    lifts = (p**domain.digits).bit_length() > _LIFTS_FROM_BITS
    lifted = _inverse_by_lifting(domain, centre.astype(object), engine) if lifts else None
    whole, exponent = _inverse_by_pivoting(ring, p, centre) if lifted is None else (lifted, 0)

    def times(left: Balls, right: Balls) -> Balls:
        return matmul(left, right, domain, engine)

    g = Balls.of_fractions(p, whole.astype(object), domain.digits).shifted(-exponent)
    r = Balls.of_fractions(p, np.identity(len(centre), object), domain.digits) - times(g, a)
    if (r.valuation < 1).any():
        raise SingularError(
            f"the matrix is singular over {domain}, or its digits are too few to tell"
        )
    x = times(g, b).centres(domain.digits)
    z = times(g, b - times(a, x))
    further = r.valuation.min(1, keepdims=True, initial=np.inf) + z.valuation.min(0, initial=np.inf)
    return (x + z).truncated(further).shifted(-columns.T)
