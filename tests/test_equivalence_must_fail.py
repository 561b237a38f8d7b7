"""Pairs that differ where a proof could overlook it. No corpus stands in front of the prover."""

from dataclasses import replace

import numpy as np
import pytest

import tokitai_verify as tv
from tokitai_verify.algebra.expr import App, Const, apply
from tokitai_verify.algebra.types import TRUTH
from tokitai_verify.checker.claims import Claim
from tokitai_verify.equivalence.constants import distance
from tokitai_verify.equivalence.matching import prove
from tokitai_verify.equivalence.pair import paired
from tokitai_verify.provers.discharge import Effort

f32, inf = tv.f32, np.inf


def outcome(first, second, shape=("N",), timeout=120):
    programs = (tv.program(function, x=f32[shape]) for function in (first, second))
    return prove(paired(*programs), Effort(timeout))


def is_proved(first, second, shape=("N",)):
    return outcome(first, second, shape, timeout=1).proved


@pytest.mark.parametrize(
    ("function", "mask", "value"),
    [
        (tv.tanh, -inf, -1),
        (tv.sigmoid, -inf, 0),
        (lambda x: 1 / tv.sqrt(x), inf, 0),
        (lambda x: tv.relu(tv.floor(x)), -inf, 0),
        (lambda x: 2**x, -inf, None),
        (lambda x: tv.fmod(3, x), inf, None),
    ],
)
def test_a_function_of_an_infinity_is_no_excuse(function, mask, value):
    def masked(x):
        return function(tv.where(x < 0, mask, x))

    assert not is_proved(masked, lambda x: tv.where(x < 0, 7, function(x)))
    assert value is None or outcome(masked, lambda x: tv.where(x < 0, value, function(x))).proved


def test_only_the_maximum_of_its_own_operand_bounds_an_exponential():
    def shifted(x, by):
        return tv.exp(x - by.max(0, keepdims=True))

    def masked(x):
        return tv.where(x < 0, -inf, x)

    def finite(value):
        return lambda x: value(x) < inf

    def anything(value):
        return lambda x: value(x) == value(x)

    for value, bounded in (
        (lambda x: shifted(masked(x), masked(x)), True),
        (lambda x: shifted(x, masked(x)), False),
    ):
        assert (
            outcome(anything(value), finite(value), timeout=9 if bounded else 1).proved == bounded
        )


@pytest.mark.parametrize("narrow", [tv.f16, tv.f8e4m3fn])
def test_narrowing_may_overflow(narrow):
    def stored(x):
        return x.astype(narrow).astype(f32)

    assert not is_proved(lambda x: x * 0, lambda x: stored(x) * 0)
    assert outcome(lambda x: x * 0, lambda x: stored(tv.clip(x, -9, 9)) * 0).proved


def test_what_a_scatter_overwrites_need_not_be_defined():
    def written(data, update):
        return lambda x: tv.scatter(data(x), np.array([0]), update(x))

    first = written(lambda x: 1 / x, lambda x: x)
    assert not is_proved(first, written(lambda x: 1 / x, lambda x: tv.where(x == 0, 5, x)), (1,))


def test_a_position_is_defined_just_if_all_its_rivals_are():
    assert outcome(lambda x: (1 / x).argmax(0), lambda x: (1 / x * 2).argmax(0), (3,)).proved
    assert not is_proved(lambda x: x.argmax(0), lambda x: (x * x / x).argmax(0), (3,))


def test_a_running_value_may_be_nan():
    def last(x):
        return tv.reduce(lambda acc, y: tv.where(acc * 0 < 1, y, y), x, inf, 0)

    assert not is_proved(lambda x: x[0], last, (1,))


WEIGHTS = np.random.default_rng(0).uniform(1, 2, (3, 2, 2)).astype(np.float32)
WRONG_CONSTANTS = {
    "lost in doubles": (lambda x: x * 3, lambda x: (x * -7 + x * 7 + x * 1e30) - x * 1e30),
    "beside the second's large terms": (
        lambda x: x * np.float32([1.1, 1.7]) * 1.3,
        lambda x: x * np.float32([0.43, 9]) + x * np.float32([2, 1e9]) - x * np.float32([1, 1e9]),
    ),
    "a product beside a large term that both keep": (
        lambda x: x + x._lift(WEIGHTS[0]) @ WEIGHTS[1] + 1e5,
        lambda x: x + (WEIGHTS[0] @ WEIGHTS[1] + 0.03) + 1e5,
    ),
    "large to make up for another": (
        lambda x: x * 1.1 * 1.3,
        lambda x: x * (2**24 + 16) - x * 2**24,
    ),
    "subnormal": (lambda x: x * 1e-23 * 1e-22 * 1e38, lambda x: x * 1e-44 * 1e38),
    "whole": (lambda x: x * np.float32([1, 0.1]) * 3, lambda x: x * np.float32([2.999999, 0.3])),
}


@pytest.mark.parametrize("name", WRONG_CONSTANTS)
def test_a_wrong_constant(name):
    assert not is_proved(*WRONG_CONSTANTS[name], (2, 2))


def test_a_constant_may_make_up_for_a_factor_or_a_like_term():
    assert outcome(lambda x: x, lambda x: x * 0.33333334 * 3).proved
    assert outcome(lambda x: x * 1.1 * 1.3, lambda x: x * 0.18 + x * 1.25).proved


def test_a_stand_in_is_taken_at_its_real_value():
    one, tiny = f32.literal(1), f32.literal(2.0**-60)
    nearly_nothing = one + tiny - one
    claim = Claim((), one, one, "real")
    three = f32.literal(5) - apply("divide", nearly_nothing, tiny) * f32.literal(2)
    assert not distance(f32.literal(5), three, {}, {}, claim).accepted
    positive = App("less", (f32.literal(0), nearly_nothing), TRUTH)
    assert not distance(Const(0, TRUTH), positive, {}, {}, claim).accepted
    assert distance(Const(0, TRUTH), positive, {}, {}, replace(claim, numerics="exact")).accepted


@pytest.mark.parametrize(
    "jump",
    [
        tv.floor,
        lambda x: (x + 1).astype(tv.i32),
        lambda x: x == 1,
        lambda x: x % 1,
        lambda x: tv.reduce(lambda total, y: total + tv.floor(y), x, 0),
    ],
)
def test_an_inexact_constant_is_not_followed_through_a_jump(jump):
    found = outcome(lambda x: jump(x / 3), lambda x: jump(x * 0.3333333))
    assert not found.proved and any("inexact" in piece.reason for piece in found.pieces)
    assert outcome(lambda x: jump(x / 4), lambda x: jump(x * 0.25)).proved
    assert outcome(lambda x: (jump(x), x / 3), lambda x: (jump(x), x * 0.3333333)).proved


def test_an_inexact_constant_is_not_followed_into_the_check_of_an_overlap():
    def glued(third):
        cover = tv.Cover.boxes(4, 2, overlap=2)
        return lambda x: cover.glue([third(x[:3]), x[1:] / 3])

    found = outcome(glued(lambda x: x / 3), glued(lambda x: x * 0.3333333), (4,))
    assert not found.proved and any("inexact" in piece.reason for piece in found.pieces)


def test_an_order_may_rest_on_an_inexact_constant():
    def ranked(x):
        return x.argmax(), tv.topk(x, 2)[0], x.reshape(2, 2).T.cumsum(0)

    assert outcome(lambda x: ranked(x / 3), lambda x: ranked(x * 0.3333333), (4,)).proved
