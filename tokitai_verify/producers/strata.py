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
_MOVE, _STRATUM = 1.0, 150_000.0
"""Nanoseconds to take an element's digits out or to put them back, and to begin a stratum."""
_WORTH_A_KERNEL = 0.7
"""A number of digits gets kernels of its own if it costs this share of the next, or less."""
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

    def __init__(self, prime: int, digits: Digits, tile: int, isa: Isa, weights: Weights) -> None:
        self.digits, self.tile, self.isa, self.weights = digits, tile, isa, weights
        parts = np.arange(len(digits.shifts))
        chosen = np.array([(1, *rest) for rest in product((0, 1), repeat=len(parts) - 1)])
        self.served = np.maximum.accumulate(chosen * parts, 1)
        """For each choice, the part in which the terms of each part are computed."""
        self.moved = (self.served.T[:, :, None] == parts).reshape(len(parts), -1) * 1.0
        self.products = np.array([_products(prime, digits.digits - s) for s in digits.shifts])

    def __call__(self, sums: np.ndarray, heights: Any, widths: Any) -> tuple[float, np.ndarray]:
        """The least time of blocks whose terms have these valuations, and the shifts for it."""
        parts, count = self.digits.owners(sums), len(self.products)
        live = (sums < self.digits.digits) * self.tile
        own = np.stack([((parts == n) * live).sum(1) for n in range(count)], -1)
        terms = (own @ self.moved).reshape(*own.shape[:2], *self.served.shape)
        cost = _stratum_cost(
            self.isa, self.products, heights[:, None, None, None], terms, widths[:, None, None]
        )
        times = (self.weights.of(cost) * (terms > 0)).sum(-1)
        served = self.served[times.argmin(-1)[:, None], parts]
        return float(times.min(-1).sum()), np.array(self.digits.shifts)[served]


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
    prices, found = _Prices(domain.prime, digits, tile, isa, weights), list[tuple[float, Strata]]()

    def cuts(valuations: np.ndarray, length: int) -> list[tuple[np.ndarray, np.ndarray, Any]]:
        lengths = np.minimum(tile, length - np.arange(0, length, tile))
        return [(g, pooled(valuations, g), np.bincount(g, lengths)) for g in _groupings(valuations)]

    for mine, other in ((left * 0, right * 0), (left, right))[: 1 + (left.any() or right.any())]:
        for (rows, down, heights), (columns, across, widths) in product(
            cuts(mine, shape[0]), cuts(other.T, shape[2])
        ):
            time, shifts = prices(down[:, :, None] + across.T, heights, widths)
            # Valuations that save next to nothing are not worth claiming and checking.
            strata = Strata(domain, shape, tile, mine, other, rows, columns, shifts)
            found.append((time if found else 0.9 * time, strata))
    return min(found, key=lambda pair: pair[0])[1]
