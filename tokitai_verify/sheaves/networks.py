"""NetworkX graphs, in and out."""

import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np

from tokitai_verify.errors import InputError, ToolchainError
from tokitai_verify.sheaves.base import Base
from tokitai_verify.sheaves.building import of_edges
from tokitai_verify.sheaves.diagram import Diagram


def is_graph(given: Any) -> bool:
    """Whoever has one has imported NetworkX."""
    return "networkx" in sys.modules and isinstance(given, sys.modules["networkx"].Graph)


def of_graph(graph: Any) -> Base:
    """Its vertices and edges in its own order, each edge from the end that it lists first."""
    numbers, names = {label: n for n, label in enumerate(graph)}, list(graph.edges)
    ends = np.fromiter((numbers[end] for name in names for end in name[:2]), np.int64)
    kind = "DiGraph" if graph.is_directed() else "Graph"
    return of_edges([*numbers], ends.reshape(-1, 2), kind, names)


def _require_names(stalk: Any, maps: Any) -> None:
    if not (isinstance(stalk, str) and isinstance(maps, str)) or stalk == maps:
        raise InputError("stalk and maps are the names of two attributes; for a dict, see tv.Sheaf")


def attributes(graph: Any, stalk: str, maps: str) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """The stalks and the maps that its vertices and edges carry."""
    if not is_graph(graph):
        raise InputError(f"from_networkx takes a NetworkX graph, not a {type(graph).__name__}")
    _require_names(stalk, maps)
    cells = (*graph.nodes.items(), *graph.edges.items())
    found = {}
    for edge, given in ((edge, own[maps]) for edge, own in graph.edges.items() if maps in own):
        tail, head = edge[:2]
        if tail == head:
            found[tail, edge] = given
        elif isinstance(given, Mapping) and given.keys() <= {tail, head}:
            found |= {(end, edge): matrix for end, matrix in given.items()}
        elif graph.is_directed() and isinstance(given, tuple | list) and len(given) == 2:
            found[tail, edge], found[head, edge] = given
        else:
            pair = ", or a pair of matrices" * graph.is_directed()
            raise InputError(f"{maps!r} of {edge!r} must be a dict from each end to a matrix{pair}")
    return {name: own[stalk] for name, own in cells if stalk in own}, found


def to_graph(diagram: Diagram, stalk: str, maps: str) -> Any:
    _require_names(stalk, maps)
    base, sizes = diagram.base, diagram.stalks.tolist()
    if len(base.cellular) not in (1, 2):
        raise InputError("only a sheaf on a graph goes to NetworkX")
    try:
        networkx = import_module("networkx")
    except ImportError as error:
        raise ToolchainError("NetworkX is missing: install tokitai-verify[graphs]") from error
    edges, whole = base.names[base.points :], diagram.arrows.stacked().dense()
    graph = getattr(networkx, "Multi" * any(len(e) > 2 for e in edges) + (base.graph or "Graph"))()
    graph.add_nodes_from(
        (name, {stalk: sizes[n]}) for n, name in enumerate(base.names[: base.points])
    )
    parts = np.split(whole, np.cumsum(diagram.arrows.heights))
    matrices = [part[:, :width] for part, width in zip(parts, diagram.arrows.widths, strict=False)]
    for n, edge in enumerate(edges):
        pair = matrices[2 * n + 1], matrices[2 * n]
        own = pair if edge[0] == edge[1] else dict(zip(edge, pair, strict=False))
        graph.add_edges_from([(*edge, {stalk: sizes[base.points + n], maps: own})])
    return graph
