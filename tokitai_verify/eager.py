"""Arrays in, array out, through plans that are proved once and kept."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import as_array, in_domain
from tokitai_verify.algebra.domains import NATIVE, Domain, i32, i64
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.tensor import Builder, Tensor
from tokitai_verify.frontend.tracer import Program
from tokitai_verify.plan import Options, Plan, compile

_Layout = tuple[tuple[bool, ...], bool]
"""For each batch axis, whether it is stretched; and whether the matrices lie transposed."""
_PLAIN: _Layout = ((), False)


@lru_cache(128, typed=True)
def _plan(
    domain: Domain, a: _Layout, b: _Layout, target: str, numerics: str, threads: int | None
) -> Plan:
    builder, operands = Builder(lambda: "tv.matmul"), []
    for label, (stretched, transposed), axes in (("a", a, ("M", "K")), ("b", b, ("K", "N"))):
        batch = (1 if single else f"B{n}" for n, single in enumerate(stretched))
        given = builder.input(label, domain[(*batch, *axes[:: -1 if transposed else 1])])
        operands.append(given.mT if transposed else given)
    program = Program(matmul, builder.finish({"product": operands[0] @ operands[1]}))
    return compile(program, target=target, numerics=numerics, threads=threads)


def _plain(x: Any) -> bool:
    """A row-major matrix, which skips the preparation that would outlast a small product."""
    return type(x) is np.ndarray and x.ndim == 2 and x.dtype in NATIVE and x.flags.c_contiguous


def _native(a: np.ndarray, b: np.ndarray) -> tuple[Domain, np.dtype[Any]]:
    """The domain to work in and the result's dtype. Any width of integer wraps within a wider."""
    numeric = a.dtype.kind in "biuf" and b.dtype.kind in "biuf"
    dtype = np.promote_types(a.dtype, b.dtype) if numeric else np.dtype(object)
    if dtype.kind in "iu":
        return (i32 if dtype.itemsize <= 4 else i64), dtype
    if dtype not in NATIVE:
        raise InputError(
            f"cannot multiply {a.dtype} by {b.dtype}; use float32, float64 or integers"
        )
    return NATIVE[dtype], dtype


def _laid_out(x: np.ndarray, batch: tuple[int, ...]) -> tuple[np.ndarray, _Layout]:
    x = x[(None,) * (len(batch) + 2 - x.ndim)]
    transposed = not x.flags.c_contiguous and x.mT.flags.c_contiguous
    stretched = tuple(own != full for own, full in zip(x.shape, batch, strict=False))
    return (x.mT if transposed else x), (stretched, transposed)


def matmul(
    a: Any,
    b: Any,
    *,
    domain: Domain | None = None,
    threads: int | None = None,
    target: str = "cpu",
    numerics: str = "real",
) -> Any:
    """`a @ b` by NumPy's rules, in a proved kernel. Inside a program, it adds the op."""
    if not (type(target) is type(numerics) is str and (threads is None or type(threads) is int)):
        Options(target, numerics, threads)  # names the fault, which the cache's lookup would not
    if domain is None and _plain(a) and _plain(b) and a.dtype is b.dtype and a.shape[1] == len(b):
        plan = _plan(NATIVE[a.dtype], _PLAIN, _PLAIN, target, numerics, threads)
        return plan.run({"a": a, "b": b})["product"]
    if domain is not None and not isinstance(domain, Domain):
        raise InputError(f"domain must be one such as tv.f32 or tv.GF(7), not {domain!r}")
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        result = a @ b
        if domain not in (None, result.domain):
            raise InputError(f"the operands are in {result.domain}, not in {domain}")
        return result
    if domain is None:
        a, b = as_array(a, "a"), as_array(b, "b")
        domain, dtype = _native(a, b)
        a, b = a.astype(domain.dtype, copy=False), b.astype(domain.dtype, copy=False)
    else:
        dtype = domain.dtype
        a, b = (
            x if type(x) is np.ndarray else in_domain(x, domain, n) for n, x in (("a", a), ("b", b))
        )
    if min(a.ndim, b.ndim) == 0 or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise InputError(f"cannot multiply shapes {list(a.shape)} and {list(b.shape)}")
    rows, columns = a.shape[-2:-1], b.shape[-1:] * (b.ndim > 1)
    if b.ndim <= 2:
        # One right operand serves all rows, so it is packed once for the whole batch.
        shape, batch = (*a.shape[:-1], *columns), tuple[int, ...]()
        a, b = a.reshape(math.prod(a.shape[:-1]), a.shape[-1]), b if b.ndim == 2 else b[:, None]
    else:
        try:
            batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        except ValueError:
            raise InputError(
                f"cannot broadcast shapes {list(a.shape)} and {list(b.shape)}"
            ) from None
        shape = (*batch, *rows, *columns)
    (a, first), (b, second) = _laid_out(a, batch), _laid_out(b, batch)
    product = _plan(domain, first, second, target, numerics, threads).run({"a": a, "b": b})[
        "product"
    ]
    product = product.astype(dtype, copy=False)
    return product if product.shape == shape else product.reshape(shape)[()]
