"""The proof of equivalence by itself: no corpus stands between it and a wrong pair."""

from dataclasses import replace

import numpy as np
import pytest

import tokitai_verify as tv
from tokitai_verify.equivalence.derivation import derive
from tokitai_verify.equivalence.matching import prove
from tokitai_verify.equivalence.pair import paired
from tokitai_verify.equivalence.pieces import FIRST, Comparison, Witness
from tokitai_verify.provers.discharge import Effort, discharge

f32, i32 = tv.f32, tv.i32
MATRICES = {"a": f32["M", "K"], "b": f32["K", "N"], "c": f32["N", "P"]}
HALVES = {"x": f32["M", "K"], "y": f32["M", "L"]}
MATRIX, WHOLE = {"x": f32["M", "K"]}, {"x": i32["M", "K"]}
CUBE = {"x": f32["B", "S", 4], "w": f32[4, 3]}


def outcome(first, second, types, numerics="real", ranges=None, timeout=120):
    programs = (tv.program(function, **types) for function in (first, second))
    return prove(paired(*programs, numerics, ranges), Effort(timeout))


def normed(x):
    return x / tv.sqrt((x * x).sum(1, keepdims=True))


# Each has a program, one that is equal to it, one that is nearly so, and their inputs.
FOLDS = {
    "reassociated": (
        lambda a, b, c: (a @ b) @ c,
        lambda a, b, c: a @ (b @ c),
        lambda a, b, c: a @ (tv.relu(b) @ c),
        MATRICES,
    ),
    "scaled": (
        lambda a, b, c: (a @ b) * 2,
        lambda a, b, c: (a * 4) @ (b / 2),
        lambda a, b, c: (a * 2) @ (b * 2),
        MATRICES,
    ),
    "joined": (
        lambda x, y: tv.concat([x, y], 1).sum(1),
        lambda x, y: y.sum(1) + x.sum(1),
        lambda x, y: y.sum(1) + x[:, 1:].sum(1),
        HALVES,
    ),
    "joined maxima": (
        lambda x, y: tv.concat([x, y], 1).max(1),
        lambda x, y: tv.maximum(y.max(1), x.max(1)),
        lambda x, y: tv.minimum(y.max(1), x.max(1)),
        HALVES,
    ),
    "cut": (
        lambda x: x.sum(1),
        lambda x: x[:, :3].sum(1) + x[:, 3:].sum(1),
        lambda x: x[:, :100_000].sum(1),
        WHOLE,
    ),
    "reversed": (
        lambda x: x.sum(1),
        lambda x: x[:, ::-1].sum(1),
        lambda x: x[::-1].sum(1),
        MATRIX,
    ),
    "swapped": (
        lambda x: x.sum(0).sum(0),
        lambda x: x.sum(1).sum(0),
        lambda x: x.max(1).sum(0),
        MATRIX,
    ),
    "flattened": (
        lambda x: x.sum(1).sum(0),
        lambda x: x.flatten().sum(0),
        lambda x: x.flatten()[1:].sum(0),
        WHOLE,
    ),
    "flattened twice": (
        lambda x: (x * 2).sum((0, 1, 2)),
        lambda x: x.reshape(-1).sum(0) * 2,
        lambda x: x.reshape(-1).sum(0),
        {"x": f32["B", 300, 256]},
    ),
    "padded": (
        lambda x: x.sum(1),
        lambda x: tv.pad(x, [(0, 0), (2, 1)]).sum(1),
        lambda x: tv.pad(x, [(0, 0), (2, 1)], value=1).sum(1),
        MATRIX,
    ),
    "shifted": (
        lambda x: (x + 1).sum(1),
        lambda x: x.sum(1) + x.shape[1],
        lambda x: x.sum(1) + 1,
        MATRIX,
    ),
    "monotone": (
        lambda x: (x * 2).max(1),
        lambda x: x.max(1) * 2,
        lambda x: (x * -1).max(1) * -2,
        MATRIX,
    ),
    "batched": (
        lambda x, w: x @ w,
        lambda x, w: (x.reshape(-1, 4) @ w).reshape(*x.shape[:2], 3),
        lambda x, w: (x.transpose(1, 0, 2).reshape(-1, 4) @ w).reshape(*x.shape[:2], 3),
        CUBE,
    ),
    "of what may be undefined": (
        lambda a, b, c: (normed(a) @ b) * 2,
        lambda a, b, c: (normed(a) * 2) @ b,
        lambda a, b, c: (normed(a) * 2) @ (b * b / b),
        MATRICES,
    ),
}


@pytest.mark.parametrize("name", FOLDS)
def test_folds(name):
    first, right, wrong, types = FOLDS[name]
    assert outcome(first, right, types).proved
    assert not outcome(first, wrong, types).proved


VECTOR, BYTES = {"x": f32["N"]}, {"x": i32["N"]}
WEIGHTS = np.random.default_rng(0).standard_normal((300, 40), np.float32)
SCALES, SHIFTS, MEANS = np.random.default_rng(1).uniform(0.5, 2, (3, 40)).astype(np.float32)
ROWS = {"x": f32["M", 300]}


def nudged(array, place, ulps):
    changed = np.array(array)
    changed.view(np.int32)[place] += ulps
    return changed


def normalised(x):
    return (x @ WEIGHTS - MEANS) / SCALES + SHIFTS


def folded(weights=WEIGHTS / SCALES, bias=SHIFTS - MEANS / SCALES):
    return lambda x: x @ weights + bias


def test_folded_constants_are_listed_with_their_distance():
    found = outcome(normalised, folded(), ROWS)
    assert found.proved and len(found.accepted) == 2
    assert 0.4 < max(each.ulps for each in found.accepted) <= 2
    assert not outcome(normalised, folded(), ROWS, "exact", timeout=0.3).proved


@pytest.mark.parametrize(
    ("first", "second", "place"),
    [
        (normalised, folded(weights=nudged(WEIGHTS / SCALES, (299, 7), 12)), (299, 7)),
        (normalised, folded(bias=SHIFTS - MEANS), None),
        (lambda x: x @ WEIGHTS, lambda x: x @ nudged(WEIGHTS, (17, 39), 1), (17, 39)),
        (lambda x: x @ WEIGHTS / 8, lambda x: x @ nudged(WEIGHTS / 8, (3, 5), 1), (3, 5)),
        # A term that both programs keep is no excuse for an error in another.
        (lambda x: x + 0.1 + 1e6, lambda x: x + 0.15 + 1e6, None),
        (lambda x: x * 0.1 * 3, lambda x: x * float(nudged(np.float32(0.1), (), 1)) * 3, None),
    ],
)
def test_a_changed_constant_is_not_accepted(first, second, place):
    found = outcome(first, second, ROWS)
    assert not found.proved
    assert place is None or place in [lead.places for lead in found.leads]


def test_constants_are_followed_through_products_of_matrices_and_through_padding():
    thin, wide, filters = WEIGHTS[:, :2], WEIGHTS[:2], WEIGHTS[:6, :12].reshape(2, 4, 3, 3)
    merged = WEIGHTS + (thin.astype(float) @ wide).astype(np.float32)
    assert outcome(lambda x: x @ WEIGHTS + x @ thin @ wide, lambda x: x @ merged, ROWS).proved
    scales, images = SCALES[:4, None, None], {"x": f32["B", 4, "H", "W"]}
    assert outcome(
        lambda x: tv.conv(x * scales, filters, padding=1),
        lambda x: tv.conv(x, filters * scales, padding=1),
        images,
    ).proved


def test_constants_folded_exactly_keep_their_bits():
    def unfolded(x):
        return x @ (x._lift(WEIGHTS.T).T * SCALES)

    assert outcome(unfolded, lambda x: x @ (WEIGHTS * SCALES), ROWS, "exact").proved
    wrong = nudged(WEIGHTS * SCALES, (1, 1), 1)
    assert not outcome(unfolded, lambda x: x @ wrong, ROWS, "exact").proved


@pytest.mark.parametrize(
    ("total", "partial"),
    [
        (lambda x: x * 0 + 1, lambda x: x / x),
        (lambda x: x * 0, lambda x: tv.sqrt(x) * 0),
        (lambda x: x * 0, lambda x: tv.log(x * x) * 0),
        (lambda x: tv.where(x == 0, 0, x / x), lambda x: (x / x) * tv.where(x == 0, 0, x * 0 + 1)),
        (lambda x: x.sum(0) * 0, lambda x: (1 / x).sum(0) * 0),
        (lambda x: (x < x) & (x < 0), lambda x: (x < x) & (tv.sqrt(x) < 0)),
        (lambda x: x * 0, lambda x: tv.where(x < 0, -np.inf, x) * 0),
    ],
)
def test_the_second_may_be_more_defined_and_not_less(total, partial):
    assert outcome(partial, total, VECTOR).proved
    assert not outcome(total, partial, VECTOR).proved


def test_an_infinity_is_followed_through_matched_values():
    def masked(x):
        return tv.maximum(tv.where(x < 0, -np.inf, x), -np.inf)

    assert not outcome(
        lambda x: (masked(x) < np.inf) & (x == x), lambda x: masked(x) - 1 < masked(x), VECTOR
    ).proved


def test_stated_ranges_are_all_that_is_assumed():
    sides = (lambda x: x, tv.relu, VECTOR)
    assert outcome(*sides, ranges={"x": (0, 9)}).proved
    assert not outcome(*sides, ranges={"x": (-1e-30, 9)}).proved
    assert not outcome(*sides, "exact", {"x": (0, 9)}).proved  # at -0.0


def test_a_guard_that_only_the_second_has_is_an_open_piece():
    def first(x, i):
        return tv.take(x, tv.minimum(tv.maximum(i, 0), 3), 0)

    def second(x, i):
        return tv.where(i == i, first(x, i), tv.take(x, i, 0))

    types = {"x": f32[4], "i": tv.i64["N"]}
    found = outcome(first, second, types)
    assert not found.proved and any("in range" in piece.reason for piece in found.pieces)
    assert outcome(first, second, types, ranges={"i": (-4, 3)}).proved


def test_a_guard_passes_if_the_first_has_it_on_equal_indices_and_no_longer_an_axis():
    types = {"x": f32[9], "i": tv.i64["N"]}

    def first(x, i):
        return tv.take(x, i * 2, 0)

    assert outcome(first, lambda x, i: tv.take(x, i + i, 0), types).proved

    def shorter(x, i):
        return tv.where(i == i, first(x, i), tv.take(x[:8], i + i, 0))

    assert not outcome(first, shorter, types).proved


def test_the_second_must_take_every_size_that_the_first_does():
    found = outcome(lambda x: x.sum(0), lambda x: x.sum(0) + x[0] * 0, BYTES)
    assert not found.proved and {"$N": 0} in [lead.sizes for lead in found.leads]


def test_the_checker_refutes_a_condition_on_sizes_that_only_the_second_has():
    functions = (lambda x: x.sum(0), lambda x: x.sum(0) + x[0] * 0)
    pair = paired(*(tv.program(function, **BYTES) for function in functions))
    with pytest.raises(tv.RefutedError, match=r"\[guard\] the second program.*\n  at N = 0"):
        discharge(derive(pair, {}).obligations, Effort())


def test_sizes_that_depend_on_data_are_shared_only_if_the_data_are():
    def places(test):
        return lambda x: tv.nonzero(test(x))[0]

    first = places(lambda x: x * 2 > 0)
    assert outcome(first, places(lambda x: x + x > 0), VECTOR).proved
    assert not outcome(first, places(lambda x: x + x >= 0), VECTOR, timeout=0.5).proved


def test_the_checker_refuses_a_stand_in_that_is_far_off_or_no_constant():
    pair = paired(*(tv.program(f, **VECTOR) for f in (lambda x: x * 3, lambda x: x * 5)))
    comparison = Comparison(pair)
    (*_, (side, node)) = comparison.nodes()
    witness = Witness("equal", frozenset({1, 2, 3, 4}), comparison.output(FIRST, "output"))
    claim = comparison.goal(4, witness).claim
    x = claim.first.parts[0]
    for stand_in, problem in (
        (claim.first, "a constant is not 3.0"),
        (x * x, "is no constant"),
        (x + f32.literal(5), "changes more than constants"),
    ):
        forged = replace(
            witness, stand_in=stand_in, proof=(replace(claim, second=stand_in).statement,)
        )
        with pytest.raises(tv.RefutedError, match=problem):
            derive(pair, {(side, node.name): (forged,)})
    with pytest.raises(tv.RefutedError, match="nothing shows"):
        derive(pair, {(side, node.name): (witness,)})
    assert not derive(pair, {(side, node.name): (replace(witness, open=True),)}).complete
    assert not derive(pair, {}).complete
    for forged in (witness, replace(witness, kind="bounded", other=None, unfolded=frozenset({3}))):
        forged = replace(forged, proof=(claim.statement,))
        with pytest.raises(tv.RefutedError):
            discharge(derive(pair, {(side, node.name): (forged,)}).obligations, Effort())


def test_the_axioms_of_a_function_are_listed_where_a_proof_may_use_them():
    def trusted(first, second):
        found = tv.equiv(tv.program(first, **VECTOR), tv.program(second, **VECTOR))
        assert found
        return "the axioms of the elementary functions" in found.trusted

    assert trusted(lambda x: tv.exp(x) * tv.exp(x), lambda x: tv.exp(x + x))
    assert not trusted(lambda x: x + x, lambda x: x * 2)
