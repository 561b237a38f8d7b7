"""The layers of networks inside programs, against their textbook definitions."""

import functools
import math

import numpy as np
import pytest
from library_calls import assert_close, floats, run
from support import assert_same_bits, traced

import tokitai_verify as tv

DRAW = np.random.default_rng(0)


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
