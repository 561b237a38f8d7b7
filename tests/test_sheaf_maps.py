"""Restriction, pull-backs, push-forwards, Čech cohomology, and chain complexes and their maps."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from complexes import CIRCLE, PLANE, random_sheaf, sphere, surface

import tokitai_verify as tv

GF2, GF3 = tv.GF(2), tv.GF(3)
HEXAGON = [(n, (n + 1) % 6) for n in range(6)]


def twisted(domain=GF3):
    return tv.Sheaf(CIRCLE, domain, maps={(0, (0, 1)): -1})


def is_invertible(matrix):
    return tv.rank(matrix) == matrix.shape[0] == matrix.shape[1]


def test_restriction_to_an_open():
    sheaf = twisted()
    arc = sheaf.restrict(sheaf.star(0))
    assert arc.cells() == [0, (0, 1), (0, 2)] and arc.betti() == [1, 0]
    assert arc.carry([1, 0, 2]).tolist() == [1, 0, 2]
    section = tv.Sheaf.constant(CIRCLE, GF3).restrict(sheaf.star(0)).carry([2, 2, 2])
    assert section.tolist() == [2, 2, 2]
    globe = tv.Sheaf.constant(sphere(2), GF3)
    assert globe.restrict(globe.star(0, 1, 2)).betti() == [1, 0, 0]
    assert globe.restrict([]).betti() == []
    with pytest.raises(tv.InputError, match=r"holds 0 must hold \(0, 2\) too"):
        sheaf.restrict([0, (0, 1)])


@pytest.mark.parametrize(
    "sheaf",
    [
        lambda: random_sheaf(0, GF3),
        lambda: tv.Sheaf.constant(PLANE, GF2),
        lambda: tv.Sheaf.from_edges([(0, 0), (1, 0), (0, 1)], [[[1]]] * 3, [[[1]]] * 3, GF3),
    ],
)
def test_a_complex_and_its_space_of_cells_have_one_cohomology(sheaf):
    for _ in range(2):
        sheaf = sheaf() if callable(sheaf) else sheaf
        whole = sheaf.restrict(sheaf.star(*sheaf.cells()))
        assert whole.betti() == sheaf.betti()
        assert all(is_invertible(whole.morphism.induced(k)) for k in range(len(sheaf.betti())))
        sheaf = whole


def test_pulling_back_along_a_double_cover():
    assert twisted().pull_back(lambda v: v % 3, HEXAGON).betti() == [1, 1]
    loop = tv.Sheaf.from_edges([(0, 0)], [[[1]]], [[[-1]]], GF3)
    around = {0: 0, 1: 0, (0, 1): (0, 0), (1, 0): (0, 0)}
    assert loop.pull_back(around, nx.DiGraph([(0, 1), (1, 0)])).betti() == [1, 1]
    for field, degree in ((tv.QQ, 2), (GF2, 0)):
        double = tv.Sheaf.constant(CIRCLE, field).pull_back([0, 1, 2, 0, 1, 2], HEXAGON)
        assert abs(double.morphism.induced(1).to_dense().item()) == degree
        assert double.carry([0, 1, 0]).tolist() == [0, 1, 0, 0, 1, 0]


def test_a_reflection_turns_a_sphere_round_and_twice_is_the_identity():
    sheaf = tv.Sheaf.constant(sphere(2), tv.QQ)
    mirror = sheaf.pull_back([1, 0, 2, 3], sheaf).morphism
    assert mirror.induced(2).to_dense().tolist() == [[-1]]
    assert mirror @ mirror == sheaf.pull_back(None, sheaf).morphism != mirror
    assert sheaf.pull_back([0, 0, 2, 3], sheaf).morphism.induced(2).to_dense().tolist() == [[0]]
    assert sheaf.pull_back(None, CIRCLE).morphism.induced(1).shape == (1, 0)


@pytest.mark.parametrize("seed", range(3))
def test_pulling_back_is_functorial(seed):
    random, solid = np.random.default_rng(seed), [range(4)]
    f, g = random.integers(0, 4, (2, 4))
    sheaf = random_sheaf(seed, GF3, solid)
    once = sheaf.pull_back(f, solid)
    assert (
        once.pull_back(g, solid).morphism @ once.morphism == sheaf.pull_back(f[g], solid).morphism
    )


def test_continuous_maps_of_spaces():
    small = tv.Space.from_order(4, [0, 0, 1, 1], [2, 3, 2, 3])
    sheaf, onto = tv.Sheaf.constant(small, GF3), {0: 0, 1: 1, 2: 2, (0, 1): 3, (0, 2): 2, (1, 2): 2}
    assert is_invertible(sheaf.pull_back(onto, CIRCLE).morphism.induced(1))
    assert twisted().push_forward(onto, small).betti() == [0, 0]
    with pytest.raises(tv.InputError, match="not continuous: 0 lies below 2, and 2 does not lie"):
        sheaf.pull_back([2, 1, 0, 3], small)


def test_pushing_forward():
    sheaf = tv.Sheaf.constant(HEXAGON, GF3)
    pushed = sheaf.push_forward(lambda v: v % 3, CIRCLE)
    assert [*map(pushed.stalk, (0, (0, 1)))] == [2, 2] and pushed.betti() == [1, 1]
    assert is_invertible(pushed.morphism.induced(1))
    assert pushed.carry([2] * 6).tolist() == [2] * 6
    with pytest.raises(tv.InputError, match=r"no global section.*by \[2\] on \(0, 1\)"):
        pushed.carry([1, 0, 0, 0, 0, 0])
    ring = tv.Sheaf.constant(surface(), GF3).push_forward(lambda v: v[0], CIRCLE)
    assert ring.betti() == [1, 1] and tv.rank(ring.morphism.induced(1)) == 1


@pytest.mark.parametrize("domain", [GF3, tv.f64], ids=str)
def test_pushing_to_a_point_gives_the_global_sections(domain):
    sheaf = random_sheaf(4, domain)
    pushed, basis = sheaf.push_forward(lambda cell: 0, tv.Space(1)), sheaf.sections().to_dense()
    assert pushed.stalk(0) == basis.shape[1] > 0
    back = pushed.morphism.map(0) @ pushed.carry(basis)
    assert np.allclose(back[: len(basis)], basis)


@pytest.mark.parametrize("seed", range(3))
def test_the_cech_cohomology_of_the_stars_is_the_sheafs(seed):
    sheaf = random_sheaf(seed, GF3)
    cech = sheaf.cech([sheaf.star(v) for v in sheaf.cells()])
    assert cech.betti() == sheaf.betti()
    assert not cech.coboundary(cech.carry(sheaf.sections())).any()


def test_covers_and_refinements():
    sheaf = tv.Sheaf.constant(HEXAGON, GF3)
    whole, halves = [sheaf.star(*range(6))], {"a": sheaf.star(0, 1, 2), "b": sheaf.star(3, 4, 5)}
    stars = sheaf.cover([sheaf.star(v) for v in range(6)])
    assert [sheaf.cech(each).betti() for each in (whole, halves, stars)] == [[1], [1, 1], [1, 1]]
    assert sheaf.cech(halves).coordinates((0, 1)) == [((0, 5), 0), ((2, 3), 0)]
    finer = sheaf.refinement(halves, stars)
    assert finer.target == sheaf.cech(stars).complex and is_invertible(finer.induced(1))
    assert finer @ sheaf.refinement(whole, halves) == sheaf.refinement(whole, stars)
    with pytest.raises(tv.InputError, match="no refinement"):
        sheaf.refinement(stars, halves)
    with pytest.raises(tv.InputError, match=r"holds 0 must hold \(0, 1\) too"):
        sheaf.cech([*whole, [0]])
    with pytest.raises(tv.InputError, match="none holds 3"):
        sheaf.cech([halves["a"]])


def test_the_cech_coboundary_is_what_gluing_checks():
    cover = tv.Cover.boxes(7, 2, overlap=3)
    cech, (first, second) = tv.Sheaf.constant(cover.space, tv.ZZ).cech(cover), cover.opens
    assert cech.coordinates((0, 1)) == [(2, 0), (3, 0), (4, 0)]
    assert cech.coboundary([*first, *second]).tolist() == [0, 0, 0]
    assert cech.coboundary([*first, *second**2]).tolist() == [2, 6, 12]


@pytest.mark.parametrize(
    ("mapping", "base", "phrase"),
    [
        ({0: 0}, CIRCLE, "gives 1 no image"),
        ([0, 1, 7], CIRCLE, "no cell is named 7"),
        ([0, 1, (0, 1)], CIRCLE, "must go to a vertex"),
        (None, [(0, 1, 2)], r"no cell is named \(0, 1, 2\)"),
        ([0, 1, 2], [(0, 1, 2)], "span no cell"),
        ({0: 0, 1: 1, (0, 1): (1, 2)}, [(0, 1)], "must go to the cell"),
        (3, CIRCLE, "a dict, a list or a function"),
    ],
)
def test_what_is_no_map_is_refused(mapping, base, phrase):
    with pytest.raises(tv.InputError, match=phrase):
        twisted().pull_back(mapping, base)


def test_parallel_edges_and_loops_must_be_named():
    for edges, mapping in (([(0, 1), (1, 0)], [0, 1]), ([(0, 0)], [0, 0])):
        with pytest.raises(tv.InputError, match="several cells; name its image"):
            tv.Sheaf(nx.DiGraph(edges), GF3).pull_back(mapping, [(0, 1)])
    with pytest.raises(tv.InputError, match="put a vertex on the self-loop"):
        tv.Sheaf([[0]], GF3).push_forward([0], nx.Graph([(0, 0)]))


def test_chain_complexes_are_checked():
    maps = [[0]], [[2]]
    assert [tv.ChainComplex(maps, f).betti() for f in (GF2, tv.QQ)] == [[1, 1, 1], [1, 0, 0]]
    with pytest.raises(tv.InputError, match=r"degree 1, map 2 after map 1 is 2 at \[1, 0\]"):
        tv.ChainComplex([*maps, [[0], [1]]], GF3)
    with pytest.raises(tv.InputError, match="map 0 gives 1 values in degree 1, and map 1 takes 2"):
        tv.ChainComplex([[[1]], [[1, 2]]], GF3)
    nearly = [[1.0], [1.0]], [[1.0, -1.001]]
    with pytest.raises(tv.InputError, match=r"the largest difference is 0\.001"):
        tv.ChainComplex(nearly)
    assert tv.ChainComplex(nearly, tolerance=0.01).sizes == (1, 2, 1)


def test_chain_maps_are_checked():
    first, second = tv.ChainComplex([[[1], [1]]], GF3), tv.ChainComplex([[[2]]], GF3)
    f = tv.ChainMap(first, second, [[[1]], [[1, 1]]])
    assert f.induced(1).shape == (0, 1)
    with pytest.raises(tv.InputError, match=r"degree 0 does not commute: at \[0, 0\], .* 2, .* 1"):
        tv.ChainMap(first, second, [[[1]], [[1, 0]]])
    with pytest.raises(tv.InputError, match=r"degree 1 must be \[1, 2\], not \[1, 1\]"):
        tv.ChainMap(first, second, [[[1]], [[1]]])
    with pytest.raises(tv.InputError, match="cannot follow"):
        f @ f


@pytest.mark.parametrize("field", [GF3, tv.QQ], ids=str)
def test_the_rank_certificate_is_checked(field):
    complex = tv.Sheaf.constant(surface(), field).complex
    first, *others = certificate = complex.cohomology().certificate
    assert complex.verify(certificate) == [1, 2, 1]
    pivots, entries = first.factors.pivots, first.factors.factors
    forgeries = [
        first._replace(factors=replace(first.factors, pivots=pivots._make(x[:-1] for x in pivots))),
        first._replace(
            factors=replace(first.factors, factors=entries._make(x[1:] for x in entries))
        ),
        first._replace(field=GF2),
        *([first._replace(kernel=k) for k in (None, first.kernel * 0)] if first.kernel else []),
    ]
    for forged in forgeries:
        with pytest.raises(tv.RefutedError):
            complex.verify([forged, *others])
    for facets in (surface(flipped=True), CIRCLE):
        with pytest.raises(tv.RefutedError):
            tv.Sheaf.constant(facets, field).complex.verify(certificate)
