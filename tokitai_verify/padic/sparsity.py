"""Finds the valuations of tiles, and the cheapest cut of the output into blocks. Untrusted."""

import math
from typing import Any

import numpy as np

from tokitai_verify.algebra.exact import PadicDomain
from tokitai_verify.padic.balls import stripped
from tokitai_verify.padic.certificate import ValuationCertificate, overstated

_TILE, _MOST_TILES, _SAMPLES = 64, 64, 24
_NANOSECONDS = {"term": 0.0055, "factor": 0.45, "output": 0.5, "copy": 2.0, "block": 150_000.0}
"""For each modulus of a product: a term, a factor, an output. For a block: a factor, and itself."""


def _valuations(numbers: np.ndarray, domain: PadicDomain) -> Any:
    return np.minimum(stripped(domain.prime, numbers.astype(object))[1], domain.digits).astype(
        np.int64
    )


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
    found[doubtful] = _valuations(np.gcd.reduce(samples[doubtful], -1), domain)
    return found


def _exactly(x: np.ndarray, tile: int, domain: PadicDomain) -> np.ndarray:
    found = _sampled(x, tile, domain)
    for i, j in overstated(x, found, tile, domain):
        part = x[i * tile : (i + 1) * tile, j * tile : (j + 1) * tile]
        found[i, j] = _valuations(np.gcd.reduce(part, None, keepdims=True), domain).item()
    return found


def _pooled(valuations: np.ndarray, size: int) -> np.ndarray:
    """The least of every `size` rows."""
    return np.asarray(np.minimum.reduceat(valuations, np.arange(0, len(valuations), size)))


def _shifts(sums: np.ndarray, digits: int) -> np.ndarray:
    """Each number of digits has kernels of its own to be proved, so only quarters are offered."""
    levels = np.array(sorted({digits * n // 4 for n in range(4)}))
    return np.asarray(levels[np.searchsorted(levels, sums.min(1, initial=digits), "right") - 1])


def _cost(sums: np.ndarray, height: int, width: int, tile: int, domain: PadicDomain) -> float:
    terms, cost = (sums < domain.digits).sum(1) * tile, _NANOSECONDS
    bits = (domain.digits - _shifts(sums, domain.digits)) * math.log2(domain.prime)
    moduli = np.where(bits <= 8, 1, np.where(bits <= 16, 4, (2 * bits + 10) / 7.8))
    factors, outputs = terms * (height + width), height * width
    work = moduli * (
        terms * outputs * cost["term"] + factors * cost["factor"] + outputs * cost["output"]
    )
    return float(((work + (factors + outputs) * cost["copy"] + cost["block"]) * (terms > 0)).sum())


def propose(
    a: np.ndarray, b: np.ndarray, domain: PadicDomain, precisions: Any, scan: bool
) -> ValuationCertificate:
    """Without `scan`, valuations come from samples, and the checker may refuse them."""
    shape = (*a.shape, b.shape[1])
    tile = _TILE * max(1, -(-max(shape) // (_TILE * _MOST_TILES)))
    left, right = ((_exactly if scan else _sampled)(x, tile, domain) for x in (a, b))
    rows, columns = max(len(left), 1), max(right.shape[1], 1)

    def sums(block: tuple[int, int]) -> np.ndarray:
        return np.asarray(_pooled(left, block[0])[:, :, None] + _pooled(right.T, block[1]).T)

    def cost(block: tuple[int, int]) -> float:
        return _cost(
            sums(block),
            min(block[0] * tile, shape[0]),
            min(block[1] * tile, shape[2]),
            tile,
            domain,
        )

    blocks = [(rows, columns)]
    if left.any() or right.any():
        down, across = (
            {-(-length // 2**n) for n in range(length.bit_length() + 1)}
            for length in (rows, columns)
        )
        blocks += [(m, n) for m in sorted(down) for n in sorted(across)]
    best = min(blocks, key=cost)
    # Valuations that save next to nothing are not worth claiming and checking.
    if cost(best) > 0.9 * _cost(np.zeros_like(sums(blocks[0])), shape[0], shape[2], tile, domain):
        left, right, best = np.zeros_like(left), np.zeros_like(right), blocks[0]
    return ValuationCertificate(
        domain, shape, tile, left, right, best, _shifts(sums(best), domain.digits), precisions
    )
