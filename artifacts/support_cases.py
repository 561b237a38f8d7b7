"""The rows and columns of the support matrix: a small program for each op, and the domains."""

import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import tokitai_verify as tv
from tokitai_verify.frontend import library
from tokitai_verify.reference import samples

Case = Callable[..., Any]

KINDS: dict[str, tv.Domain] = {
    "f32": tv.f32,
    "bf16": tv.bf16,
    "qint8": tv.qint8(0.125, 3),
    "i32": tv.i32,
    "bool_": tv.bool_,
    "c64": tv.c64,
    "GF(65521)": tv.GF(65521),
    "Zp(5,6)": tv.Zp(5, 6),
    "GF(256)": tv.GF(256),
    "min_plus": tv.min_plus,
}
"""One domain of each kind that a program can hold."""
_WIDTHS = "f64 f16 f8e4m3fn f8e4m3fnuz f8e5m2 f8e5m2fnuz c128 i8 i16 i64 u8 u16 u32 u64"
DOMAINS: dict[str, tv.Domain] = {
    **KINDS,
    **{name: getattr(tv, name) for name in (*_WIDTHS.split(), "boolean", "max_plus")},
    "quint8": tv.quint8(0.125, 100),
    "GF(251)": tv.GF(251),
    "GF(2^61-1)": tv.GF(2**61 - 1),
}

SIZES = {"N": 37, "M": 5, "P": 6}
_N, _M = (tv.Size(name, min=4, max=4096) for name in "NM")
OPERANDS: dict[str, tuple[tv.Domain | None, tuple[Any, ...]]] = {
    **dict.fromkeys("xyz", (None, (_N,))),
    **dict.fromkeys("ab", (None, (_M, _N))),
    "right": (None, (_N, _M)),
    "short": (None, (_M,)),
    "signal": (None, (1, 2, 9)),
    "taps": (None, (3, 2, 3)),
    "pair": (None, (2,)),
    "heads": (None, (2, 5, 8)),
    "points": (None, (6,)),
    "mask": (tv.bool_, (_N,)),
    "places": (tv.i32, (_N,)),
    "pointers": (tv.i32, ("P",)),
    "floats": (tv.f32, (_N,)),
}
"""A case's parameters name these. One with no domain has that of the column."""

_COVER = tv.Cover(6, [[0, 1, 2, 3], [2, 3, 4, 5]])


def _of_one(function: Case) -> Case:
    return lambda x: function(x)


def _of_two(function: Case) -> Case:
    return lambda x, y: function(x, y)


def _along_rows(name: str) -> Case:
    return lambda a: getattr(a, name)(1)


def _glued(points: tv.Tensor) -> tv.Tensor:
    west, east = _COVER.restrict(points)
    return _COVER.glue([tv.flip(tv.flip(west)), east])


OPERATORS = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "truediv",
    "//": "floordiv",
    "%": "mod",
    "**": "pow",
    "<": "lt",
    "<=": "le",
    ">": "gt",
    ">=": "ge",
    "==": "eq",
    "!=": "ne",
    "&": "and",
    "|": "or",
    "^": "xor",
    "<<": "lshift",
    ">>": "rshift",
    "@": "matmul",
    "-x": "neg",
    "+x": "pos",
    "~": "invert",
    "abs": "abs",
    "x[...]": "getitem",
}
_OF_ONE = (
    *("isnan", "relu", "sqrt", "square", "reciprocal", "sign", "floor", "ceil", "round", "trunc"),
    *("exp", "exp2", "expm1", "log", "log2", "log1p", "erf", "tanh", "sin", "cos"),
    *("sigmoid", "leaky_relu", "gelu", "flip"),
)
_REDUCTIONS = ("sum", "prod", "cumsum", "mean", "max", "min", "any", "all", "argmax", "argmin")

CASES: dict[str, Case] = {
    **{sign: _of_two(getattr(operator, f"__{name}__")) for sign, name in OPERATORS.items()},
    "@": lambda a, right: a @ right,
    "x**3": lambda x: x**3,
    "-x": lambda x: -x,
    "+x": lambda x: +x,
    "~": lambda x: ~x,
    "abs": lambda x: abs(x),
    "x[...]": lambda a: a[1:, ::-2],
    **{name: _of_one(getattr(tv, name)) for name in _OF_ONE},
    **{name: _of_two(getattr(tv, name)) for name in ("maximum", "minimum", "fmod", "complex")},
    "clip": lambda x, y, z: tv.clip(x, y, z),
    "where": lambda mask, x, y: tv.where(mask, x, y),
    "fma": lambda x, y, z: tv.fma(x, y, z),
    "astype": lambda x: x.astype({tv.f32: tv.f64, tv.c64: tv.c128}.get(x.domain, tv.f32)),
    "map": lambda x, y: tv.map(lambda one, other: one * other + one, x, y),
    "real": lambda x: x.real,
    "imag": lambda x: x.imag,
    "conj": lambda x: x.conj(),
    "residue": lambda x: x.residue(2),
    "transpose": lambda a: a.transpose(1, 0),
    "T": lambda a: a.T,
    "mT": lambda a: a.mT,
    "reshape": lambda points: points.reshape(3, 2),
    "broadcast_to": lambda x: x.broadcast_to((3, x.shape[0])),
    "flatten": lambda taps: taps.flatten(),
    "squeeze": lambda signal: signal.squeeze(0),
    "unsqueeze": lambda x: x.unsqueeze(0),
    "concat": lambda x, short: tv.concat([x, short]),
    "split": lambda points: tv.split(points, 2),
    "tile": lambda points: tv.tile(points, 2),
    "tril": lambda a: tv.tril(a),
    "triu": lambda a: tv.triu(a),
    "pad": lambda x: tv.pad(x, (2, 1)),
    "arange": lambda x: tv.arange(x.shape[0], domain=x.domain),
    "stage": lambda x: tv.stage((x.shape[0] - 1, 2), lambda i, k: x[i + k]),
    "take": lambda x, places: tv.take(x, places),
    "take_along_axis": lambda x, places: tv.take_along_axis(x, places),
    "scatter": lambda x, places, y: tv.scatter(x, places, y),
    "index_add": lambda x, places, y: tv.index_add(x, places, y),
    "topk": lambda x: tv.topk(x, 3),
    "nonzero": lambda x: tv.nonzero(x),
    **{name: _along_rows(name) for name in _REDUCTIONS},
    "reduce": lambda a: tv.reduce(lambda total, each: total + each * each, a, 0, 1),
    "einsum": lambda a, b: tv.einsum("ij,ij->i", a, b),
    "softmax": lambda a: tv.softmax(a),
    "log_softmax": lambda a: tv.log_softmax(a),
    "layer_norm": lambda a: tv.layer_norm(a),
    "rms_norm": lambda a: tv.rms_norm(a),
    "batch_norm": lambda signal, pair: tv.batch_norm(signal, pair, pair * pair),
    "conv": lambda signal, taps: tv.conv(signal, taps, padding=1),
    "max_pool": lambda signal: tv.max_pool(signal, 2),
    "avg_pool": lambda signal: tv.avg_pool(signal, 2),
    "attention": lambda heads: tv.attention(heads, heads, heads),
    "quantize": lambda x: tv.quantize(x, 0.125),
    "dequantize": lambda x: tv.dequantize(x, 0.125),
    "sparse_matmul": lambda x, places, pointers, y: tv.sparse_matmul(x, places, pointers, y),
    "stop_gradient": lambda x: tv.stop_gradient(x),
    "restrict": lambda points: _COVER.restrict(points),
    "glue": _glued,
    "apply": lambda points: _COVER.apply(lambda x: tv.pad(x, (1, 0))[:-1], points, halo=1),
    "coboundary": lambda points: tv.Sheaf.constant(
        [(0, 1, 2), (2, 3), (3, 4, 5)], points.domain
    ).coboundary(points),
}


def public_ops() -> set[str]:
    """From the package itself, so that a new function or method is missed by no one."""
    members = {name for name in dir(tv.Tensor) if not name.startswith("_")}
    methods = (name for name, value in vars(tv.Tensor).items() if inspect.isfunction(value))
    special = {name.strip("_") for name in methods if name in vars(operator)}
    signs = {name: sign for sign, name in OPERATORS.items()}
    # These describe a tensor or refuse, and compute nothing.
    inert = {"shape", "ndim", "domain", "index", "setitem"}
    elsewhere = {"complex", "stage", "sparse_matmul", "stop_gradient"}
    named = members | {signs.get(name, name) for name in special}
    return named - inert | {*library.__all__} | elsewhere


def types_of(case: Case, domain: tv.Domain) -> dict[str, Any]:
    operands = {name: OPERANDS[name] for name in inspect.signature(case).parameters}
    return {name: (own or domain)[shape] for name, (own, shape) in operands.items()}


def seeded_inputs(domain: tv.Domain) -> dict[str, np.ndarray]:
    random, inputs = np.random.default_rng(0), {}
    for name, (own, axes) in OPERANDS.items():
        held = (own or domain)[()].domain  # a program holds p-adic numbers as residues
        shape = tuple(SIZES.get(getattr(axis, "name", axis), axis) for axis in axes)
        inputs[name] = samples.ordinary(random, held.dtype, shape, held.size)
    length = SIZES["N"]
    inputs["places"] %= length
    inputs["pointers"] = np.int32([0, 3, 3, 20, 30, length])
    return inputs
