"""The functions on arrays inside programs, against NumPy; and what they refuse."""

import functools
import itertools

import numpy as np
import pytest
from library_calls import assert_close, floats, run
from support import assert_same_bits, traced

import tokitai_verify as tv

DRAW = np.random.default_rng(0)


def as_numpy(function, *arrays, **options):
    """`function(xp, *arrays)` is spelled alike for both libraries, and returns a list."""
    for got, expected in zip(
        run(functools.partial(function, tv), *arrays, **options), function(np, *arrays), strict=True
    ):
        assert_close(got, expected, 1e-11 if got.dtype != np.float32 else 2e-5)


def arithmetic(xp, a, b):
    positive = abs(a) + 0.5
    return [
        *(a / b, 2 / b, a // b, 3 // b, a % b, 3 % b, +a, xp.fmod(a, b), xp.minimum(a, b)),
        *(a**0, a**1, a**2, a**3.0, a**4, a**7, a**-2, positive**0.5, positive**b, 2**a),
        *(
            a < b,
            a <= 0,
            a > b,
            a >= b,
            a == a,
            a != b,
            0.5 < a,  # noqa: SIM300
            ~(a < b) ^ (a > 0) & (b > 0) | (b > 1),
        ),
        *(f(a * 3) for f in (xp.floor, xp.ceil, xp.round, xp.trunc, xp.sign, xp.square, xp.isnan)),
        *(xp.sqrt(positive), xp.reciprocal(a), xp.clip(a, -0.5, b), xp.clip(a, None, 0.1)),
        *(
            xp.where(a < b, a, 1),
            xp.where(a < 0, 1, 2),
            a * a.shape[0],
            a.shape[0] / a,
            a.shape[0] > a * 9,
            a / (a.shape[0] + 1),
        ),
    ]


def elementary(xp, a):
    everywhere = (xp.exp, xp.exp2, xp.expm1, xp.tanh, xp.sin, xp.cos)
    return [*(f(a) for f in everywhere), *(f(abs(a)) for f in (xp.log, xp.log2, xp.log1p))]


def test_float_arithmetic():
    as_numpy(arithmetic, floats(3, 5), floats(5), symbolic=[3])
    as_numpy(elementary, floats(7))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u4", "i8"])
def test_integer_arithmetic(dtype):
    a, b = DRAW.integers(-128, 128, (4, 6)).astype(dtype), np.arange(1, 7, dtype=dtype)
    as_numpy(
        lambda xp, a, b: [
            *(a // b, a % b, a & b, 5 | a, a ^ b, ~a, a << b, a >> 2, 1 << b, a**5, a**b, abs(a)),
            *(xp.fmod(a, b), xp.round(a), a < b, xp.clip(a, 3, 50)),
        ],
        a,
        b,
    )
    assert_same_bits(run(lambda a: a.cumsum(1), a), a.cumsum(1, dtype=dtype))


def test_small_powers_are_products_and_fma_rounds_once():
    assert "pow" not in str(traced(lambda a: a**2 + a**3.0, a="N"))
    assert "pow" in str(traced(lambda a: a**0.5, a="N"))
    x = np.array([1 + 2**-30])
    assert run(lambda x: tv.fma(x, x, -1 - 2**-29), x) == 2**-60
    fermat = tv.compile(traced(lambda a: a**100, tv.GF(101), a="N"), target="reference")
    assert fermat.run({"a": [0, 2, 57]})["output"].tolist() == [0, 1, 1]


def reductions(xp, a):
    axes = (None, 1, -1, (0, 2))
    return [
        *(getattr(a, name)(n) for name in ("mean", "min", "prod") for n in axes),
        *(getattr(a > 1, name)(n) for name in ("any", "all", "sum") for n in axes),
        *(getattr(a, name)(n) for name in ("argmin", "cumsum") for n in axes[:3]),
        *(a.mean(1, keepdims=True), a.argmin(keepdims=True), xp.floor(a).all(0), (a > 0).cumsum(0)),
    ]


def arrangements(xp, a):
    modes = ("constant", "edge", "reflect", "wrap")
    return [
        *(xp.pad(a, [(1, 2), (0, 0), (3, 1)], mode) for mode in modes),
        *(f(a, k) for f in (xp.tril, xp.triu) for k in (-1, 0, 2)),
        *(xp.tile(a, reps) for reps in (2, (2, 1, 3), (2, 1, 1, 0))),
        *(xp.concat([a, -a, a[:, :2]], 1), *xp.split(a, 2, 1), xp.pad(a, 1)),
        *(xp.pad(a[0], (1, 2)), xp.pad(a, [(0, 1)])),
        *(xp.flip(a), xp.flip(a, 1), a.flatten(), a[:, :1].squeeze(1), a[None, :, 2:3].squeeze()),
        *(xp.arange(a.shape[0]), xp.arange(a.shape[0] * 3, 1, -2), xp.arange(2, 11, 4)),
        *(a[: a.shape[0] // 2], a[a.shape[0] - 1], a[..., xp.minimum(a.shape[0], 2) :]),
    ]


@pytest.mark.parametrize("symbolic", [(), (3, 5)])
def test_reductions_and_arrangements(symbolic):
    as_numpy(reductions, floats(3, 4, 5), symbolic=symbolic)
    as_numpy(arrangements, floats(3, 4, 5), symbolic=symbolic)


def test_what_numpy_spells_otherwise():
    a = floats(3, 4, 5)
    got = run(
        lambda a: [
            *(a.flatten(1), a.unsqueeze((0, -1)), tv.pad(a, [0, (1, 0), 0], value=7)),
            *(*tv.split(a, [1, a.shape[0] - 1]), tv.arange(1, 2, 0.3), tv.arange(3, domain=tv.u8)),
        ],
        a,
        symbolic=[3],
    )
    padded = np.pad(a, [(0, 0), (1, 0), (0, 0)], constant_values=7)
    expected = [a.reshape(3, 20), a[None, ..., None], padded, a[:1], a[1:]]
    for pair in zip(
        got, [*expected, np.float32([1, 1.3, 1.6, 1.9]), np.uint8([0, 1, 2])], strict=True
    ):
        assert_same_bits(*pair)


def test_every_slice_is_pythons_at_every_length():
    ends = (None, -9, -1, 0, 3)
    keys = [slice(*key) for key in itertools.product(ends, ends, (2, -1, -3))]
    program = traced(lambda a: [a[key] for key in keys], tv.i64, a="N")
    symbolic = tv.compile(program, target="reference")
    for n in (0, 1, 2, 5):
        a = np.arange(n)
        for results in (symbolic.run({"a": a}).values(), run(lambda a: [a[k] for k in keys], a)):
            assert [x.tolist() for x in results] == [a[key].tolist() for key in keys]


def test_lengths_that_must_agree_do():
    size = tv.Size("S", max=8)

    @tv.program
    def f(x: tv.f32[size], table: tv.f32[8]):
        return x[1:] - x[:-1], x + table[: x.shape[0]], x[::-1] + x, tv.concat([x[:2], x[2:]]).sum()

    got = tv.compile(f, target="reference").run({"x": [1, 4, 9], "table": [*range(8)]})
    assert [x.tolist() for x in got.values()] == [[3, 5], [1, 5, 11], [10, 8, 10], 14]


def test_gathers_and_scatters():
    a, rows, places = floats(3, 5), np.int32([[2, -1], [0, 0]]), DRAW.integers(-5, 5, (3, 7))
    updates = floats(3, 7)
    as_numpy(
        lambda xp, x, rows, places: [
            *(xp.take(x, rows, 0), xp.take(x, rows), xp.take(x, [4, 0], -1), xp.take(x, 1, 0)),
            *(xp.take(a, rows, 1), xp.take_along_axis(x, places, 1)),
            *(
                xp.take_along_axis(x, places[None, 0], 1),
                xp.take_along_axis(x[None, 0], places, -1),
            ),
        ],
        *(a, rows, places),
        symbolic=[3, 7],
    )
    ways = {"set": lambda _, new: new, "add": np.add, "mul": np.multiply, "max": max, "min": min}
    got = run(lambda *xs: [tv.scatter(*xs, 1, way) for way in ways], a, places, updates)
    for result, combine in zip(got, ways.values(), strict=True):
        expected = a.copy()
        for i, j in np.ndindex(3, 7):
            expected[i, places[i, j]] = combine(expected[i, places[i, j]], updates[i, j])
        assert_same_bits(result, expected)
    np.add.at(expected := a.T.copy(), places[0], updates.T)
    assert_same_bits(run(tv.index_add, a.T, places[0], updates.T, symbolic=[7]), expected)


@pytest.mark.parametrize("index", [np.int64([3]), np.int8([-4]), np.uint64([2**64 - 1])])
def test_an_index_out_of_range_is_refused(index):
    with pytest.raises(tv.InputError, match="ind"):
        run(lambda a, i: tv.take(a, i, 0), floats(3), index)


def test_topk():
    a = DRAW.integers(0, 5, (9, 4)).astype(np.float16)
    for largest in (True, False):
        values, places = run(lambda a, way=largest: tv.topk(a, 3, 0, way), a, symbolic=[9])
        assert_same_bits(places, np.argsort(-a if largest else a, 0, kind="stable")[:3])
        assert_same_bits(values, np.take_along_axis(a, places, 0))


def test_map_and_reduce():
    a, b = floats(3, 4), np.arange(4)
    got = run(
        lambda a, b: [
            tv.map(lambda x, n: tv.where(n % 2 == 0, x * x, n.astype(tv.f64)), a, b),
            *(tv.map(lambda x, n: n, a, b), tv.map(lambda x: 1, a)),
            tv.reduce(lambda acc, digit: acc * 10 + digit, b + 1, 0),
            tv.reduce(lambda acc, x: acc / 2 + x, a, 1, keepdims=True),
            tv.reduce(lambda acc, x: x, a, 0, 0),
        ],
        *(a, b),
        symbolic=[4],
    )
    halved = functools.reduce(lambda acc, x: acc / 2 + x, a.flat, 1)
    expected = [np.where(b % 2, b, a * a), np.tile(b, (3, 1)), a * 0 + 1, 1234, [[halved]], a[-1]]
    for pair in zip(got, expected, strict=True):
        assert_same_bits(*pair)


BAD = [
    (lambda x: x[x.argmax()], "use tv.take"),
    (lambda x: x[-x.shape[0] :], "cannot count from the end"),
    (lambda x: x[0, 0, 0, 0], "too many subscripts"),
    (lambda x: x[::0], "cannot be zero"),
    (lambda x: x.__setitem__(0, 1), "cannot be changed"),
    (lambda x: x.squeeze(0), "cannot squeeze axis 0"),
    (lambda x: x.argmax(0).mean(), "mean does not take i64"),
    (lambda x: x & x, "and does not take f32"),
    (lambda x: x * (x.shape[0] / 2), "is symbolic"),
    (lambda x: x[: 6 // x.shape[0]], "is symbolic"),
    (lambda x: x[: x.shape[0] // 0], "divided by a positive number"),
    (lambda x: tv.where(x, 1, 2), "needs a bool_ condition"),
    (lambda x: tv.split(x, 3, 1), "cannot split axis 1"),
    (lambda x: tv.concat([x, x.astype(tv.f16)]), "needs one domain"),
    (lambda x: tv.pad(x, [(1, 1)] * 2), "for each of 3 axes"),
    (lambda x: tv.pad(x, -1), "at least 0"),
    (lambda x: tv.pad(x, 1, "mirror"), "one of constant"),
    (lambda x: tv.arange(0, 3, 0), "other than 0"),
    (lambda x: tv.take(x, x), "indices are integers"),
    (lambda x: tv.topk(x, 9), "fewer than 9"),
    (lambda x: tv.scatter(x, [[[0]]], 1, 0, "mean"), "combines by one of"),
    (lambda x: tv.softmax(x.argmax(0)), "needs a float domain"),
    (lambda x: tv.layer_norm(x, x[None]), "cannot broadcast"),
    (lambda x: tv.batch_norm(x, [0], [1]), "one number for each channel"),
    (lambda x: tv.conv(x, x[:, :3]), "cannot convolve"),
    (lambda x: tv.conv(x, x[:, :2], groups=2), "do not divide the filters"),
    (lambda x: tv.conv(x, None), "where it is given None"),
    (lambda x: tv.quantize(x, 1, np.float32(0)), "an integer or an 8-bit float"),
    (lambda x: tv.max_pool(x, 7), "shorter than a window"),
    (lambda x: tv.avg_pool(x, 2, stride=0), "stride must be"),
    (lambda x: tv.attention(x[0, :, None], x[0, :3, None], x[0, :3, None]), "do not divide"),
    (lambda x: tv.einsum("ij", x), "does not fit an operand of 3 axes"),
    (lambda x: tv.einsum("ijk,ikj", x, x), "two lengths"),
    (lambda x: tv.einsum("ijk->z", x), "that no operand has"),
    (lambda x: tv.map(lambda a: a.broadcast_to(3).sum(), x), "must be pointwise"),
    (lambda x: tv.map(lambda a: a + x, x), "outside the program"),
    (lambda x: tv.map(lambda a, b: a, x), "gives its function 1 scalars"),
    (lambda x: tv.map(lambda a: a if a > 0 else -a, x), "control flow"),
    (lambda x: tv.reduce(lambda a, b: a < b, x, 0), "must give f32"),
]


@pytest.mark.parametrize(("function", "phrase"), BAD)
def test_errors_name_the_cause(function, phrase):
    with pytest.raises(tv.InputError, match=phrase):
        traced(function, x=("N", 4, 6))


def test_functions_need_a_program():
    for call in (lambda: tv.arange(3), lambda: tv.softmax(np.ones(3)), lambda: tv.concat([])):
        with pytest.raises(tv.InputError, match=r"inside a @tv\.program"):
            call()


def test_tokens_become_an_image_of_any_size():
    @tv.program(x=tv.f32[2, "H", "W"])
    def image(x):
        return x.flatten(1).T.reshape(*x.shape[1:], 2)[1:]

    x = floats(2, 3, 5, dtype=np.float32)
    got = tv.compile(image).run({"x": x})["output"]
    np.testing.assert_array_equal(got, x.transpose(1, 2, 0)[1:])
