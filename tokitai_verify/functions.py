"""Arrays in, array out: the public linear algebra, in any domain."""

import sys
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tokitai_verify.algebra.arrays import as_array, in_domain, is_integral, is_scipy
from tokitai_verify.algebra.domains import NATIVE, Domain, bf16, f32, i32, i64
from tokitai_verify.algebra.exact import PadicDomain, boolean
from tokitai_verify.algebra.facts import LAYERED
from tokitai_verify.algebra.types import is_bfloat
from tokitai_verify.algebra.viewed import Viewed
from tokitai_verify.eager import Engine, engine_for, implied, product_shape
from tokitai_verify.errors import InputError
from tokitai_verify.exact import linalg
from tokitai_verify.exact.products import product
from tokitai_verify.exact.rings import Ring, ring_of
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.padic import linalg as padic
from tokitai_verify.padic.array import Padic, balls_of, held
from tokitai_verify.padic.balls import Balls
from tokitai_verify.padic.certificate import ValuationCertificate, centres, known_digits
from tokitai_verify.producers import strata
from tokitai_verify.runtime.strata import layered_product
from tokitai_verify.source import isa


class Pluq(NamedTuple):
    """`a[rows][:, columns]` is `lower @ upper`, whose inner axis is as long as the rank."""

    rows: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    columns: np.ndarray


def _is_ours(x: Any) -> bool:
    """Whether it is a `Matrix`, which is not imported to find out."""
    home = sys.modules.get("tokitai_verify.sparse.matrix")
    return isinstance(x, getattr(home, "Matrix", ()))


def _is_matrix(x: Any) -> bool:
    return _is_ours(x) or is_scipy(x)


def _domain_of(domain: Any, *operands: Any) -> Domain | None:
    if domain is not None and not isinstance(domain, Domain):
        raise InputError(f"domain must be one such as tv.f32 or tv.GF(7), not {domain!r}")
    for x in operands:
        if (isinstance(x, Padic) or _is_ours(x)) and (domain := domain or x.domain) != x.domain:
            raise InputError(f"an operand is in {x.domain}, not in {domain}")
    return domain


def _as_residues(domain: PadicDomain, *operands: Any) -> Domain | None:
    """Plain integers in Zp have all its digits, and so has any polynomial in them."""
    plain = not domain.is_field and all(
        not isinstance(x, Padic) and is_integral(as_array(x, "an operand")) for x in operands
    )
    return domain.ring() if plain else None


def _native(a: np.ndarray, b: np.ndarray) -> tuple[Domain, np.dtype[Any]]:
    """The domain to work in and the result's dtype. Any width of integer wraps within a wider."""
    if is_bfloat(a.dtype) and is_bfloat(b.dtype):
        return bf16, bf16.dtype
    # NumPy has no rules of its own for bfloat16 beside another dtype.
    dtypes = [f32.dtype if is_bfloat(x.dtype) else x.dtype for x in (a, b)]
    numeric = all(each.kind in "biuf" for each in dtypes)
    dtype = np.promote_types(*dtypes) if numeric else np.dtype(object)
    if dtype.kind in "iub":
        return (boolean if dtype.kind == "b" else i32 if dtype.itemsize <= 4 else i64), dtype
    if (domain := implied(dtype)) is None:
        raise InputError(
            f"cannot multiply {a.dtype} by {b.dtype}; use floats or integers, or name a domain"
        )
    return domain, dtype


def _plain(x: Any) -> bool:
    """A row-major matrix, which skips the preparation that would outlast a small product."""
    return type(x) is np.ndarray and x.ndim == 2 and x.flags.c_contiguous and bool(implied(x.dtype))


def multiplied(a: Any, b: Any, domain: Domain | None, engine: Engine) -> Any:
    if isinstance(domain, Viewed):
        raise InputError(f"{domain} is multiplied inside a program; compile one that has a @ b")
    if engine.takes_on_device(a, b):
        if isinstance(domain, PadicDomain) and not domain.is_field:
            domain = domain.ring()
        return engine.on_device(a, b, domain)
    if isinstance(domain, PadicDomain):
        if (ring := _as_residues(domain, a, b)) is None:
            return held(
                padic.matmul(balls_of(a, domain), balls_of(b, domain), domain, engine), domain
            )
        domain = ring
    if domain is None:
        a, b = as_array(a, "a"), as_array(b, "b")
        domain, dtype = _native(a, b)
        if dtype.itemsize == 1 and dtype.kind in "iu":
            return engine.signed_bytes(
                *(x.astype(dtype, copy=False).view(np.int8) for x in (a, b))
            ).astype(dtype)[()]
        a, b = a.astype(domain.dtype, copy=False), b.astype(domain.dtype, copy=False)
        return engine.matmul(a, b, domain).astype(dtype, copy=False)[()]
    if domain == i32 and all(isinstance(x, np.ndarray) and x.dtype == np.int8 for x in (a, b)):
        return engine.signed_bytes(as_array(a, "a"), as_array(b, "b"))[()]
    # A plan's own guards convert an array, and can read a transposed one where it lies.
    a, b = (
        x if type(x) is np.ndarray and domain.storage else in_domain(x, domain, n)
        for n, x in (("a", a), ("b", b))
    )
    return product(a, b, domain, engine)[()]


def matmul(
    a: Any,
    b: Any,
    *,
    domain: Domain | None = None,
    threads: int | None = None,
    target: str = "cpu",
    numerics: str = "real",
) -> Any:
    """`a @ b` by NumPy's rules, in proved kernels. Inside a program, it adds the op."""
    engine = engine_for(target, numerics, threads)
    if domain is None and _plain(a) and _plain(b) and a.dtype is b.dtype and a.shape[1] == len(b):
        return engine.plan(implied(a.dtype)).run({"a": a, "b": b})["product"]
    domain = _domain_of(domain, a, b)
    if _is_matrix(a) or _is_matrix(b):
        from tokitai_verify.sparse import operands

        return operands.multiplied(a, b, domain, engine)
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        result = a @ b
        if domain not in (None, result.domain):
            raise InputError(f"the operands are in {result.domain}, not in {domain}")
        return result
    return multiplied(a, b, domain, engine)


def valuation_sparse_matmul(
    a: Any,
    b: Any,
    *,
    domain: Domain | None = None,
    threads: int | None = None,
    target: str = "cpu",
    numerics: str = "real",
) -> tuple[Any, ValuationCertificate]:
    """`a @ b` in Zp without the terms and digits that vanish, and a checked certificate of that."""
    engine, domain = engine_for(target, numerics, threads), _domain_of(domain, a, b)
    if not isinstance(domain, PadicDomain) or domain.is_field:
        raise InputError(f"the valuation-sparse product needs a tv.Zp, not {domain}")
    left, right = centres(a, domain, "a"), centres(b, domain, "b")
    product_shape(left.shape, right.shape)
    precisions = known_digits(a, b, domain, engine)
    engine.rely_on(LAYERED)
    result = np.empty((len(left), right.shape[1]), left.dtype)
    propose = partial(
        strata.propose,
        domain,
        strata.digits_for(domain),
        isa.chosen(),
        engine.options.policy.weights,
    )
    used = layered_product(left, right, result, domain, propose, partial(product, engine=engine))
    tables = {each.name: getattr(used, each.name) for each in fields(used)}
    certificate = ValuationCertificate(**tables, precisions=precisions)
    if precisions is None:
        return result, certificate
    return held(
        Balls.around(domain.prime, result.astype(object), 0, precisions), domain
    ), certificate


def _exact(what: str, domain: Any, *operands: Any) -> Domain:
    found = _domain_of(domain, *operands)
    if found is None or found in NATIVE or not found.subtracts:
        raise InputError(
            f"{what} needs an exact ring as its domain, such as tv.GF(7) or tv.QQ, not {found}"
        )
    return found


def _check_matrix(shape: tuple[int, ...], square: bool) -> None:
    if len(shape) != 2 or (square and shape[0] != shape[1]):
        raise InputError(f"a must be a {'square ' * square}matrix, and has shape {list(shape)}")


def _decidable(what: str, a: Any, domain: Any) -> Domain:
    if isinstance(domain := _exact(what, domain, a), PadicDomain):
        raise InputError(
            f"{what} is not defined in {domain}: no finite precision shows that a number is zero"
        )
    return domain


def _dense(x: Any, domain: Domain) -> Any:
    if not _is_matrix(x):
        return x
    from tokitai_verify.sparse.matrix import Matrix

    return Matrix(x, domain=domain).to_dense()


def _matrix(
    what: str, a: Any, domain: Any, engine: Engine, square: bool = False
) -> tuple[Ring, np.ndarray]:
    domain = _decidable(what, a, domain)
    array = in_domain(_dense(a, domain), domain, "a")
    _check_matrix(array.shape, square)
    return ring_of(domain, engine), array


def determinant(a: Any, domain: Any, engine: Engine) -> Any:
    if not isinstance(domain := _exact("det", domain, a), PadicDomain):
        return linalg.determinant(*_matrix("det", a, domain, engine, square=True))
    balls = balls_of(a := _dense(a, domain), domain)
    _check_matrix(balls.shape, square=True)
    found = held(padic.determinant(balls, domain, engine), domain)
    return int(found.residue(domain.digits)) if _as_residues(domain, a) else found


def _as_columns(a: tuple[int, ...], b: tuple[int, ...]) -> Callable[[np.ndarray], np.ndarray]:
    if len(b) not in (1, 2) or b[0] != a[0]:
        raise InputError(f"b must be a vector or a matrix of {a[0]} rows, and has shape {list(b)}")
    return lambda x: x if x.ndim == 2 else x[:, None]


def solution(a: Any, b: Any, domain: Any, engine: Engine) -> Any:
    """With no `b`, the inverse."""
    what = "inv" if b is None else "solve"
    domain = _exact(what, domain, a, b)
    a, b = _dense(a, domain), _dense(b, domain)
    if isinstance(domain, PadicDomain):
        left = balls_of(a, domain)
        _check_matrix(left.shape, square=True)
        right = balls_of(np.identity(left.shape[0], int) if b is None else b, domain)
        found = padic.solve(
            left, right.arranged(_as_columns(left.shape, right.shape)), domain, engine
        )
        return held(found, domain).reshape(right.shape)
    ring, a = _matrix(what, a, domain, engine, square=b is None)
    b = ring.identity(*a.shape) if b is None else in_domain(b, domain, "b")
    return linalg.solve(ring, a, _as_columns(a.shape, b.shape)(b)).reshape(a.shape[1], *b.shape[1:])


def rank_of(a: Any, domain: Any, engine: Engine) -> int:
    if not _is_matrix(a):
        return linalg.rank(*_matrix("rank", a, domain, engine))
    from tokitai_verify.sparse import operands

    return operands.rank(a, _decidable("rank", a, domain), engine)


def det(
    a: Any,
    *,
    domain: Domain | None = None,
    threads: int | None = None,
    target: str = "cpu",
    numerics: str = "real",
) -> Any:
    """The determinant, from a factorisation that is checked."""
    return determinant(a, domain, engine_for(target, numerics, threads))


def rank(
    a: Any,
    *,
    domain: Domain | None = None,
    threads: int | None = None,
    target: str = "cpu",
    numerics: str = "real",
) -> int:
    """The rank over a field or ZZ, from a factorisation that is checked."""
    return rank_of(a, domain, engine_for(target, numerics, threads))


def pluq(
    a: Any,
    *,
    domain: Domain | None = None,
    threads: int | None = None,
    target: str = "cpu",
    numerics: str = "real",
) -> Pluq:
    """A checked factorisation over a field that shows the rank."""
    found = linalg.pluq(*_matrix("pluq", a, domain, engine_for(target, numerics, threads)))
    return Pluq(found.rows, np.ascontiguousarray(found.lower), found.upper, found.columns)


def null_space(
    a: Any,
    *,
    domain: Domain | None = None,
    threads: int | None = None,
    target: str = "cpu",
    numerics: str = "real",
) -> Any:
    """Over a field, columns that are a basis of the solutions of `a @ x = 0`: sparse if `a` is."""
    engine = engine_for(target, numerics, threads)
    if not _is_matrix(a):
        return linalg.null_space(*_matrix("null_space", a, domain, engine))
    from tokitai_verify.sparse import operands

    return operands.null_space(a, _decidable("null_space", a, domain), engine)


def solve(
    a: Any,
    b: Any,
    *,
    domain: Domain | None = None,
    threads: int | None = None,
    target: str = "cpu",
    numerics: str = "real",
) -> Any:
    """The x with `a @ x = b`, checked. Raises `SingularError` unless there is just one."""
    if b is None:
        raise InputError("b must be a vector or a matrix, not None")
    return solution(a, b, domain, engine_for(target, numerics, threads))


def inv(
    a: Any,
    *,
    domain: Domain | None = None,
    threads: int | None = None,
    target: str = "cpu",
    numerics: str = "real",
) -> Any:
    """The inverse, checked. Raises `SingularError` if there is none."""
    return solution(a, None, domain, engine_for(target, numerics, threads))
