"""A user's stalks and restriction maps, as a diagram."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import as_array, in_domain
from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.types import float_limits
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.lengths import whole
from tokitai_verify.graph.sparse import MAX_AXIS, check_places
from tokitai_verify.sheaves.base import Base, found
from tokitai_verify.sheaves.building import of_edges
from tokitai_verify.sheaves.diagram import Diagram
from tokitai_verify.sheaves.maps import LARGEST_BLOCK, Maps, require_room
from tokitai_verify.sparse.matrix import Matrix


def domain_for(domain: Any) -> Domain:
    """As a matrix holds it."""
    if domain is None:
        raise InputError("a sheaf needs a domain, such as tv.f64 or tv.GF(2)")
    return Matrix([[]], domain=domain).domain


def tolerance_for(domain: Domain, tolerance: Any) -> float:
    if tolerance is None:
        return float(float_limits(domain.dtype).eps) ** 0.5 if domain.rounding else 0.0
    if not domain.rounding:
        raise InputError(f"{domain} is exact, and takes no tolerance")
    if not (isinstance(tolerance, Real) and 0 <= float(tolerance) < np.inf):
        raise InputError(f"a tolerance is a number that is not negative, not {tolerance!r}")
    return float(tolerance)


def _block(stalks: np.ndarray) -> int:
    common = int(np.gcd.reduce(stalks)) or 1
    return max(n for n in range(1, LARGEST_BLOCK + 1) if not common % n)


def _finite(values: Any, domain: Domain, what: str) -> np.ndarray:
    array = in_domain(values, domain, what)
    if domain.rounding and not np.isfinite(array).all():
        raise InputError(f"{what} holds an infinity or a NaN")
    return array


def pairs_of(maps: Any) -> list[Any]:
    if not isinstance(maps, Mapping):
        raise InputError(f"maps is a dict from (face, cell) to a matrix, not {type(maps).__name__}")
    for pair in maps:
        if not (isinstance(pair, tuple) and len(pair) == 2):
            raise InputError(f"a key of maps is a face and a cell, not {pair!r}")
    return list(maps)


def _matrices(base: Base, domain: Domain, maps: Any) -> dict[int, np.ndarray]:
    """By arrow."""
    ends = np.array([[*map(base.number, pair)] for pair in pairs_of(maps)], np.int64).reshape(-1, 2)
    arrows = found(np.stack([base.lower, base.upper], 1), ends).tolist()
    loops, matrices = set(base.loops.tolist()), {}
    for arrow, ((face, cell), value) in zip(arrows, maps.items(), strict=True):
        what = f"the map from {face!r} to {cell!r}"
        if arrow < 0:
            raise InputError(f"there is no map from {face!r} to {cell!r}: it is no face just below")
        if arrow in matrices:
            raise InputError(f"{what} is given twice")
        array, twice = _finite(value, domain, what), arrow in loops
        if array.ndim - twice not in (0, 2) or (twice and len(array) != 2):
            wanted = "two matrices, for its tail and its head" if twice else "a matrix"
            raise InputError(f"{what} must be {wanted}, and has shape {list(array.shape)}")
        for n, each in enumerate(array[::-1] if twice else array[None]):
            matrices[arrow + n] = np.array(each, array.dtype, ndmin=2)
    return matrices


def _stalks(base: Base, stalks: Any, matrices: dict[int, np.ndarray]) -> np.ndarray:
    """What is not given is read off the maps. Failing that, it is what those agree on, or 1."""
    if stalks is not None and not isinstance(stalks, Mapping):
        return np.full(base.size, whole(stalks, "a stalk's dimension", 0, MAX_AXIS))
    sizes, arrows = np.full(base.size, -1), np.array([*matrices], np.int64)
    shapes = np.array([matrix.shape for matrix in matrices.values()], np.int64).reshape(-1, 2)
    sizes[base.upper[arrows]], sizes[base.lower[arrows]] = shapes.T
    usual = np.unique(shapes)
    for name, size in (stalks or {}).items():
        sizes[base.number(name)] = whole(
            size, f"the dimension of the stalk at {name!r}", 0, MAX_AXIS
        )
    return np.where(sizes < 0, usual[0] if len(usual) == 1 else 1, sizes)


def of_dicts(base: Base, domain: Domain, stalks: Any, maps: Any, tolerance: Any) -> Diagram:
    """A map that is not given is the identity, or zero if a stalk is."""
    matrices = _matrices(base, domain, maps) if maps else {}
    tolerance = tolerance_for(domain, tolerance)
    sizes = _stalks(base, stalks, matrices)
    require_room(sizes.sum())
    if not (matrices or isinstance(stalks, Mapping)):
        same = np.broadcast_to(sizes[:1].sum(), len(base.lower))
        return Diagram(base, sizes, Maps.identities(domain, same, _block(sizes[:1])), tolerance)
    heights, widths, block = sizes[base.upper], sizes[base.lower], _block(sizes)

    def misfit(arrow: Any, problem: str) -> InputError:
        face, cell = base.names[base.lower[arrow]], base.names[base.upper[arrow]]
        shape = f"{heights[arrow]} by {widths[arrow]}"
        return InputError(f"the map from {face!r} to {cell!r} must be {shape}, and is {problem}")

    by_shape = defaultdict[tuple[int, ...], list[int]](list)
    for arrow, matrix in matrices.items():
        if matrix.shape != (heights[arrow], widths[arrow]):
            raise misfit(arrow, "{} by {}".format(*matrix.shape))
        by_shape[matrix.shape].append(arrow)
    (rest := np.ones(len(heights), bool))[[*matrices]] = False
    for arrow in np.flatnonzero(rest & (heights != widths) & (heights * widths > 0)).tolist():
        raise misfit(arrow, "not given")
    table = Maps.identities(domain, np.minimum(heights, widths)[rest], block)
    if matrices:
        stacks = (np.array([matrices[n] for n in each]) for each in by_shape.values())
        table = Maps.joined([table, *(Maps.of_arrays(domain, x, block) for x in stacks)])
        table = table[np.argsort(np.concatenate([np.flatnonzero(rest), *by_shape.values()]))]
    table = replace(table, heights=heights, widths=widths)
    return Diagram(base, sizes, table, tolerance).checked()


def of_arrays(
    edges: Any, tails: Any, heads: Any, domain: Domain, vertices: Any, tolerance: Any
) -> Diagram:
    edges = as_array(edges, "edges")
    if edges.size and (edges.ndim, edges.shape[-1], edges.dtype.kind in "iu") != (2, 2, True):
        raise InputError(f"edges must be integers [E, 2], not {edges.dtype}{list(edges.shape)}")
    named = max(int(edges.max()) + 1, 1) if edges.size else 0
    count = whole(named if vertices is None else vertices, "the number of vertices", 0, MAX_AXIS)
    check_places(edges, count, "vertex")
    base = of_edges(range(count), edges.astype(np.int64).reshape(-1, 2), "DiGraph")
    tails, heads = _finite(tails, domain, "tails"), _finite(heads, domain, "heads")
    if tails.shape != heads.shape or (tails.ndim, tails.shape[:1]) != (3, (edges.size // 2,)):
        raise InputError(
            f"tails and heads must each have a matrix for each of the {edges.size // 2} edges, and "
            f"have shapes {list(tails.shape)} and {list(heads.shape)}"
        )
    sizes = np.repeat(tails.shape[:0:-1], [count, len(tails)])
    both = np.stack([heads, tails], 1).reshape(edges.size, *tails.shape[1:])
    maps = Maps.of_arrays(domain, both, _block(np.array(tails.shape[1:])))
    require_room(sizes.sum())
    return Diagram(base, sizes, maps, tolerance_for(domain, tolerance))
