"""The valuations of a p-adic product's tiles, and its cheapest cut into blocks and strata."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from tokitai_verify.algebra.exact import PadicDomain
from tokitai_verify.algebra.layers import Digits
from tokitai_verify.checker.strata import Doubts, Strata, divisibility, pooled
from tokitai_verify.producers.cost import Amount, Cost, Weights
from tokitai_verify.producers.products import digits_of, products_of, words_cost
from tokitai_verify.source.isa import Isa

_TILE, _MOST_TILES, _SAMPLES = 64, 64, 16
_MOVE, _STRATUM = 2.0, 100_000.0
"""Nanoseconds to take an element's digits out or to put them back, and to begin a stratum."""
_WORTH_A_KERNEL = 0.8
"""A number of digits gets kernels of its own if it costs this share of the next, or less."""
_WORTH_A_CHECK = 0.8
_USUAL_TERMS = 2**10


@lru_cache(1024)
def _products(prime: int, digits: int) -> int:
    """How many products of bytes make one to so many digits."""
    if (modulus := prime**digits) < 2**64:
        return products_of(digits_of(modulus, _USUAL_TERMS))
    return int((modulus.bit_length() // 8 + 1) ** 2)


@lru_cache(64)
def digits_for(domain: PadicDomain) -> Digits:
    p, digits = domain.prime, domain.digits
    filling = (int(bits / math.log2(p)) for bits in (8, 16))
    kept = [digits]
    for fewer in sorted({*filling, *(-(-digits * n // 4) for n in (1, 2, 3))}, reverse=True):
        if 0 < fewer < digits and _products(p, fewer) <= _WORTH_A_KERNEL * _products(p, kept[-1]):
            kept.append(fewer)
    return Digits(digits, tuple(digits - fewer for fewer in kept))


def _stratum_cost(isa: Isa, products: Amount, rows: Amount, terms: Amount, columns: Amount) -> Cost:
    moved = terms * (rows + columns) + rows * columns
    return words_cost(isa, products, rows, terms, columns) + Cost(moved * _MOVE + _STRATUM)


def expected_costs(
    isa: Isa, domain: PadicDomain, rows: int, terms: int, columns: int
) -> tuple[Cost, Cost]:
    """Of the whole product, and of strata. Most rows are taken to need the fewest digits: whoever
    asks for p-adic numbers, and not for residues, expects valuations."""
    full, least = (
        _products(domain.prime, domain.digits - s) for s in (0, digits_for(domain).shifts[-1])
    )
    strata = (
        _stratum_cost(isa, products, rows * share, terms, columns)
        for products, share in ((full, 1 / 8), (least, 7 / 8))
    )
    checks = Cost(checks=terms * (rows + columns))
    return words_cost(isa, full, rows, terms, columns), sum(strata, checks)


def _valuations(numbers: np.ndarray, domain: PadicDomain) -> Any:
    """The least along the last axis."""
    if numbers.dtype != np.object_:
        factors, limits = divisibility(domain.prime, domain.digits, numbers.dtype)
        return ((numbers.T[..., None] * factors).max(0) <= limits).sum(-1) - 1
    powers = domain.prime ** np.arange(domain.digits + 1).astype(object)
    return np.searchsorted(powers, np.gcd(np.gcd.reduce(numbers, -1), powers[-1:]))


def _sampled(x: np.ndarray, tile: int, domain: PadicDomain) -> np.ndarray:
    """Each tile's valuation, going by a few of its entries, so it may be too high."""
    offsets = np.random.default_rng(0).integers(tile, size=(2, _SAMPLES))
    # Where valuations are graded, the least lie in a corner.
    offsets[:, :6] = np.array([[0, 0, 1, 0, -1, -1], [0, 1, 0, -1, 0, -1]]) % tile
    rows, columns = (
        np.minimum(np.arange(0, length, tile)[:, None] + within, length - 1)
        for length, within in zip(x.shape, offsets, strict=True)
    )
    samples = x[rows[:, None], columns]
    found = np.zeros(samples.shape[:2], np.int64)
    doubtful = (
        ~(samples[..., :4] % domain.prime != 0).any(-1) if domain.digits > 1 else ~samples.any(-1)
    )
    found[doubtful] = _valuations(samples[doubtful], domain)
    return found


def _mended(x: np.ndarray, tile: int, domain: PadicDomain, guessed: Any, doubted: Any) -> Any:
    found = guessed.copy()
    for i, j in doubted:
        part = x[i * tile : (i + 1) * tile, j * tile : (j + 1) * tile]
        found[i, j] = _valuations(part.reshape(1, -1), domain).item()
    return found


def _groupings(valuations: np.ndarray) -> Iterator[np.ndarray]:
    """Ways to group these rows: all as one, by their least valuations, and in runs."""
    count = len(valuations)
    yield np.zeros(count, np.int64)
    if (valuations != valuations[:1]).any():
        yield (groups := np.unique(valuations.min(1), return_inverse=True)[1])
        # Runs tell apart the rows whose valuations lie at other places along the inner axis.
        varied = (pooled(valuations, groups)[groups] != valuations).any()
        for halvings in range(1, count.bit_length() + 1) if varied else ():
            if (size := -(-count // 2**halvings)) < -(-count // 2 ** (halvings - 1)):
                yield np.arange(count) // size


class _Prices:
    """Of a block, for each choice of the parts that it computes. The full one is always there."""

    def __init__(self, prime: int, digits: Digits, isa: Isa, weights: Weights) -> None:
        self.digits, parts = digits, np.arange(len(digits.shifts))
        chosen = np.array([(1, *rest) for rest in product((0, 1), repeat=len(parts) - 1)])
        served = np.maximum.accumulate(chosen * parts, 1)
        self.shifts = np.array(digits.shifts)[served]
        """For each choice, the shift at which the terms of each part are computed."""
        self.moved = (served.T[:, :, None] == parts).reshape(len(parts), -1) * 1.0
        self.parts = np.eye(len(parts) + 1, len(parts))
        # A stratum's cost is linear in each of its sizes, so the corners of a cube give all of it.
        products = np.array([_products(prime, digits.digits - s) for s in digits.shifts])
        self.shares = np.append(products[digits.owners(range(digits.digits))] / products[0], 0)
        corners = weights.of(_stratum_cost(isa, products, *np.indices((2, 2, 2, 1))[:3]))
        for axis in range(3):
            corners = np.diff(corners, axis=axis, prepend=0)
        self.rates = np.tile(corners.transpose(1, 0, 2, 3).reshape(2, 4, -1), len(chosen))

    def share(self, sums: np.ndarray) -> float:
        """Of the dense product's work, what would be left if each tile had a stratum of its own."""
        return float(self.shares.take(sums, mode="clip").sum() / max(sums.size, 1))

    def __call__(self, sums: np.ndarray, tile: int, heights: Any, widths: Any) -> tuple[float, Any]:
        """The least time of blocks whose terms have these valuations, and the shifts for it."""
        parts = self.digits.owners(sums)
        terms = self.parts[np.where(sums < self.digits.digits, parts, -1)].sum(1) @ self.moved
        sizes = np.stack(
            np.broadcast_arrays(1, widths, heights[:, None], np.outer(heights, widths)), -1
        )
        times = (terms > 0) * (sizes @ self.rates[0]) + tile * terms * (sizes @ self.rates[1])
        times = times.reshape(*times.shape[:2], *self.shifts.shape).sum(-1)
        return float(times.min(-1).sum()), self.shifts[times.argmin(-1)[:, None], parts]


_prices = lru_cache(64)(_Prices)


def propose(
    domain: PadicDomain,
    digits: Digits,
    isa: Isa,
    weights: Weights,
    a: np.ndarray,
    b: np.ndarray,
    earlier: tuple[Strata, Doubts] | None,
) -> Strata:
    """Valuations come from samples, but for the tiles that the checker has doubted."""
    shape = (*a.shape, b.shape[1])
    tile = _TILE * max(1, -(-max(shape) // (_TILE * _MOST_TILES)))
    if earlier:
        guess, doubts = earlier
        left = _mended(a, tile, domain, guess.left, doubts[0])
        right = _mended(b, tile, domain, guess.right, doubts[1])
    else:
        left, right = _sampled(a, tile, domain), _sampled(b, tile, domain)
    prices = _prices(domain.prime, digits, isa, weights)

    def cuts(valuations: np.ndarray, length: int) -> list[tuple[np.ndarray, np.ndarray, Any]]:
        lengths = np.minimum(tile, length - np.arange(0, length, tile))
        return [(g, pooled(valuations, g), np.bincount(g, lengths)) for g in _groupings(valuations)]

    def cheapest(left: np.ndarray, right: np.ndarray) -> tuple[float, Strata]:
        found, downs, acrosses = [], cuts(left, shape[0]), cuts(right.T, shape[2])
        for (m, (rows, down, heights)), (n, (columns, across, widths)) in product(
            enumerate(downs), enumerate(acrosses)
        ):
            # Blocks that are neither near to square nor whole along an axis seldom win.
            if abs(m - n) < 2 or not (m and n):
                time, shifts = prices(down[:, :, None] + across.T, tile, heights, widths)
                found.append(
                    (time, Strata(domain, shape, tile, left, right, rows, columns, shifts))
                )
        return min(found, key=lambda pair: pair[0])

    # Valuations that save next to nothing are not worth claiming and checking.
    whole, dense = cheapest(left * 0, right * 0)
    if prices.share(left[:, :, None] + right) > _WORTH_A_CHECK:
        return dense
    time, strata = cheapest(left, right)
    return strata if time < _WORTH_A_CHECK * whole else dense
