"""Bases from facets, from edges and from finite spaces."""

from array import array
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from tokitai_verify.covers.cover import Cover
from tokitai_verify.covers.space import Space, listed
from tokitai_verify.errors import InputError
from tokitai_verify.sheaves.base import (
    Base,
    Level,
    faces_of,
    keyed,
    level_of_points,
    ranked,
    require_few,
)
from tokitai_verify.sparse.compressed import pointers_of

MAX_FACET = 20


def _cellular(
    count: int, tables: list[tuple[np.ndarray, np.ndarray]], naming: Callable[[], list[Any]]
) -> Base:
    """`tables` has the vertices and the faces of the simplices of each degree from 1."""
    levels, lower, upper = [level_of_points(count)], [np.arange(0)], [np.arange(0)]
    size, arrows = count, 0
    for vertices, faces in tables:
        cells = np.arange(size, size + len(faces))
        lower.append(faces.ravel() + (size - len(levels[-1].carriers)))
        upper.append(cells.repeat(faces.shape[1]))
        own = np.arange(arrows, arrows + faces.size).reshape(faces.shape)
        levels.append(Level(cells, vertices, faces, own))
        size, arrows = size + len(faces), arrows + faces.size
    return Base(size, np.concatenate(lower), np.concatenate(upper), naming, count, tuple(levels))


def _numbered(flat: list[Any]) -> tuple[list[Any], np.ndarray]:
    """The distinct labels, sorted if they can be, and the number of each that is listed."""
    with suppress(TypeError, OverflowError):
        whole = np.frombuffer(array("q", flat), np.int64)
        if whole.view(np.uint64).max(initial=0) < len(flat):  # small ones need no hashing
            present = np.bincount(whole) > 0
            return np.flatnonzero(present).tolist(), (np.cumsum(present) - 1)[whole]
    labels = list(dict.fromkeys(flat))
    if any(label != label for label in labels):
        raise InputError("a vertex is NaN")
    with suppress(TypeError):
        labels = sorted(labels)
    numbers = dict(zip(labels, range(len(labels)), strict=True))
    return labels, np.fromiter(map(numbers.__getitem__, flat), np.int64, len(flat))


def _read(facets: Any) -> tuple[list[Any], np.ndarray, np.ndarray]:
    """As `_numbered`, and each facet's length."""
    problem = "a base is a list of facets, each a list of vertices; a NetworkX graph; or a tv.Space"
    if not isinstance(facets, Iterable) or isinstance(facets, Mapping):
        raise InputError(f"{problem}; not a {type(facets).__name__}")
    try:
        facets = list(facets.tolist() if isinstance(facets, np.ndarray) else facets)
        if any(issubclass(kind, str | bytes) for kind in set(map(type, facets))):
            raise TypeError("a facet is a string")
        lengths = np.fromiter(map(len, facets), np.int64, len(facets))
        if (longest := lengths.max(initial=0)) > MAX_FACET:
            raise InputError(
                f"a facet of {longest} vertices has 2^{longest} faces; the limit is {MAX_FACET}"
            )
        return *_numbered(list(chain.from_iterable(facets))), lengths
    except TypeError as error:
        raise InputError(f"{problem}; here {error}") from None


def of_facets(facets: Any) -> Base:
    """Every face of each. A simplex lists its vertices in ascending order."""
    labels, flat, lengths = _read(facets)
    longest, starts = int(lengths.max(initial=0)), pointers_of(lengths)[:-1]
    tables, faces, pairs = list[Any](), np.zeros((0, longest), np.int64), 0
    for count in range(longest, 1, -1):
        given = flat[starts[lengths == count, None] + np.arange(count)]
        given.sort(1)
        for n in np.flatnonzero(given[:, 1:] == given[:, :-1]) // (count - 1):
            raise InputError(f"the facet {[labels[v] for v in given[n]]} has a vertex twice")
        firsts, places = ranked(rows := np.concatenate([faces, given]))
        if tables:
            tables[0][1] = places[: len(faces)].reshape(-1, count + 1)
        require_few(max(pairs := pairs + len(firsts) * count, len(firsts) * count * (count - 1)))
        faces = faces_of(vertices := rows.take(firsts, 0))
        tables.insert(0, [vertices, faces.reshape(len(firsts), -1)])

    def naming() -> list[Any]:
        rows = (row for vertices, _ in tables for row in vertices.tolist())
        return [*labels, *(tuple(map(labels.__getitem__, row)) for row in rows)]

    return _cellular(len(labels), tables, naming)


def of_edges(labels: Any, edges: np.ndarray, graph: str, names: list[Any] | None = None) -> Base:
    """`edges` has the numbers of each tail and head. Unless named, an edge is the pair of them."""
    require_few(max(len(labels), edges.size))

    def naming() -> list[Any]:
        return [*labels, *(names or keyed([(labels[u], labels[v]) for u, v in edges.tolist()]))]

    tables = [(edges, faces_of(edges).reshape(-1, 2))] if len(edges) else []
    return replace(_cellular(len(labels), tables, naming), graph=graph)


def _ordered(size: int, lower: np.ndarray, upper: np.ndarray, points: np.ndarray) -> Base:
    pairs = np.stack([lower, upper], 1)[lower != upper]
    lower, upper = pairs[ranked(pairs)[0]].T
    return Base(size, lower, upper, points.tolist, size)


def of_space(space: Space, named: Iterable[Any] = ()) -> Base:
    """Its arrows join neighbours, and also any `named` pairs that are further apart.

    Points that lie in the same opens are one cell.
    """
    require_few(space.size)
    base = _ordered(space.size, *space.order, np.arange(space.size))
    (lower, upper, _), first = base.order, np.arange(space.size)
    mutual = base.relations(upper, lower) >= 0
    np.minimum.at(first, lower[mutual], upper[mutual])
    points, cells = np.unique(first, return_inverse=True)
    base = _ordered(len(points), cells[base.lower], cells[base.upper], points)
    base = replace(base, given=(space, cells))
    lower, upper, paths = base.order
    neighbours = np.arange(len(base.lower))
    for each in paths:
        neighbours = np.setdiff1d(neighbours, each.whole)
    ends = np.array([[*map(base.number, pair)] for pair in named], np.int64).reshape(-1, 2)
    longer = base.relations(*ends[ends[:, 0] != ends[:, 1]].T)
    arrows = np.union1d(neighbours, longer[longer >= 0])
    return replace(base, lower=lower[arrows], upper=upper[arrows])


def cover_of(base: Base, opens: Any) -> Cover:
    named = opens if isinstance(opens, Mapping) else dict(enumerate(listed(opens, "a cover")))
    cells = {name: base.numbers(each) for name, each in named.items()}
    for cell in np.setdiff1d(np.arange(base.size), np.concatenate([np.arange(0), *cells.values()])):
        raise InputError(f"the opens do not cover the base: none holds {base.names[cell]!r}")
    space, points = base.space[0], {name: base.points_of(each) for name, each in cells.items()}
    if len(space.shape) > 1:
        raise InputError("a grid is covered by boxes; give a tv.Cover of them")
    for name in (name for name, each in points.items() if not space.is_open(each)):
        base.opened(cells[name])
    return Cover(space, points)
