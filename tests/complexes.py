"""Triangulations from the textbooks, and seeded sheaves."""

from itertools import combinations, product

import numpy as np

import tokitai_verify as tv

CIRCLE = [(0, 1), (1, 2), (0, 2)]
PLANE = [
    *((0, 1, 2), (0, 2, 3), (0, 3, 4), (0, 4, 5), (0, 1, 5)),
    *((1, 2, 4), (2, 3, 5), (1, 3, 4), (2, 4, 5), (1, 3, 5)),
]
"""The projective plane: half an icosahedron."""


def sphere(n):
    return [*combinations(range(n + 2), n + 1)]


def surface(n=3, flipped=False):
    """A square whose sides are glued: the torus, or with a flip the Klein bottle."""

    def vertex(i, j):
        return i % n, (-j if flipped and i == n else j) % n

    corners = product(range(n), range(n), (0, 1))
    return [[vertex(i, j), vertex(i + k, j + 1 - k), vertex(i + 1, j + 1)] for i, j, k in corners]


def random_facets(seed, vertices=9, count=12):
    random = np.random.default_rng(seed)
    return [random.permutation(vertices)[: random.integers(1, 5)].tolist() for _ in range(count)]


def random_sheaf(seed, domain, facets=None):
    """Each vertex switches on some coordinates, and each stalk has a basis of its own."""
    random, plain = np.random.default_rng(seed), tv.Sheaf(facets or random_facets(seed), domain)
    on = {v: {*np.flatnonzero(random.random(3) < 0.4).tolist()} for v in plain.cells()}
    cells = [*zip(plain.cells()), *(cell for k in (1, 2, 3) for cell in plain.cells(k))]
    axes = {cell: sorted(set().union(*map(on.get, cell))) for cell in cells}
    shears = {
        cell: np.triu(random.integers(-1, 2, (len(a), len(a))), 1) for cell, a in axes.items()
    }
    maps = {}
    for cell in cells:
        for face in combinations(cell, len(cell) - 1) if len(cell) > 1 else ():
            one, shear = np.identity(len(axes[face]), int), shears[face]
            into = np.equal.outer(axes[cell], axes[face]).astype(int)
            matrix = (into + shears[cell] @ into) @ (one - shear + shear @ shear)
            maps[face, cell] = matrix.astype(domain.dtype) if domain.rounding else matrix
    stalks = {cell: len(own) for cell, own in axes.items()}
    return tv.Sheaf(plain, domain, stalks=stalks, maps=maps)
