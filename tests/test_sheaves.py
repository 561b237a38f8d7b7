"""Sheaves, their cohomology, and what they refuse."""

import runpy
from fractions import Fraction
from itertools import combinations

import flint
import gudhi
import networkx as nx
import numpy as np
import pytest
from complexes import CIRCLE, PLANE, random_facets, random_sheaf, sphere, surface
from support import ROOT

import tokitai_verify as tv

GF2, GF3 = tv.GF(2), tv.GF(3)
FIELDS = (GF2, GF3, tv.QQ)
TRIANGLE = [(0, 1, 2)]
TEXTBOOK = {
    "two points": (sphere(0), [2], [2]),
    "circle": (sphere(1), [1, 1], [1, 1]),
    "sphere": (sphere(2), [1, 0, 1], [1, 0, 1]),
    "3-sphere": (sphere(3), [1, 0, 0, 1], [1, 0, 0, 1]),
    "6-sphere": (sphere(6), [1, 0, 0, 0, 0, 0, 1], [1, 0, 0, 0, 0, 0, 1]),
    "torus": (surface(), [1, 2, 1], [1, 2, 1]),
    "projective plane": (PLANE, [1, 1, 1], [1, 0, 0]),
    "Klein bottle": (surface(flipped=True), [1, 2, 1], [1, 1, 0]),
    "nothing": ([], [], []),
}
"""The facets, and the Betti numbers modulo 2 and in any other characteristic."""


@pytest.mark.parametrize("field", FIELDS, ids=str)
def test_textbook_cohomology(field):
    for name, (facets, even, odd) in TEXTBOOK.items():
        assert tv.Sheaf.constant(facets, field).betti() == (even if field == GF2 else odd), name


@pytest.mark.parametrize(("field", "betti"), [(GF2, [1, 1]), (GF3, [0, 0]), (tv.QQ, [0, 0])])
def test_a_twisted_sheaf_on_a_circle(field, betti):
    assert tv.Sheaf(CIRCLE, field, maps={(0, (0, 1)): -1}).betti() == betti
    assert tv.Sheaf.from_edges([(0, 0)], [[[1]]], [[[-1]]], field).betti() == betti
    assert tv.Sheaf(CIRCLE, field, maps={(0, (0, 1)): [[0, 1], [1, 0]]}).betti() == [1, 1]


@pytest.mark.parametrize("seed", range(12))
def test_betti_numbers_are_gudhis(seed):
    facets, tree = random_facets(seed, 11, 30), gudhi.SimplexTree()
    for facet in facets:
        tree.insert(facet)
    for p in (2, 3):
        tree.compute_persistence(p, persistence_dim_max=True)
        assert tv.Sheaf.constant(facets, tv.GF(p)).betti() == tree.betti_numbers()


def dense_coboundary(sheaf, degree):
    """From the definition, with the public `map` alone."""

    def block(face, cell):
        vertices = face if degree else (face,)
        if not {*vertices} < {*cell}:
            return np.zeros((sheaf.stalk(cell), sheaf.stalk(face)), int)
        (lacking,) = (n for n, vertex in enumerate(cell) if vertex not in vertices)
        return (-1) ** lacking * sheaf.map(face, cell).astype(int)

    rows = sheaf.cells(degree + 1)
    return np.block([[block(face, cell) for face in sheaf.cells(degree)] for cell in rows])


@pytest.mark.parametrize(("seed", "field"), [(0, GF3), (1, GF3), (2, tv.QQ)])
def test_stalks_of_differing_dimensions_against_dense_ranks(seed, field):
    sheaf = random_sheaf(seed, field, random_facets(seed, 6, 7))
    found, ranks = sheaf.cohomology(), [0]
    for degree, matrix in enumerate(sheaf.complex.maps):
        dense = dense_coboundary(sheaf, degree)
        assert matrix == tv.Matrix(dense, domain=field)
        oracle = flint.fmpz_mat(dense.tolist())
        ranks.append((flint.nmod_mat(oracle, 3) if field == GF3 else oracle).rank())
    assert found.ranks == ranks[1:] and len({*map(sheaf.stalk, sheaf.cells())}) > 1
    sizes = zip(sheaf.complex.sizes, ranks, [*ranks[1:], 0], strict=True)
    assert found.betti == [size - into - out for size, into, out in sizes]
    for degree, count in enumerate(found.betti):
        assert not sheaf.coboundary(found.cocycles(degree), degree).any()
        pairing = found.cycles(degree).T @ found.cocycles(degree)
        assert pairing.to_dense().tolist() == np.identity(count).tolist()
    assert sheaf.sections().shape[1] == found.betti[0]
    assert not sheaf.coboundary(sheaf.sections()).any()


def test_vertices_are_any_labels_and_facets_come_in_any_form():
    mixed = [["a", (0, 1)], {(0, 1), None}, frozenset({None, "a"}), [], [2.5], ["a"]]
    assert tv.Sheaf.constant(mixed, GF2).betti() == [2, 1]
    assert tv.Sheaf.constant(np.array(PLANE) * 10**15 - 7, GF2).betti() == [1, 1, 1]
    assert tv.Sheaf.constant(iter(CIRCLE * 2), GF2, dimension=11).betti() == [11, 11]
    assert [type(n) for n in tv.Sheaf.constant(CIRCLE, GF2).betti()] == [int, int]
    wide = [*zip(range(600)), *combinations(range(591, 600), 8)]
    assert tv.Sheaf.constant(wide, GF2).betti() == [592, 0, 0, 0, 0, 0, 0, 1]


def test_sheaves_on_finite_spaces():
    circle = tv.Space.from_order(4, [0, 0, 1, 1], [2, 3, 2, 3])
    assert tv.Sheaf.constant(circle, GF3).betti() == [1, 1]
    assert tv.Sheaf(circle, GF3, maps={(0, 2): -1}).betti() == [0, 0]
    assert tv.Sheaf.constant(tv.Sheaf(PLANE, GF2).space, GF2).betti() == [1, 1, 1]
    assert tv.Sheaf.constant(tv.Space((2, 3)), GF2).betti() == [6]
    line = tv.Space.from_order(3, [0, 1, 0], [1, 2, 2])
    sheaf = tv.Sheaf(line, tv.QQ, maps={(0, 1): [[1], [2]], (1, 2): [[3, Fraction(1, 2)]]})
    assert sheaf.map(0, 2).tolist() == [[4]] and sheaf.betti() == [1, 0, 0]
    assert sheaf.values(sheaf.cochain({(0, 1): [5, 6]}, 1), 1)[0, 1].tolist() == [5, 6]
    twins = tv.Sheaf.constant(tv.Space.from_opens(4, [[0, 1], [2, 3]]), GF2)
    assert twins.betti() == [2] and twins.cells() == [0, 2] and twins.star(3) == [2]
    tall = tv.Sheaf.constant(tv.Space.from_order(60, range(59), range(1, 60)), GF2)
    assert tall.sections().shape == (60, 1)


def test_maps_that_do_not_compose_are_refused():
    wanted = r"0 -> \(0, 1\) -> \(0, 1, 2\) gives \[\[2\]\]"
    with pytest.raises(tv.InputError, match=wanted) as refusal:
        tv.Sheaf(TRIANGLE, GF3, maps={(0, (0, 1)): 2})
    assert "0 -> (0, 2) -> (0, 1, 2) gives [[1]]" in str(refusal.value)
    with pytest.raises(tv.InputError, match=r"do not compose: \(0, 1\) -> "):
        tv.Sheaf([(0, 1, 2, 3)], GF3, maps={((0, 1, 2), (0, 1, 2, 3)): 2})
    with pytest.raises(tv.InputError, match=r"gives \[\[0\]\]"):
        tv.Sheaf(TRIANGLE, GF3, stalks={(0, 1): 0})
    line = tv.Space.from_order(4, [0, 1, 2], [1, 2, 3])
    with pytest.raises(
        tv.InputError, match=r"0 -> 3 gives \[\[1/2\]\], and 0 -> 1 -> 2 -> 3 gives"
    ):
        tv.Sheaf(line, tv.QQ, maps={(0, 3): Fraction(1, 2)})
    assert tv.Sheaf(line, GF3, maps={(0, 3): 2, (1, 2): 2}).betti() == [1, 0, 0, 0]


def test_floats_compose_to_a_tolerance():
    nearly = {(0, (0, 1)): 1.001}
    with pytest.raises(tv.InputError, match=r"differ by 0\.001, past the tolerance of 1\.49e-08"):
        tv.Sheaf(TRIANGLE, tv.f64, maps=nearly)
    sheaf = tv.Sheaf(TRIANGLE, tv.f64, maps=nearly, tolerance=0.01)
    assert sheaf.sections().shape == (3, 1) and sheaf.sections(tolerance=1e-6).shape == (3, 0)


def test_a_large_map_does_not_drown_the_other_equations():
    maps = np.array([5000, 1, 1e-5], "f4").reshape(3, 1, 1)
    sheaf = tv.Sheaf.from_edges([[0, 1], [1, 2], [2, 3]], maps, maps, tv.f32)
    assert sorted(sheaf.sections().to_dense().T.tolist()) == [[0, 0, 0, 1], [1, 1, 1, 0]]


def test_global_sections_over_floats():
    random, edges = np.random.default_rng(0), np.array(nx.gnm_random_graph(200, 900, seed=0).edges)
    frames = np.linalg.qr(random.normal(size=(200, 3, 3)))[0]
    tails, heads = frames[edges.T]
    sheaf = tv.Sheaf.from_edges(edges, tails, heads, tv.f64)
    basis = sheaf.sections().to_dense()
    assert np.linalg.matrix_rank(basis) == 3 == basis.shape[1]
    assert np.abs(sheaf.coboundary(basis)).max() < 1e-12
    heads[7, 0] *= -1
    assert tv.Sheaf.from_edges(edges, tails, heads, tv.f64).sections().shape == (600, 2)
    for seed in range(4):
        exact = random_sheaf(seed, tv.QQ).betti()[0]
        assert random_sheaf(seed, tv.f64).sections().shape[1] == exact


def test_laplacians():
    graph = nx.petersen_graph()
    plain = nx.laplacian_matrix(graph).toarray()
    found = tv.Sheaf.constant(graph, tv.f64, dimension=3).laplacian()
    assert found.representation == "blocked" and found.to_scipy().blocksize == (3, 3)
    assert (found.to_dense() == np.kron(plain, np.identity(3))).all()
    sheaf = random_sheaf(3, tv.f64, sphere(2))
    down, up = dense_coboundary(sheaf, 0), dense_coboundary(sheaf, 1)
    assert (sheaf.laplacian(1).to_dense() == up.T @ up + down @ down.T).all()
    torus = tv.Sheaf.constant(surface(), tv.f64)
    spectra = (np.linalg.eigvalsh(torus.laplacian(k).to_dense()) for k in range(4))
    assert [(each < 1e-9).sum() for each in spectra] == [1, 2, 1, 0]


def test_cochains_by_name():
    sheaf = tv.Sheaf.constant([["b", "a", "c"]], GF3)
    x = sheaf.cochain({("b", "a"): 1, ("b", "c"): [1]}, 1)
    assert x.tolist() == [2, 0, 1] and sheaf.cells(1) == [("a", "b"), ("a", "c"), ("b", "c")]
    assert sheaf.values(sheaf.coboundary(x, 1), 2) == {("a", "b", "c"): 0}
    assert sheaf.coboundary([1], 2).shape == (0,)


@pytest.mark.parametrize(
    ("graph", "betti"),
    [
        (nx.Graph([("a", "b"), ("b", "c"), ("c", "a")]), [1, 1]),
        (nx.DiGraph([(0, 1), (1, 0)]), [1, 1]),
        (nx.MultiGraph([(0, 1), (0, 1), (1, 0), (1, 1)]), [1, 3]),
        (nx.MultiDiGraph([(1, 0), (1, 0), (2, 2)]), [2, 2]),
        (nx.empty_graph(3), [3]),
        (nx.Graph(), []),
        (nx.grid_2d_graph(3, 3), [1, 4]),
    ],
)
def test_networkx_graphs_go_in_and_out(graph, betti):
    assert tv.Sheaf.constant(graph, GF3).betti() == betti
    random, graph = np.random.default_rng(0), graph.copy()
    for (tail, head, *_), own in graph.edges.items():
        pair = random.integers(0, 3, (2, 1, 2))
        own["maps"] = pair if tail == head else {head: pair[1], tail: pair[0]}
    sheaf = tv.Sheaf.from_networkx(graph, GF3)
    back = sheaf.to_networkx()
    assert (type(back), [*back.nodes], [*back.edges]) == (type(graph), [*graph], [*graph.edges])
    assert tv.Sheaf.from_networkx(back, GF3).complex == sheaf.complex
    for edge, own in graph.edges.items():
        maps = own["maps"] if edge[0] == edge[1] else own["maps"][edge[0]]
        assert (sheaf.map(edge[0], edge) == maps).all()


def test_edges_as_arrays():
    tails, heads = np.array([[[[1, 2]], [[3, 4]], [[5, 6]]], [[[7, 8]], [[9, 1]], [[2, 2]]]])
    sheaf = tv.Sheaf.from_edges([(1, 0), (1, 0), (1, 1)], tails, heads, tv.ZZ, vertices=3)
    wanted = [[7, 8, -1, -2, 0, 0], [9, 1, -3, -4, 0, 0], [0, 0, -3, -4, 0, 0]]
    tails[:] = 0
    assert sheaf.complex.maps[0].to_dense().tolist() == wanted
    assert sheaf.cells(1) == [(1, 0, 0), (1, 0, 1), (1, 1, 0)]
    assert isinstance(sheaf.to_networkx(), nx.MultiDiGraph)


def test_other_domains():
    assert tv.Sheaf.constant(PLANE, tv.GF(4)).betti() == [1, 1, 1]
    assert tv.Sheaf.constant(CIRCLE, tv.Zp(3, 1)).coboundary([0, 1, 0]).tolist() == [1, 0, 2]
    paths = tv.Sheaf(CIRCLE, tv.min_plus, maps={(0, (0, 1)): 5})
    assert paths.map(1, (0, 1)).tolist() == [[0]] and paths.map(0, (0, 1)).tolist() == [[5]]
    with pytest.raises(tv.InputError, match="a coboundary subtracts, and min_plus cannot"):
        paths.coboundary([0, 0, 0])


def given(maps, base=CIRCLE, domain=GF3, **options):
    return lambda: tv.Sheaf(base, domain, maps=maps, **options)


@pytest.mark.parametrize(
    ("make", "phrase"),
    [
        (given({}, [range(40)]), r"2\^40 faces; the limit is 20"),
        (given({}, [range(10**12)]), "the limit is 20"),
        (given({}, tv.Space(2**39)), r"more than 2\^25"),
        (lambda: tv.Sheaf.from_networkx(nx.Graph(), GF3, maps={}), "names of two attributes"),
        (given({}, stalks=10**8), "stalks are too large"),
        (given({}, [0, 1]), "a list of facets.*has no len"),
        (given({}, ["ab"]), "a facet is a string"),
        (given({}, [[[0], 1]]), "unhashable"),
        (given({}, [[0, 1, 0]]), r"facet \[0, 0, 1\] has a vertex twice"),
        (given({}, [[0, np.nan]]), "a vertex is NaN"),
        (given({}, domain="GF(3)"), "domain must be"),
        (given({}, domain=tv.Qp(3, 4)), "cannot hold Qp"),
        (given({}, stalks={0: 2}), r"from 0 to \(0, 1\) must be 1 by 2, and is not given"),
        (given({}, stalks=-1), "whole number"),
        (given({}, tolerance=0.1), "takes no tolerance"),
        (given([1]), "maps is a dict"),
        (given({(0, (0, 3)): 1}), r"no cell is named \(0, 3\)"),
        (given({(0, (1, 2)): 1}), "no face just below"),
        (given({(0, (0, 1)): 1, (0, (1, 0)): 1}), "given twice"),
        (given({(0, (0, 1)): [1, 2]}), "must be a matrix"),
        (given({(0, (0, 1)): [[1, 2]]}, stalks=1), "must be 1 by 1, and is 1 by 2"),
        (given({(0, (0, 1)): 0.5}), "takes integers alone"),
        (given({(0, (0, 1)): np.inf}, domain=tv.f64), "an infinity or a NaN"),
        (given({(0, (0, 0)): [[1]]}, nx.Graph([(0, 0)])), "two matrices"),
        (given({(0, (0, 1)): 1}, [(0, 1), [(0, 1)]]), "more than one cell"),
        (lambda: tv.Sheaf.from_networkx(nx.Graph([(0, 1, {"maps": (1, 2)})]), GF3), "each end"),
        (
            lambda: tv.Sheaf.from_edges([(0, -1)], [[[1]]], [[[1]]], GF3),
            "vertex -1 is out of range",
        ),
        (lambda: tv.Sheaf.from_edges([(0, 1)], [[1]], [[1]], GF3), "a matrix for each of the 1"),
        (lambda: tv.Sheaf(TRIANGLE, GF3).to_networkx(), "only a sheaf on a graph"),
        (lambda: tv.Sheaf(CIRCLE, tv.f64).betti(), "needs an exact field"),
        (lambda: tv.Sheaf(CIRCLE, tv.Zmod(4)).betti(), "needs a field"),
        (lambda: tv.Sheaf(CIRCLE, GF3).coboundary([1, 2]), r"has shape \[3\]"),
        (lambda: tv.Sheaf(CIRCLE, GF3).laplacian(-1), "a degree must be"),
        (lambda: tv.Sheaf(CIRCLE, GF3).cochain({(0, 1): 1}), "no simplex of degree 0"),
    ],
)
def test_bad_input(make, phrase):
    with pytest.raises(tv.InputError, match=phrase):
        make()


def test_the_sensor_example(tmp_path):
    example = runpy.run_path(ROOT / "examples/sensors/find.py")
    for seed in range(3):
        network = example["measured"](seed)
        assert example["suspect"](example["blame"](network)) == network.faulty
    example["main"](tmp_path / "sensors.png")
    assert (tmp_path / "sensors.png").read_bytes().startswith(b"\x89PNG")
