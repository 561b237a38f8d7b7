"""The functions inside programs, against NumPy or against their textbook definitions."""

import functools
import itertools
import math

import numpy as np
import pytest
from support import assert_same_bits, traced

import tokitai_verify as tv
from tokitai_verify.algebra.domains import native

DRAW = np.random.default_rng(0)


def floats(*shape, dtype=np.float64):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def run(function, *arrays, symbolic=(), target="reference", **options):
    """An axis whose length is in `symbolic` gets a name."""
    types = {
        f"x{n}": native(a.dtype)[tuple(f"N{k}" if k in symbolic else k for k in a.shape)]
        for n, a in enumerate(arrays)
    }
    program = tv.program(
        eval(f"lambda {','.join(types)}: f({','.join(types)})", {"f": function}), **types
    )
    plan = tv.compile(program, target=target, **options)
    results = list(plan.run(dict(zip(types, arrays, strict=True))).values())
    return results if len(results) > 1 else results[0]


def assert_close(got, expected, tolerance=1e-11):
    expected = np.asarray(expected)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)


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


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def standard(x, axes, eps=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def networks(x, w):
    mean, variance = w[:, 0], abs(w[:, 1])
    return [
        *(tv.sigmoid(x), tv.leaky_relu(x, 0.2), tv.gelu(x), tv.gelu(x, True)),
        *(tv.softmax(x), tv.softmax(x, 0), tv.log_softmax(x, 1)),
        *(tv.layer_norm(x, w[0], w[1]), tv.layer_norm(x, w, w[0], axes=(1, 2))),
        *(tv.layer_norm(x, axes=(0, 2), eps=0.5), tv.rms_norm(x, w, axes=(-2, -1))),
        *(tv.batch_norm(x, mean, variance, w[:, 2], w[:, 3]), tv.batch_norm(x, mean, variance)),
    ]


def textbook_networks(x, w):
    normal = (x - w[:, :1]) / np.sqrt(abs(w[:, 1:2]) + 1e-5)
    return [
        *(np.exp(x) / (1 + np.exp(x)), np.maximum(x, 0.2 * x)),
        x * np.vectorize(math.erfc)(-x / 2**0.5).astype(x.dtype) / 2,
        x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
        *(softmax(x), softmax(x, 0), np.log(softmax(x, 1))),
        *(standard(x, 2) * w[0] + w[1], standard(x, (1, 2)) * w + w[0], standard(x, (0, 2), 0.5)),
        x / np.sqrt((x**2).mean((1, 2), keepdims=True) + 1e-5) * w,
        *(normal * w[:, 2:3] + w[:, 3:4], normal),
    ]


@pytest.mark.parametrize("symbolic", [(), (2, 3, 5)])
def test_activations_and_normalisations(symbolic):
    arrays = floats(2, 3, 5), floats(3, 5)
    got = run(networks, *arrays, symbolic=symbolic)
    for pair in zip(got, textbook_networks(*arrays), strict=True):
        assert_close(*pair)


def test_large_arguments_give_no_nan():
    x = np.float32([-3e38, -1e4, 1e4])
    got = run(lambda x: [tv.sigmoid(x), tv.softmax(x), tv.log_softmax(x), tv.gelu(x, True)], x)
    for pair in zip(got, ([0, 0, 1], [0, 0, 1], [-3e38, -2e4, 0], [0, 0, 1e4]), strict=True):
        assert (pair[0] == np.float32(pair[1])).all()


@pytest.mark.parametrize("domain", [tv.f16, tv.bf16, tv.f8e4m3fn])
def test_a_function_narrows_once(domain):
    def functions(x, w):
        return [
            *(networks(x, w)[n] for n in (0, 2, 4, 7, 11)),
            *(x**3, x.mean((0, 2)), x.cumsum(1), tv.attention(x, w, w), tv.avg_pool(x, 2)),
            *(tv.einsum("abc,bc,bd->ad", x, w, w), tv.conv(x, w[None], w[0, :1])),
            tv.reduce(lambda a, b: a + b, x, 0),
        ]

    arrays = [floats(*shape).astype(domain.dtype) for shape in ((2, 3, 5), (3, 5))]
    wide = run(functions, *(x.astype(np.float32) for x in arrays))
    for got, expected in zip(run(functions, *arrays), wide, strict=True):
        assert_same_bits(got, expected.astype(domain.dtype))


def window(x, place, sizes, stride, padding, dilation):
    """Each tap, its place in the input, and whether that lies inside it."""
    for tap in np.ndindex(*sizes):
        axes = zip(place, tap, stride, padding, dilation, strict=True)
        at = [p * s + t * d - before for p, t, s, (before, _), d in axes]
        yield tap, at, all(0 <= i < n for i, n in zip(at, x.shape[2:], strict=True))


def counts(x, sizes, stride, padding, dilation, ceil=False):
    for n, k, s, (before, after), d in zip(
        x.shape[2:], sizes, stride, padding, dilation, strict=True
    ):
        count = (math.ceil if ceil else math.floor)((n + before + after - d * (k - 1) - 1) / s) + 1
        yield count - (ceil and (count - 1) * s >= n + before)


def textbook_conv(x, w, bias, groups, *frame):
    y = np.zeros((len(x), len(w), *counts(x, w.shape[2:], *frame)), x.dtype)
    for o, *place in np.ndindex(y.shape[1:]):
        first = o // (len(w) // groups) * w.shape[1]
        for tap, at, inside in window(x, place, w.shape[2:], *frame):
            if inside:
                y[:, o, *place] += x[:, first : first + w.shape[1], *at] @ w[o, :, *tap]
        y[:, o, *place] += bias[o]
    return y


FRAMES = [
    ((7,), (3,), (2,), [(1, 1)], (1,)),
    ((7, 9), (3, 2), (1, 3), [(0, 1), (1, 0)], (2, 1)),
    ((7, 9), (2, 3), (3, 2), [(1, 1), (0, 0)], (1, 2)),
    ((3, 7, 3), (2, 2, 1), (2, 2, 1), [(0, 0), (1, 1), (0, 0)], (1, 1, 1)),
]


@pytest.mark.parametrize(("space", "taps", "stride", "padding", "dilation"), FRAMES)
@pytest.mark.parametrize(("groups", "filters"), [(1, 3), (2, 6), (4, 4), (4, 8)])
def test_conv(space, taps, stride, padding, dilation, groups, filters):
    shapes = (5, 4, *space), (filters, 4 // groups, *taps), filters
    arrays = [DRAW.integers(-9, 9, shape, np.int32) for shape in shapes]
    conv = functools.partial(
        tv.conv, stride=stride, padding=padding, dilation=dilation, groups=groups
    )
    expected = textbook_conv(*arrays, groups, stride, padding, dilation)
    assert_same_bits(run(conv, *arrays, symbolic=[5, 7, 9]), expected)


@pytest.mark.parametrize(("space", "size", "stride", "padding", "dilation"), FRAMES)
@pytest.mark.parametrize("ceil", [False, True])
def test_pools(space, size, stride, padding, dilation, ceil):
    x, frame = floats(2, 4, *space) - 2, (size, stride, padding, dilation)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "ceil": ceil}
    expected = np.zeros((3, 2, 4, *counts(x, *frame, ceil)))
    for place in np.ndindex(expected.shape[3:]):
        taps = [*window(x, place, *frame)]
        values = np.array([x[..., *at] for _, at, inside in taps if inside])
        padded = sum(
            (at < np.add(space, [after for _, after in padding])).all() for _, at, _ in taps
        )
        expected[..., *place] = values.max(0), values.mean(0), values.sum(0) / padded
    pools = tv.max_pool, tv.avg_pool, functools.partial(tv.avg_pool, count_padding=True)
    got = run(lambda x: [pool(x, size, **options) for pool in pools], x, symbolic=[7, 9])
    assert_close(np.array(got), expected)


@pytest.mark.parametrize("heads", [6, 2, 1])
def test_attention(heads):
    q, k, v = floats(3, 6, 5, 4), floats(3, heads, 7, 4), floats(3, heads, 7, 8)
    bias, allowed = floats(6, 5, 7), (floats(3, 1, 1, 7) > 0) | (np.arange(7) == 0)
    got = run(
        lambda q, k, v, bias, allowed: [
            *(
                tv.attention(q, k, v, bias, scale=np.float64(0.3)),
                tv.attention(q, k, v, causal=True),
            ),
            *(tv.attention(q, k, v, allowed), tv.attention(q, k, v, allowed, causal=True)),
        ],
        *(q, k, v, bias, allowed),
        symbolic=[3, 4, 5, 7],
    )
    k, v = (np.repeat(x, 6 // heads, 1) for x in (k, v))
    masks = (np.tri(5, 7), allowed, allowed * np.tri(5, 7))
    weights = [np.exp(q @ k.mT * 0.3 + bias), *(np.exp(q @ k.mT / 2) * mask for mask in masks)]
    assert_close(np.array(got), [w / w.sum(-1, keepdims=True) @ v for w in weights])


@pytest.mark.parametrize(
    ("spec", "shapes"),
    [
        ("ij,jk", "23 34"),
        ("bij, bkj -> kib", "234 254"),
        ("ba", "23"),
        ("aB,c", "23 4"),
        ("ii", "33"),
        ("iji->ij", "323"),
        ("iii,i->i", "333 3"),
        ("...ii->...i", "233"),
        ("...ij,...jk", "2134 542"),
        ("i...,i...->...", "34 321"),
        ("ij,ij->i", "31 34"),
        ("ijk,kl,lj,m->mi", "234 45 53 2"),
        ("abcd,dcbe->", "2345 5432"),
        (",i", " 3"),
        ("ij,jk", "20 03"),
    ],
)
def test_einsum(spec, shapes):
    arrays = [DRAW.integers(-9, 9, [*map(int, shape)]) for shape in shapes.split(" ")]
    got = run(functools.partial(tv.einsum, spec), *arrays, symbolic=[3, 5])
    assert_same_bits(got, np.einsum(spec, *arrays))


def test_a_semiring_has_its_own_zero_and_one():
    def functions(x):
        return tv.conv(x[None, None], [[[1, 10]]], padding=1)[0, 0], x**0, tv.tril(x[None])[0]

    plan = tv.compile(traced(functions, tv.min_plus, x="N"), target="reference")
    got = [x.tolist() for x in plan.run({"x": [5, 7]}).values()]
    assert got == [[15, 6, 8], [0, 0], [5, math.inf]]


def test_quantize_and_dequantize():
    x = np.float32([[0.25, 0.75, -0.25, 1000], [-1000, 3, 5, 6.1]])
    scales, zeros = np.float32([0.5, 2]), np.uint8([128, 10])
    plain, q, back = run(
        lambda x: [
            tv.quantize(x, 0.5),
            q := tv.quantize(x, scales, zeros, 0),
            tv.dequantize(q, scales, zeros, 0),
        ],
        x,
    )
    assert_same_bits(plain, np.int8([[0, 2, 0, 127], [-128, 6, 10, 12]]))
    assert_same_bits(q, np.uint8([[128, 130, 128, 255], [0, 12, 12, 13]]))
    assert_same_bits(back, np.float32([[0, 1, 0, 63.5], [-20, 4, 4, 6]]))


def images(x, w):
    y = tv.conv(x, w, padding=1, groups=2)
    return tv.max_pool(y, 3, stride=2, padding=1), tv.avg_pool(y, 2, ceil=True)


def sequences(x, tokens):
    y = tv.gelu(tv.layer_norm(tv.take(x, tokens, 0)))
    folded = tv.reduce(lambda acc, each: acc * 0.5 + each, y[::-2], 0, 0)
    return tv.log_softmax(tv.tril(y)), folded, tv.index_add(x, tokens, y), (y > 1).any(1)


@pytest.mark.parametrize(
    ("function", "arrays"),
    [
        (images, (floats(2, 4, 7, 9, dtype="f4"), floats(6, 2, 3, 3, dtype="f4"))),
        (sequences, (floats(7, 20, dtype="f4"), np.int32([6, 0, -1, 2, 2]))),
    ],
)
@pytest.mark.optimised
def test_kernels_give_the_references_bits(function, arrays):
    got = run(function, *arrays, symbolic=[5, 7, 9], target="cpu", numerics="exact")
    for pair in zip(got, run(function, *arrays), strict=True):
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
