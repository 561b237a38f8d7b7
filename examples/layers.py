"""One plan on every layer: a p-adic product of sections, split by a cover, tiled, computed at low
precision, lifted only where valuations require, and glued.

Four stations each hold a stretch of a line, and share its ends with their neighbours. At each point
they have a vector of corrections in Z_5. Nearly all are tiny, which p-adically means divisible by a
high power of 5, so that only their last few digits are worth multiplying.
"""

import numpy as np

import tokitai_verify as tv

P, DIGITS = 5, 20
Z = tv.Zp(P, DIGITS)


def mixing(cover: tv.Cover, width: int, domain: tv.Domain = Z) -> tv.Program:
    """It is written on the whole line. The planner does the rest."""

    def mix(a, b, c, d, weights):
        return cover.glue([a, b, c, d]) @ weights

    types = {name: domain[len(own), width] for name, own in zip("abcd", cover.opens, strict=True)}
    return tv.program(mix, **types, weights=domain[width, width // 2])


def operands(cover: tv.Cover, width: int, valuation: int = 17, domain=Z) -> list[np.ndarray]:
    """The sections, which have all their digits in two places alone, and the weights."""
    random, points = np.random.default_rng(0), cover.space.size
    p, digits = domain.prime, domain.digits
    field = random.integers(p ** (digits - valuation), size=(points, width), dtype=np.uint64)
    field *= p**valuation
    for start in (points // 10, points * 6 // 10):
        field[start : start + points // 100] += 1
    weights = random.integers(p**digits, size=(width, width // 2), dtype=np.uint64)
    return [*cover.restrict(field), weights]


if __name__ == "__main__":
    cover, width = tv.Cover.boxes(8192, 4, overlap=16), 2048
    plan, inputs = tv.compile(mixing(cover, width)), operands(cover, width)
    print(plan.explain())
    mixed, rows = plan(*inputs), np.arange(0, 8192, 410)
    field, weights = (x.astype(object) for x in (cover.glue(inputs[:4])[rows], inputs[4]))
    assert (mixed[rows] == field @ weights % P**DIGITS).all()
    print(f"{len(rows)} rows equal the product in Python's integers")
