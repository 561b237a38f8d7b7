"""Compiled ops against NumPy and Python integers, on every instruction set that runs here."""

import numpy as np
import pytest
from support import LAYER, MATMUL, assert_same_bits, draw, traced

import tokitai_verify as tv
from tokitai_verify.reference import samples

SHAPES = [
    *((1, 1, 1), (0, 3, 2), (3, 0, 2), (2, 3, 0), (1, 0, 5), (5, 0, 1), (6, 8, 16), (7, 9, 17)),
    *((1, 77, 45), (45, 77, 1), (1, 20, 4200), (13, 1100, 67), (300, 515, 9), (9, 3, 1100)),
]


def sizes_of(shape):
    return dict(zip("MKN", shape, strict=True))


@pytest.mark.parametrize("domain", [tv.f32, tv.f64], ids=str)
def test_float_products_lose_no_term(each_isa, domain):
    plan = tv.compile(
        traced(lambda a, b: a @ b, domain, a="MK", b="KN"), threads=3, mode="reference"
    )
    for shape in SHAPES:
        x = draw(plan, sizes_of(shape), kind=samples.small_integers)
        expected = x["a"].astype(np.int64) @ x["b"].astype(np.int64)
        np.testing.assert_array_equal(
            plan.run(x)["output"], expected.astype(domain.dtype), strict=True
        )
        plan.run(draw(plan, sizes_of(shape)))


@pytest.mark.optimised
def test_exact_numerics_give_the_references_bits_on_any_threads(each_isa):
    oracle = tv.compile(LAYER, target="reference")
    plans = [tv.compile(LAYER, numerics="exact", threads=threads) for threads in (1, 2, 5)]
    for shape in [*SHAPES, (130, 140, 150)]:
        for kind in (samples.ordinary, lambda *args: samples.awkward(*args, share=0.02)):
            x = draw(oracle, sizes_of(shape), kind=kind)
            expected = oracle.run(x)["output"]
            for plan in plans:
                assert_same_bits(plan.run(x)["output"], expected)


def test_an_infinity_at_an_edge_meets_no_padding():
    a, b = np.ones((7, 5), np.float32), np.ones((5, 17), np.float32)
    a[6, 4] = b[4, 16] = np.inf
    expected = np.full((7, 17), 5, np.float32)
    expected[6] = expected[:, 16] = np.inf
    assert_same_bits(tv.compile(MATMUL).run({"a": a, "b": b})["output"], expected)


@pytest.mark.parametrize("domain", [tv.i32, tv.i64], ids=str)
def test_integers_wrap(each_isa, domain):
    plan = tv.compile(traced(lambda a, b: a @ b * 3 - 1, domain, a="MK", b="KN"))
    for shape in SHAPES:
        x = draw(plan, sizes_of(shape), kind=samples.awkward)
        assert_same_bits(plan.run(x)["output"], x["a"] @ x["b"] * 3 - 1)


def test_residues_never_overflow(each_isa):
    p = 2**31 - 1
    plan = tv.compile(traced(lambda a, b: a @ b - 5, tv.GF(p), a="MK", b="KN"), mode="reference")
    for shape in SHAPES:
        x = draw(plan, sizes_of(shape))
        for inputs in (x, {name: np.full_like(array, p - 1) for name, array in x.items()}):
            expected = (inputs["a"].astype(object) @ inputs["b"].astype(object) - 5) % p
            assert_same_bits(plan.run(inputs)["output"], expected.astype(tv.GF(p).dtype))


@pytest.mark.parametrize("p", [2, 257, 65521, 65537, 1431655777])
def test_every_field_op(p):
    def function(a, b):
        return -(a * b - a + 2), (a * b).sum(0), a.sum(1), a.T

    plan = tv.compile(traced(function, tv.GF(p), a="MN", b="N"), mode="reference")
    x = draw(plan, {"M": 37, "N": 21}, kind=samples.awkward)
    expected = function(*(array.astype(object) for array in x.values()))
    for got, want in zip(plan.run(x).values(), expected, strict=True):
        assert got.tolist() == (want % p).tolist()


def test_a_field_sum_of_one_term():
    plan = tv.compile(traced(lambda a, b: (a @ b, a.sum(1)), tv.GF(7), a=("M", 1), b=(1, 2)))
    product, total = plan.run({"a": [[6], [3]], "b": [[6, 5]]}).values()
    assert (product.tolist(), total.tolist()) == ([[1, 2], [4, 1]], [6, 3])


@pytest.mark.parametrize("kind", ["floats", "integers"])
def test_reductions_and_pointwise_ops(each_isa, kind):
    domains = (tv.f32, tv.f64) if kind == "floats" else (tv.i64, tv.i32)
    domain = domains[each_isa.name == "avx2"]

    def function(a, b, maximum=tv.maximum):
        return (
            a.sum(0),
            (a * b).sum(1),
            a.max(0),
            a.max(1),
            a.argmax(0),
            a.argmax(1),
            maximum(-a, b).T,
        )

    plan = tv.compile(traced(function, domain, a="MN", b="N"), mode="reference")
    for rows, columns in [(1, 1), (3, 70), (70, 3), (33, 4100)]:
        x = draw(plan, {"M": rows, "N": columns}, kind=samples.small_integers)
        for got, want in zip(plan.run(x).values(), function(*x.values(), np.maximum), strict=True):
            np.testing.assert_array_equal(got, want)
        plan.run(draw(plan, {"M": rows, "N": columns}, kind=samples.awkward))


@pytest.mark.optimised
def test_signed_zeros_nans_and_ties(each_isa):
    program = traced(lambda a: (tv.relu(a), a.max(1), a.argmax(1), a.sum(1)), a="MN")
    a = np.array([[-0.0, -0.0], [-0.0, 0.0], [1, np.nan], [np.nan, np.nan], [-np.inf] * 2], "f4")
    relu, largest, position, total = tv.compile(program, numerics="exact").run({"a": a}).values()
    assert_same_bits(relu, np.array([[0, 0], [0, 0], [1, np.nan], [np.nan] * 2, [0, 0]], "f4"))
    assert_same_bits(largest, np.array([-0.0, 0.0, np.nan, np.nan, -np.inf], "f4"))
    assert position.tolist() == [0, 0, 1, 0, 0]
    assert_same_bits(total, np.array([0, 0, np.nan, np.nan, -np.inf], "f4"))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda a, b: a.T @ b.T, {"a": "KM", "b": "NK"}),
        (lambda a, b: a @ b.mT, {"a": ("B", 1, "M", "K"), "b": (3, "N", "K")}),
        (lambda a, b: (a @ b, b @ a.T, b @ b), {"a": "MK", "b": "K"}),
        (lambda a, b: a @ b, {"a": ("M", 1), "b": (1, "N")}),
        (lambda a: a @ a, {"a": "MM"}),
        (
            lambda a: (a.reshape(-1, 3).sum(), a.transpose(2, 0, 1), a.argmax()),
            {"a": ("M", 6, "N")},
        ),
        (lambda a, b: (a * b, a.sum((0, 2), keepdims=True)), {"a": ("M", 1, "N"), "b": ()}),
    ],
)
def test_shapes_follow_numpy(function, shapes):
    plan = tv.compile(traced(function, **shapes), mode="reference")
    for shape in [(1, 1, 1), (1, 19, 9), (9, 19, 1), (13, 530, 21)]:
        x = draw(plan, sizes_of(shape) | {"B": 2}, kind=samples.small_integers)
        expected = function(**x)
        expected = expected if isinstance(expected, tuple) else (expected,)
        for got, want in zip(plan.run(x).values(), expected, strict=True):
            np.testing.assert_array_equal(got, np.asarray(want), strict=True)
