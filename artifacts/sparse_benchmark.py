"""Sheaf Laplacians beside SciPy, and Betti numbers beside GUDHI. Writes `sparse_speed.json`.

Run it on an idle machine: `make sparse`.
"""

import pickle
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import metadata
from itertools import islice, permutations, product
from typing import Any

import benchmark  # first, for it sets NumPy's environment
import gudhi
import numpy as np
import results

import tokitai_verify as tv

VERTICES, STALK = 100_000, 4
Facets, Call = list[list[int]], Callable[[], object]

ALONE = """
import pickle, re, sys, time
import tokitai_verify as tv
facets, sheaf = pickle.load(sys.stdin.buffer), tv.Sheaf
start = time.perf_counter()
sheaf.constant(facets, tv.GF(3)).betti()
print(time.perf_counter() - start)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def once(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def race(ours: Call, theirs: Call, rounds: int, turn: Callable[[Call], float]) -> dict[str, float]:
    """The two take turns. The ratio is the peer's time over ours."""
    pairs = [(turn(ours), turn(theirs)) for _ in range(rounds)]
    mine, peer = (round(1e3 * statistics.median(side), 2) for side in zip(*pairs, strict=True))
    ratio = round(statistics.median(b / a for a, b in pairs), 2)
    return {"tokitai_ms": mine, "peer_ms": peer, "ratio": ratio}


def graphs() -> dict[str, np.ndarray]:
    """The edges of each."""
    random, grid = np.random.default_rng(0), np.arange(VERTICES).reshape(250, -1)
    weights = np.arange(1, VERTICES + 1) ** -0.75
    found = {
        "grid": np.hstack([[x[:-1].ravel(), x[1:].ravel()] for x in (grid, grid.T)]).T,
        "random": random.integers(VERTICES, size=(4 * VERTICES, 2)),
        "skewed": random.choice(VERTICES, (4 * VERTICES, 2), p=weights / weights.sum()),
    }
    return {name: np.unique(np.sort(e[e[:, 0] != e[:, 1]]), axis=0) for name, e in found.items()}


def laplacian(edges: np.ndarray, domain: tv.Domain) -> tv.Matrix:
    maps = np.random.default_rng(0).standard_normal((2, len(edges), STALK, STALK), domain.dtype)
    return tv.Sheaf.from_edges(edges, *maps, domain, vertices=VERTICES).laplacian()


def laplacians(rounds: int, count: int | None) -> dict[str, Any]:
    found = {}
    for (name, edges), domain in islice(product(graphs().items(), (tv.f64, tv.f32)), count):
        ours = laplacian(edges, domain)
        theirs = ours.to_scipy("bsr")
        theirs.indices, theirs.indptr = (x.astype("i4") for x in (theirs.indices, theirs.indptr))
        x = np.random.default_rng(1).standard_normal(ours.shape[1]).astype(domain.dtype)
        error = np.abs(ours @ x - theirs @ x) / (abs(theirs) @ np.abs(x) + 1)
        assert theirs.blocksize == (STALK, STALK) and error.max() < 100 * np.finfo(x.dtype).eps
        row = {"blocks": len(theirs.indices), "largest_degree": int(np.bincount(edges.flat).max())}
        for threads in (1, 2):
            apply = partial(tv.matmul, ours, x, threads=threads)
            row[f"x{threads}"] = race(apply, partial(theirs.__matmul__, x), rounds, benchmark.turn)
        print(name, domain, found.setdefault(f"{name}, {domain}", row), flush=True)
    return found


def torus(side: int, dimension: int) -> Facets:
    """Each cube of a periodic grid is cut into a simplex for each order of the axes."""
    shape, steps = (side,) * dimension, np.identity(dimension, int)
    paths = [np.cumsum([0 * order[0], *order], 0) for order in permutations(steps)]
    corners = np.indices(shape).reshape(dimension, -1).T[:, None, None] + np.array(paths)
    vertices = np.ravel_multi_index(corners.reshape(-1, dimension).T, shape, mode="wrap")
    return vertices.reshape(-1, dimension + 1).tolist()


def facets_of(tree: Any) -> Facets:
    simplices = [tuple(simplex) for simplex, _ in tree.get_simplices()]
    faces = {each[:n] + each[n + 1 :] for each in simplices for n in range(len(each))}
    return [[*each] for each in simplices if each not in faces]


def alpha() -> Facets:
    points = np.random.default_rng(0).random((5_500, 3))
    return facets_of(gudhi.AlphaComplex(points=points).create_simplex_tree(0.055**2))


def rips() -> Facets:
    points = np.random.default_rng(0).standard_normal((2_200, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    return facets_of(gudhi.RipsComplex(points=points, max_edge_length=0.15).create_simplex_tree(3))


def cliques(vertices: int, chance: float) -> Facets:
    edges, tree = np.random.default_rng(0).random((vertices,) * 2) < chance, gudhi.SimplexTree()
    tree.insert_batch(np.array(np.nonzero(np.triu(edges, 1))), np.zeros(np.triu(edges, 1).sum()))
    tree.expansion(3)
    return facets_of(tree)


COMPLEXES = {
    "torus": partial(torus, 130, 2),
    "3-torus": partial(torus, 16, 3),
    "alpha": alpha,
    "Rips": rips,
    "cliques of G(3000, 0.0168)": partial(cliques, 3000, 0.0168),
    "cliques of G(1000, 0.071)": partial(cliques, 1000, 0.071),
}


def in_gudhi(facets: Facets, p: int) -> Any:
    tree = gudhi.SimplexTree()
    for facet in facets:
        tree.insert(facet)
    tree.compute_persistence(p, persistence_dim_max=True)
    return tree.betti_numbers(), tree.num_simplices()


def betti(facets: Facets, domain: tv.Domain) -> list[int]:
    return [*tv.Sheaf.constant(facets, domain).betti()]


def one_complex(facets: Facets, rounds: int) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for p in (2, 3):
        ours, theirs = partial(betti, facets, tv.GF(p)), partial(in_gudhi, facets, p)
        found, (wanted, row["simplices"]) = ours(), theirs()
        assert found == wanted, (found, wanted)
        row[f"GF({p})"] = {"betti": found} | race(ours, theirs, rounds, once)
    betti(torus(3, 3), tv.QQ)
    start, rational = time.perf_counter(), betti(facets, tv.QQ)
    row["QQ"] = {"betti": rational, "tokitai_ms": round(1e3 * (time.perf_counter() - start))}
    alone = subprocess.check_output([sys.executable, "-c", ALONE], input=pickle.dumps(facets))
    seconds, kibibytes = map(float, alone.split())
    return row | {"first_call_ms": round(1e3 * seconds), "peak_mib": round(kibibytes / 1024)}


def headline(report: dict[str, Any]) -> dict[str, float]:
    products = [row["x1"]["ratio"] for row in report["laplacian"].values()]
    ranks = [row[f"GF({p})"]["ratio"] for row in report["betti"].values() for p in (2, 3)]
    return {
        "laplacian_least": min(products),
        "laplacian_most": max(products),
        "betti_least": min(ranks),
        "betti_most": max(ranks),
    }


def main() -> None:
    arguments, complexes = results.parsed(results.parser(__doc__, "sparse_speed.json")), {}
    count, rounds = (1, 3) if arguments.quick else (None, 5)
    for name, facets in islice(COMPLEXES.items(), count):
        complexes[name] = one_complex(facets(), rounds)
        print(name, complexes[name], flush=True)
    report = {
        "machine": results.machine(),
        "peers": {name: metadata.version(name) for name in ("scipy", "gudhi")},
        "betti": complexes,
        "laplacian": laplacians(rounds, count),
    }
    results.save(arguments.out, {"headline": headline(report)} | report)


if __name__ == "__main__":
    main()
