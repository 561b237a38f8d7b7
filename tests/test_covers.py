"""Spaces, covers and sections: on arrays, and in plans."""

import itertools
import re
import runpy
from fractions import Fraction

import numpy as np
import pytest
from support import ROOT, assert_same_bits

import tokitai_verify as tv
from tokitai_verify.algebra.expr import Const
from tokitai_verify.algebra.indices import evaluate

LINE = tv.Cover(10, {"left": range(6), "right": range(4, 10)})
SETS = tv.Cover(6, [[4, 0, 2, 1], {5, 3, 1}])
GRID = tv.Cover.boxes((6, 8), 2, overlap=2)
CIRCLE = tv.Space.from_order(4, [2, 2, 3, 3], [0, 1, 0, 1])


def subsets(size):
    return [s for n in range(size + 1) for s in itertools.combinations(range(size), n)]


def test_a_space_from_its_opens_has_just_those():
    opens = [s for s in subsets(4) if CIRCLE.is_open(s)]
    assert opens == [(), (0,), (1,), (0, 1), (0, 1, 2), (0, 1, 3), (0, 1, 2, 3)]
    again = tv.Space.from_opens(4, opens[1:-1])
    assert [s for s in subsets(4) if again.is_open(s)] == opens
    coarse = tv.Space.from_opens(5, [[1, 3]])
    assert [s for s in subsets(5) if coarse.is_open(s)] == [(), (1, 3), (0, 1, 2, 3, 4)]
    assert coarse.star([3]).tolist() == [1, 3] and CIRCLE.star([2]).tolist() == [0, 1, 2]
    assert CIRCLE.subspace([3, 1, 0]).star([0]).tolist() == [0, 1, 2]


ORDER = [("W", "U"), ("W", "V"), ("U", "X"), ("V", "X")]


def test_a_site_is_the_space_with_its_sheaves():
    space = tv.Space.from_site(ORDER, {"X": [["U", "V"]]})
    assert [len(space.objects[name]) for name in "WUVX"] == [1, 2, 2, 3]
    cover = tv.Cover(space, ["U", "V"])
    assert cover.intersection("U", "V").tolist() == space.objects["W"].tolist()
    assert cover.glue({"V": [7, 2], "U": [7, 1]}).tolist() in ([7, 1, 2], [7, 2, 1])
    with pytest.raises(tv.InputError, match="do not cover"):
        tv.Cover(tv.Space.from_site(ORDER, {}), ["U", "V"])
    assert tv.Space.from_site(ORDER, {"X": [["U", "V"]], "W": [[]]}).size == 2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tv.Space(-1), "at least 0"),
        (lambda: tv.Space.from_opens(3, [[0], [1]]), "union of opens 0 and 1 is not"),
        (lambda: tv.Space.from_opens(3, [[0, 1], [1, 2]]), "intersection of opens 0 and 1"),
        (lambda: tv.Space.from_order(2, [0], [2]), "upper has point 2"),
        (lambda: tv.Space.from_site(ORDER, {"X": [["U"]]}), r"not stable: \['U'\] covers 'X'.*'V'"),
        (lambda: tv.Space.from_site(ORDER, {"U": [["V"]]}), "cannot cover 'U'"),
        (lambda: tv.Space.from_site(ORDER, {"U": [["Y"]]}), "'Y' is in a covering family"),
        (lambda: tv.Space.from_site(ORDER, {"X": [["U", "V"]], "U": [["W"]]}), "not transitive"),
        (lambda: tv.Space.from_site([*ORDER, ("X", "W")], {}), "cycle"),
        (lambda: tv.Space.from_site([1], {}), "a site is pairs"),
        (lambda: tv.Cover(CIRCLE, [[0, 2], [0, 1, 3]]), "holds point 2 and not 1"),
        (lambda: tv.Cover(10, [range(4), range(5, 10)]), "none holds point 4"),
        (lambda: tv.Cover(4, [[0, 3], [1]]), "none holds point 2"),
        (lambda: tv.Cover((4, 4), [np.s_[:2, :], np.s_[2:, :3]]), r"none holds point \(2, 3\)"),
        (lambda: tv.Cover(3, [[0, 1, 0], [2]]), "open 0 lists point 0 twice"),
        (lambda: tv.Cover(3, [[0.5]]), "whole numbers"),
        (lambda: tv.Cover(3, [range(4)]), "does not lie in"),
        (lambda: tv.Cover(3, []), "needs an axis, an open"),
        (lambda: tv.Cover((2, 2), [[0, 1, 2, 3]]), "must be a box"),
        (lambda: tv.Cover(2**30, [[0, 2], range(2**30)]), r"2\^24"),
        (lambda: tv.Cover.boxes(4, 5), "4 points do not make 5 parts"),
        (lambda: LINE.restrict(np.zeros(9)), r"needs the lengths \[10\]"),
        (lambda: LINE.glue([np.zeros(6)]), "2 opens need as many sections, not 1"),
        (lambda: LINE.glue([np.zeros(6), np.zeros(5)]), "section over open right"),
        (lambda: LINE.glue([np.zeros(6), np.zeros(6, int)]), "open right has int64"),
        (lambda: LINE.glue({"left": 0}), "the opens are left, right"),
        (lambda: LINE.glue([[0] * 6] * 2, tolerance=1), "only floats"),
        (lambda: LINE.glue([np.zeros(6)] * 2, tolerance=np.nan), "not negative"),
        (lambda: LINE.space.restrict([1, 2], [5], over=[0, 1]), "lies in its own"),
        (lambda: LINE.refinement(tv.Cover.boxes(10, 2)), "no coarser open holds open left"),
        (lambda: LINE.meet(SETS), "no cover of the same space"),
        (lambda: LINE.apply(lambda x: x.cumsum(0), np.zeros(10)), "cumsum.*declares no radius"),
        (lambda: LINE.apply(lambda x: x[1:], np.zeros(10)), "the result needs the lengths"),
        (lambda: LINE.apply(lambda x: x * x, [3] * 10, domain=tv.GF(4)), "no program holds GF"),
        (lambda: LINE.apply(abs, [1] * 10, domain=tv.QQ, hallo=1), "drop hallo"),
        (lambda: LINE.restrict(tv.Matrix(np.eye(10))), r"is a Matrix.*to_dense"),
        (lambda: SETS.apply(abs, np.zeros(6), halo=1), "has no halo"),
        (lambda: tv.program(lambda x: LINE.restrict(x), x=tv.f32["N"]), "needs the lengths"),
    ],
)
def test_bad_input_is_refused(make, message):
    with pytest.raises(tv.InputError, match=message):
        make()


def test_nerves_and_refinements():
    arcs = tv.Cover(6, [[0, 1, 2], [2, 3, 4], [4, 5, 0], [1]])
    assert arcs.nerve() == [(0, 1), (0, 2), (0, 3), (1, 2)] and GRID.nerve() == [(0, 1, 2, 3)]
    fine, x = arcs.meet(SETS), np.arange(6) * 10
    for coarse in (arcs, SETS):
        for own, n in zip(fine.opens, fine.refinement(coarse), strict=True):
            assert {*own} <= {*coarse.opens[n]}
        refined = fine.refine(coarse.restrict(x), coarse)
        assert [s.tolist() for s in refined] == [(own * 10).tolist() for own in fine.opens]
    assert len(GRID.meet(tv.Cover.boxes((6, 8), (1, 2)))) == 8


def test_a_cover_is_a_decomposition():
    assert (GRID.layer, GRID.reconstruction, GRID.overlap) == ("cover", "glue", Const(32))
    assert "agree on 6 overlaps" in str(GRID) and tv.Cover.boxes(4, 2).compatibility is None
    firsts = [next(n for n, own in enumerate(GRID.opens) if p in own) for p in range(48)]
    assert [evaluate(GRID.owner(Const(p)), {}) for p in range(48)] == firsts


@pytest.mark.parametrize("cover", [LINE, SETS, GRID], ids=["line", "sets", "grid"])
@pytest.mark.parametrize(
    "kind",
    [
        lambda x: x.astype(np.float16),
        lambda x: x * 1j,
        lambda x: x * Fraction(1, 3),
        lambda x: tv.Padic(x, domain=tv.Qp(5, 4)),
    ],
    ids=["f16", "c128", "QQ", "Qp"],
)
def test_arrays_glue_or_say_where_they_do_not(cover, kind):
    x = np.arange(2 * cover.space.size).reshape(2, *cover.space.shape)
    sections = cover.restrict(kind(x), axis=1)
    assert (cover.glue(sections, axis=1) == kind(x)).all()
    point = np.unravel_index(cover.intersection(0, 1)[-1], cover.space.shape)
    (other := x.copy())[1, *point] += 2
    with pytest.raises(tv.GluingError, match=r"disagree at point .*, element \[1\]") as caught:
        cover.glue([*cover.restrict(kind(other), axis=1)[:1], *sections[1:]], axis=1)
    error = caught.value
    assert error.opens == cover.names[:2] and np.ravel(error.point).tolist() == [*point]
    assert error.values == (kind(other)[1, *point], kind(x)[1, *point])
    assert error.distance == (2 if isinstance(error.values[0], np.inexact) else None)


def test_what_counts_as_agreement():
    def ends(a, b, **options):
        return tv.Cover(1, [[0], [0]]).glue([a, b], **options)[0]

    assert np.isnan(ends([np.nan], [-np.nan])) and ends([np.inf], [np.inf], tolerance=0) == np.inf
    assert ends([1.0], [1.25], tolerance=0.25) == 1 and ends([0.0], [-0.0], tolerance=0) == 0
    assert ends([1], [8], domain=tv.GF(7)) == ends(*np.ones((2, 1), np.longdouble)) == 1
    assert str(ends(["2 + O(5)"], ["2 + 5 + O(5^2)"], domain=tv.Zp(5, 2))) == "2 + O(5)"
    for a, b, tolerance in [(0.0, -0.0, None), (1.0, 1.5, 0.25), (1.0, np.nan, np.inf)]:
        with pytest.raises(tv.GluingError, match=f"{a} and {b}, which are"):
            ends([a], [b], tolerance=tolerance)


def test_a_million_points():
    x = np.random.default_rng(0).integers(0, 100, 10**6)
    cover = tv.Cover(10**6, [x < 51, x >= 50])
    assert (cover.glue(cover.restrict(x)) == x).all()
    assert len(cover.intersection(0, 1)) == (x == 50).sum()


def every_op(a, b, x):
    """The saved sample. Its sections are over `SETS`."""
    smooth = tv.Cover.boxes(6, 2).apply(lambda u: tv.pad(u, [(1, 0)])[:-1] + u, SETS.glue([a, b]))
    return SETS.glue([s * s for s in SETS.restrict(smooth + x)])


def check_every_op(plan):
    assert plan([4, 0, 2, 1], [1, 3, 5], [1] * 6).tolist() == [1, 4, 16, 36, 64, 100]
    with pytest.raises(tv.GluingError) as caught:
        plan([4, 0, 2, 1], [9, 3, 5], [1] * 6)
    assert "opens 0 and 1 disagree at point 1: 1 and 9" in str(caught.value)


EVERY_OP = tv.program(every_op, a=tv.i32[4], b=tv.i32[3], x=tv.i32[6])


def test_the_reference_checks_too():
    check_every_op(tv.compile(EVERY_OP, target="reference"))


def test_the_saved_sample_runs_and_lists_its_theorems(monkeypatch):
    monkeypatch.setenv("TOKITAI_ISA", "portable")
    check_every_op(plan := tv.load_plan(ROOT / "tests/data/format-3-covers.tkplan"))
    theorems = {step.rule: step.theorems for step in plan.ledger.rewrites}
    assert theorems["glue"] == ("glue_restricts", "glue_unique")
    assert theorems["check overlap"] == ("no_gluing",)
    assert theorems["cover-wise"] == ("local_commutes", "coverwise_eq_global")
    assert ("cover", "enumeration") in plan.ledger.counts()


def test_on_a_gpu(gpu):
    check_every_op(tv.compile(EVERY_OP, target=gpu))


def test_the_seeded_corpus_has_sections_that_agree():
    program = tv.program(lambda a, b: LINE.glue([a, b]), a=tv.f32[6], b=tv.f32[6])
    assert tv.compile(program, target="reference", mode="research").ledger.runs


def test_a_check_that_nothing_reads_runs_all_the_same():
    def first(a, b):
        LINE.check([a, b], axis=1, tolerance=0.5)
        return a

    plan = tv.compile(tv.program(first, a=tv.f32["M", 6], b=tv.f32["M", 6]))
    a = np.zeros((3, 6), np.float32)
    assert plan(a, a + 0.5).shape == (3, 6) and plan(a[:0], a[:0]).size == 0
    with pytest.raises(tv.GluingError, match=r"test_covers.py:\d+: opens left and right.* 2 apart"):
        plan(a, a + np.float32([1, 2, 9, 9, 9, 9]))


@pytest.mark.parametrize("domain", [tv.c64, tv.bf16, tv.qint8(0.5), tv.GF(7), tv.Zp(5, 3)], ids=str)
def test_programs_glue_in_any_domain(domain):
    program = tv.program(lambda x: LINE.glue([s + s for s in LINE.restrict(x)]), x=domain[10])
    doubled = tv.program(lambda x: x + x, x=domain[10])
    x = (np.arange(10) % 4).astype(domain.dtype)
    glued, expected = (tv.compile(each, target="reference")(x) for each in (program, doubled))
    assert (glued == expected).all()


def diffused(x):
    p = tv.pad(x, 1, "edge")
    return p[:-2] + x + p[2:]


def test_a_stencil_needs_a_halo_of_its_radius():
    def stencil(x):
        return diffused(diffused(x))

    cover, x = tv.Cover.boxes(24, 2), np.random.default_rng(0).random(24)
    said = r"open 0 has in its halo.*\n  at i0 = 11\n  replayed: at point 11, open 0 gives"
    with pytest.raises(tv.RefutedError, match=said):
        cover.apply(stencil, x, halo=1)
    expected = tv.compile(tv.program(stencil, x=tv.f64[24]), target="reference")(x)
    for halo in (2, None):
        assert_same_bits(cover.apply(stencil, x, halo=halo, numerics="exact"), expected)


def test_a_function_of_the_position_is_refuted_with_any_halo_short_of_the_whole():
    with pytest.raises(
        tv.RefutedError, match=r"(?s)gives what the whole does.*at point \d, open right"
    ):
        LINE.apply(lambda x: x + tv.arange(x.shape[0]), np.arange(10), halo=2)


def test_rationals_are_computed_coverwise_and_compared():
    def mean(x):
        return (x + np.concatenate([x[1:], [0]])) / 2

    x = np.arange(10) * Fraction(1, 3)
    assert (LINE.apply(mean, x, halo=1) == mean(x)).all()
    with pytest.raises(
        tv.RefutedError, match="at point 5, open left gives 5/6 and the whole gives 11/6"
    ):
        LINE.apply(mean, x)


def test_the_example_on_a_grid(capsys):
    runpy.run_path(ROOT / "examples/covers/heat.py", run_name="__main__")
    printed = capsys.readouterr().out
    assert re.search(r"(?s)refuted.*replayed: at point \((31, \d+|\d+, 47)\), open 0", printed)
    assert "the same bits as on the whole plate: True" in printed
