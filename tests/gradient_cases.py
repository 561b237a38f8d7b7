"""Every differentiable op and function, each beside its spelling in PyTorch.

A case is a function of ours, one of `torch` and its arguments, and the arguments. The tests and
`artifacts/gradients.py` share them.
"""

import inspect
import math
import zlib
from contextlib import suppress

import numpy as np

import tokitai_verify as tv
from tokitai_verify.algebra.domains import native
from tokitai_verify.graph.pointwise import Apply
from tokitai_verify.reference import samples


def normal(*shape, dtype="f4"):
    return lambda random: samples.ordinary(random, np.dtype(dtype), shape)


def between(low, high, *shape):
    return lambda random: random.uniform(low, high, shape).astype("f4")


def given(values, dtype="f4"):
    return lambda random: np.array(values, dtype)


def operator(name):
    """These have a spelling in ONNX alone."""
    return lambda x: x._apply(Apply(name), x)


def same(f, *args):
    return f, lambda t, *xs: f(*xs), args


def named(name, *args, **options):
    ours, theirs = getattr(tv, name, None) or operator(name), name
    return lambda *xs: ours(*xs, **options), lambda t, *xs: getattr(t, theirs)(*xs, **options), args


def functional(name, *args, **options):
    ours = getattr(tv, name)
    return (
        lambda *xs: ours(*xs, **options),
        lambda t, *xs: getattr(t.nn.functional, name)(*xs, **options),
        args,
    )


def F(t):
    return t.nn.functional


def scattering(combine, reduce, data=None, updates=None):
    return (
        lambda x, i, u: tv.scatter(x, i, u, 0, combine),
        lambda t, x, i, u: x.scatter_reduce(0, i, u, reduce),
        (data or normal(4, 3), PLACES, updates or normal(5, 3)),
    )


def padding(mode, theirs):
    return (
        lambda x: tv.pad(x, [0, (2, 1), (1, 3)], mode),
        lambda t, x: F(t).pad(x, (1, 3, 2, 1), theirs),
        (normal(2, 3, 9),),
    )


def gluing(cover, opens):
    """Each section is also added, since the gluing of restrictions alone is the identity."""

    def ours(x):
        first, second = cover.restrict(x, axis=1)
        return cover.glue([tv.sin(first), tv.sin(second)], axis=1) + (first.sum() - second.sum())

    return (
        ours,
        lambda t, x: x.sin() + (x[:, opens[0]].sum() - x[:, opens[1]].sum()),
        (normal(2, 7, 3),),
    )


def convolving(x, w, **options):
    return (
        lambda x, w, b: tv.conv(x, w, b, **options),
        lambda t, x, w, b: getattr(t, f"conv{x.ndim - 2}d")(x, w, b, **options),
        (normal(*x), normal(*w), normal(w[0])),
    )


X, ROW, COLUMN = normal(3, 5), normal(5), normal(3, 1)
POSITIVE, INSIDE = between(0.5, 2, 3, 5), between(-0.8, 0.8, 3, 5)
TIED = given([[1, 1, 0, -1, 1], [0, 0, 0, 0, 0], [2, -1, -1, 0.5, 0]])
PLACES = given([[0, 1, 3], [2, 1, 3], [0, 0, 3], [1, 2, 0], [0, 1, 2]], "i8")
Z = normal(3, 2, dtype="c8")
BOXES, LISTS = tv.Cover(7, [range(4), range(2, 7)]), tv.Cover(7, [[4, 0, 1, 6], [1, 2, 3, 5, 6]])
ANYWHERE = (
    "exp",
    "exp2",
    "expm1",
    "erf",
    "tanh",
    "sin",
    "cos",
    "atan",
    "sigmoid",
    "relu",
    "square",
)

CASES = {
    **{name: named(name, X) for name in (*ANYWHERE, "sign", "floor", "ceil", "round", "trunc")},
    **{name: named(name, POSITIVE) for name in ("sqrt", "log", "log2", "log1p", "reciprocal")},
    **{name: named(name, INSIDE) for name in ("tan", "asin", "acos")},
    **{name: named(name, X, ROW) for name in ("maximum", "minimum")},
    **{name: named(name, X) for name in ("tril", "triu")},
    "add": same(lambda a, b: a + b, X, ROW),
    "sub": same(lambda a, b: a - b, COLUMN, ROW),
    "mul": same(lambda a, b: a * b, X, normal()),
    "divide": same(lambda a, b: a / b, X, between(0.5, 2, 3, 1)),
    "neg": same(lambda x: -x, X),
    "abs": same(abs, X),
    "pow": same(lambda a, b: a**b, POSITIVE, ROW),
    "pow, whole": same(lambda x: x**3 + x**7, X),
    "remainder": same(lambda a, b: a % b, X, POSITIVE),
    "fmod": named("fmod", X, POSITIVE),
    "floor_divide": (lambda a, b: a // b, lambda t, a, b: (a / b).floor(), (X, POSITIVE)),
    "fma": (tv.fma, lambda t, a, b, c: a * b + c, (X, ROW, COLUMN)),
    "clip": (lambda x: tv.clip(x, -0.5, 0.5), lambda t, x: x.clip(-0.5, 0.5), (X,)),
    "where": (lambda a, b: tv.where(a > 0, a, b), lambda t, a, b: t.where(a > 0, a, b), (X, ROW)),
    "map": (
        lambda a, b: tv.map(lambda u, v: u * tv.sin(v), a, b),
        lambda t, a, b: a * b.sin(),
        (X, ROW),
    ),
    "stop_gradient": (lambda x: x * tv.stop_gradient(x), lambda t, x: x * x.detach(), (X,)),
    "astype f64": (lambda x: tv.exp(x.astype(tv.f64)), lambda t, x: x.double().exp(), (X,)),
    "astype f16": (lambda x: x.astype(tv.f16).astype(tv.f32), lambda t, x: x.half().float(), (X,)),
    "astype bf16": (
        lambda x: x.astype(tv.bf16).astype(tv.f32),
        lambda t, x: x.bfloat16().float(),
        (X,),
    ),
    "astype f8": (
        lambda x: x.astype(tv.f8e4m3fn, saturate=True).astype(tv.f32),
        lambda t, x: x.clip(-448, 448).to(t.float8_e4m3fn).float(),
        (between(-900, 900, 3, 5),),
    ),
    "halves": same(lambda a, b: a * b + b, normal(3, 5, dtype="f2"), normal(5, dtype="f2")),
    "dequantize": (
        lambda q, s: tv.dequantize(q, s, 3),
        lambda t, q, s: (q - 3) * s,
        (given([1, -7, 90], "i1"), between(0.5, 2)),
    ),
    "matmul": named("matmul", X, normal(5, 4)),
    "matmul, vectors": same(lambda a, m, b: a @ m @ b, normal(3), X, ROW),
    "matmul, stack": same(lambda a, b: a @ b, normal(2, 3, 5), normal(5, 4)),
    "matmul, broadcast": same(lambda a, b: a.mT @ b, normal(2, 1, 5, 3), normal(3, 5, 4)),
    "einsum": (
        lambda a, b: tv.einsum("iij,kj->ki", a, b),
        lambda t, a, b: t.einsum("iij,kj->ki", a, b),
        (normal(3, 3, 5), normal(2, 5)),
    ),
    "sum": same(lambda x: x.sum((0, 2)), normal(2, 3, 4)),
    "mean": same(lambda x: x.mean(1), X),
    "prod": same(lambda x: x.prod(1), X),
    "max": (lambda x: x.max(1), lambda t, x: x.amax(1), (X,)),
    "min": (lambda x: x.min(0, keepdims=True), lambda t, x: x.amin(0, True), (X,)),
    "cumsum": same(lambda x: x.cumsum(1), X),
    "reduce": (
        lambda x: tv.reduce(lambda a, b: a * 0.5 + b * b, x, 0, 1),
        lambda t, x: (x * x * 0.5 ** t.arange(4, -1, -1)).sum(1),
        (X,),
    ),
    "transpose": (
        lambda x: x.transpose(2, 0, 1),
        lambda t, x: x.permute(2, 0, 1),
        (normal(2, 3, 4),),
    ),
    "reshape": same(lambda x: x.reshape(-1, 3).flatten().unsqueeze(0).squeeze(0), normal(2, 6)),
    "broadcast_to": same(lambda x: x.broadcast_to((2, x.shape[0], 4)), COLUMN),
    "slice": same(lambda x: x[1:, 1::2], X),
    "slice, backwards": (lambda x: x[::-1, 3::-2], lambda t, x: x.flip(0)[:, [3, 1]], (X,)),
    "flip": (lambda x: tv.flip(x, 1), lambda t, x: x.flip(1), (X,)),
    "concat": (lambda *xs: tv.concat(xs, 1), lambda t, *xs: t.cat(xs, 1), (X, COLUMN)),
    "split": (lambda x: tv.split(x, [2, 3], 1)[1], lambda t, x: x.split([2, 3], 1)[1], (X,)),
    "tile": (lambda x: tv.tile(x, (2, 3)), lambda t, x: x.tile((2, 3)), (X,)),
    "pad": (
        lambda x, v: tv.pad(x, [0, (1, 2)], value=v),
        lambda t, x, v: F(t).pad(x - v, (1, 2)) + v,
        (X, normal()),
    ),
    "pad, edge": padding("edge", "replicate"),
    "pad, reflect": padding("reflect", "reflect"),
    "pad, wrap": padding("wrap", "circular"),
    "stage": (
        lambda x: tv.stage((x.shape[0], 3, 3), lambda i, j, k: x[i, j + k]),
        lambda t, x: x.unfold(1, 3, 1),
        (X,),
    ),
    "take": (lambda x, i: tv.take(x, i - 2, 0), lambda t, x, i: x[i - 2], (normal(4, 2), PLACES)),
    "take_along_axis": (
        lambda x, i: tv.take_along_axis(x, i, 0),
        lambda t, x, i: x.gather(0, i),
        (normal(4, 3), PLACES),
    ),
    "topk": (lambda x: tv.topk(x, 2)[0], lambda t, x: x.topk(2)[0], (X,)),
    "nonzero": (
        lambda x: tv.take(x, tv.nonzero(x > 0)[0]).sum(),
        lambda t, x: x[x > 0].sum(),
        (ROW,),
    ),
    "index_add": (
        lambda x, i, u: tv.index_add(x, i, u),
        lambda t, x, i, u: x.index_add(0, i, u),
        (X, given([2, 0, 2, 2], "i8"), normal(4, 5)),
    ),
    "scatter": (
        lambda x, i, u: tv.scatter(x, i, u),
        lambda t, x, i, u: x.scatter(0, i, u),
        (normal(4, 3), given([[0, 1, 3], [2, 0, 1]], "i8"), normal(2, 3)),
    ),
    "scatter, add": scattering("add", "sum"),
    "scatter, mul": scattering("mul", "prod"),
    "scatter, max": scattering("max", "amax"),
    "scatter, min": scattering("min", "amin"),
    "restrict, glue boxes": gluing(BOXES, [slice(0, 4), slice(2, 7)]),
    "restrict, glue lists": gluing(LISTS, [[4, 0, 1, 6], [1, 2, 3, 5, 6]]),
    "cover-wise": (
        lambda x: BOXES.apply(lambda u: tv.tanh(u) * tv.pad(u, [(1, 0), 0])[:-1], x, halo=1),
        lambda t, x: x.tanh() * F(t).pad(x, (0, 0, 1, 0))[:-1],
        (normal(7, 2),),
    ),
    "sparse_matmul": (
        lambda values, x: tv.sparse_matmul(values, [2, 0, 1, 2, 2], [0, 2, 2, 5], x),
        lambda t, values, x: (
            t.zeros(9).index_add(0, t.tensor([2, 0, 7, 8, 8]), values).view(3, 3) @ x
        ),
        (ROW, normal(3, 2)),
    ),
    "coboundary": (
        lambda x: tv.Sheaf.constant([[0, 1], [0, 2], [1, 2]], tv.f32).coboundary(x),
        lambda t, x: x[[1, 2, 2]] - x[[0, 0, 1]],
        (normal(3, 2),),
    ),
    "leaky_relu": functional("leaky_relu", X),
    "gelu": functional("gelu", X),
    "gelu, tanh": (lambda x: tv.gelu(x, True), lambda t, x: F(t).gelu(x, approximate="tanh"), (X,)),
    "softmax": (tv.softmax, lambda t, x: x.softmax(-1), (X,)),
    "softmax, two axes": (
        lambda x: tv.softmax(x, (0, 1)),
        lambda t, x: x.flatten().softmax(0).reshape(x.shape),
        (X,),
    ),
    "log_softmax": (lambda x: tv.log_softmax(x, 0), lambda t, x: x.log_softmax(0), (X,)),
    "layer_norm": (tv.layer_norm, lambda t, x, w, b: F(t).layer_norm(x, (5,), w, b), (X, ROW, ROW)),
    "rms_norm": (tv.rms_norm, lambda t, x, w: F(t).rms_norm(x, (5,), w, 1e-5), (X, ROW)),
    "batch_norm": (
        tv.batch_norm,
        lambda t, x, m, v, w, b: (x - m) / (v + 1e-5).sqrt() * w + b,
        (X, ROW, between(0.5, 2, 5), ROW, ROW),
    ),
    "attention": (
        lambda *xs: tv.attention(*xs, causal=True),
        lambda t, *xs: F(t).scaled_dot_product_attention(*xs, is_causal=True),
        (normal(2, 3, 4),) * 3,
    ),
    "conv": convolving((2, 2, 5, 6), (3, 2, 3, 2), stride=(2, 1), padding=1),
    "conv, dilated groups": convolving((2, 4, 9), (6, 2, 3), dilation=2, groups=2),
    "conv, depthwise": convolving((1, 3, 7), (3, 1, 3), stride=3, groups=3),
    "max_pool": (
        lambda x: tv.max_pool(x, 3, stride=2, padding=1),
        lambda t, x: F(t).max_pool2d(x, 3, 2, 1),
        (normal(1, 2, 5, 4),),
    ),
    "avg_pool": (
        lambda x: tv.avg_pool(x, 2, padding=1),
        lambda t, x: F(t).avg_pool2d(x, 2, padding=1, count_include_pad=False),
        (normal(1, 2, 5, 4),),
    ),
    "complex": (tv.complex, lambda t, a, b: t.complex(a, b), (X, X)),
    "complex arithmetic": same(lambda z, w: (z * w.conj()) @ (z / w).T, Z, Z),
    "complex abs, exp": (
        lambda z: abs(tv.exp(z) + z.imag.astype(tv.c64)),
        lambda t, z: abs(z.exp() + z.imag),
        (Z,),
    ),
}

EDGES = {
    **{
        f"{name} at 0": (*CASES[name][:2], (TIED,))
        for name in ("relu", "abs", "leaky_relu", "prod")
    },
    **{f"{name} at ties": (*CASES[name][:2], (TIED,)) for name in ("max", "min")},
    "maximum at ties": named("maximum", TIED, given([0, 1, 0, -1, 1])),
    "minimum at ties": named("minimum", TIED, given([0, 1, 0, -1, 1])),
    "clip at a bound": (lambda x: tv.clip(x, -1, 1), lambda t, x: x.clip(-1, 1), (TIED,)),
    "max_pool at ties": (*CASES["max_pool"][:2], (given(np.arange(40).reshape(1, 2, 5, 4) % 3),)),
    "scatter, max at ties": scattering("max", "amax", given(np.eye(4, 3)), given(np.eye(5, 3))),
    "scatter, mul at 0": scattering("mul", "prod", normal(4, 3), given(1 - np.eye(5, 3))),
    "pow at 0": same(lambda a, b: a**b, given([0, 0, 2]), given([1, 2, 0])),
    "sigmoid far out": named("sigmoid", given([-200, -20, 20, 200])),
    "softmax of a mask": (*CASES["softmax"][:2], (given([[1, -math.inf, 2], [1e4, 0, -1e4]]),)),
}
"""Where finite differences say nothing."""
SHARED = {"nonzero": "x0", "sparse_matmul": "x0"}
"""The arguments that can have no batch: a size depends on one, and the other is a sparse matrix."""


def arguments(name):
    random = np.random.default_rng(zlib.crc32(name.encode()))
    draws = (CASES | EDGES)[name][2]
    return {f"x{n}": np.asarray(draw(random)) for n, draw in enumerate(draws)}


def direction(label, like):
    """The tangent of an argument, or the cotangent of the result."""
    random = np.random.default_rng(zlib.crc32(label.encode()))
    return samples.ordinary(random, like.dtype, like.shape)


def varying(xs):
    return [label for label, x in xs.items() if x.dtype.kind in "fc"]


def program_of(name, symbolic=False):
    """With `symbolic`, each length that the function can do without becomes a size."""
    xs = arguments(name)

    def function(**given):
        return (CASES | EDGES)[name][0](*given.values())

    def with_sizes(lengths):
        shapes = {k: tuple(f"N{n}" if n in lengths else n for n in x.shape) for k, x in xs.items()}
        types = {k: (native(x.dtype) or tv.c64)[shapes[k]] for k, x in xs.items()}
        return tv.program(function, **types)

    keyword = inspect.Parameter.KEYWORD_ONLY
    function.__signature__ = inspect.Signature([inspect.Parameter(k, keyword) for k in xs])
    lengths = set()
    for length in sorted({n for x in xs.values() for n in x.shape} - {1}) if symbolic else ():
        with suppress(tv.InputError):
            tv.vjp(with_sizes(lengths | {length}))
            lengths.add(length)
    return with_sizes(lengths)


def derivatives(name, target="reference", symbolic=False):
    """The result, its vjp and its jvp; and but for edges, the jvp of the vjp on the reference."""
    program, xs = program_of(name, symbolic), arguments(name)
    tangents = {f"tangent_{label}": direction(label, xs[label]) for label in varying(xs)}
    found = tv.compile(tv.jvp(program), target=target).run(xs | tangents)
    xs["grad_output"] = direction("output", found["output"])
    found |= tv.compile(backwards := tv.vjp(program), target=target).run(xs)
    if name in CASES:
        twice = tv.jvp(backwards, wrt=varying(xs)[:-1])
        found = tv.compile(twice, target="reference").run(xs | tangents) | found
    return found


def flattened(arrays):
    """In the order of their names, as one vector of reals."""
    parts = (np.ravel(arrays[label]) for label in sorted(arrays))
    return np.concatenate([x.view("f4") if x.dtype.kind == "c" else x.astype("f4") for x in parts])


def distance(ours, theirs):
    """The largest difference, where each is taken relative to 1 or to the value if that is more."""
    return float(np.max(np.abs(ours - theirs) / np.maximum(np.abs(theirs), 1)))


def tolerance(name):
    return 4e-3 if name == "halves" else 2e-5
