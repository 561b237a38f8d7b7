"""Products in domains that no kernel holds, as sums of products that kernels do. Trusted.

A big integer is a polynomial in 256, and an element of GF(p^k) one in x. Either way, coefficient d
of the product is one long matrix product, over the pairs of coefficients i + j = d.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import each
from tokitai_verify.algebra.domains import Domain, i64
from tokitai_verify.algebra.exact import GF, QQ, ZZ, Extension
from tokitai_verify.algebra.facts import LIMBS
from tokitai_verify.eager import Engine, product_shape
from tokitai_verify.exact.elements import filled, over_denominators

_EXACT_TERMS = 2**16
"""This many products of signed bytes cannot leave an int32."""


def product(a: np.ndarray, b: np.ndarray, domain: Domain, engine: Engine) -> np.ndarray:
    """`a @ b` by NumPy's rules, of arrays that are in the domain."""
    if domain.storage:
        return np.asarray(engine.matmul(a, b, domain))
    if domain.modulus == 2**64:
        return np.asarray(engine.matmul(a.view(np.int64), b.view(np.int64), i64)).view(np.uint64)
    shape = product_shape(a.shape, b.shape)
    if not math.prod(shape) * a.shape[-1]:
        return filled(domain, *shape)
    if b.ndim <= 2:
        whole = _of_matrices(a.reshape(-1, a.shape[-1]), b.reshape(len(b), -1), domain, engine)
        return whole.reshape(shape)
    batch = shape[: max(a.ndim, b.ndim) - 2]
    a, b = (np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (np.atleast_2d(a), b))
    parts = [_of_matrices(a[at], b[at], domain, engine) for at in np.ndindex(batch)]
    return np.stack(parts).reshape(shape)


def _of_matrices(a: np.ndarray, b: np.ndarray, domain: Domain, engine: Engine) -> np.ndarray:
    engine.rely_on(LIMBS)
    if isinstance(domain, Extension):
        return _of_polynomials(a, b, domain, engine)
    if domain == QQ:
        (left, rows), (right, columns) = over_denominators(a), over_denominators(b.T)
        return each(Fraction, product(left, right.T, ZZ, engine), rows * columns.T)
    whole = _of_integers(a.astype(object), b.astype(object), engine)
    return (whole % domain.modulus).astype(domain.dtype) if domain.modulus else whole


def _pairs(left: np.ndarray, right: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each d, the operands of its product, from planes of coefficients, the lowest first."""
    rows, backwards = np.moveaxis(left, 0, 1).copy(), right[::-1].copy()
    for d in range(len(left) + len(right) - 1):
        first, stop = max(0, d + 1 - len(right)), min(d + 1, len(left))
        shift = len(right) - 1 - d
        yield (
            rows[:, first:stop].reshape(len(rows), -1),
            backwards[first + shift : stop + shift].reshape(-1, right.shape[-1]),
        )


def _halves(limbs: int) -> int:
    """The number that has 128 in each of its bytes."""
    return int.from_bytes(b"\x80" * limbs)


def _signed_bytes(a: np.ndarray) -> np.ndarray:
    """Planes of digits in -128..127, base 256."""
    limbs = (max(a.max(), -a.min()).bit_length() + 9) // 8
    half = _halves(limbs)
    if limbs < 8:
        raw = (a.astype(np.int64) + half).astype("<i8", order="C").view(np.uint8)
    else:
        raw = np.frombuffer(b"".join([(x + half).to_bytes(limbs, "little") for x in a.flat]), "u1")
    return np.moveaxis(raw.reshape(*a.shape, -1)[..., :limbs] ^ 128, -1, 0).view(np.int8)


def _of_integers(a: np.ndarray, b: np.ndarray, engine: Engine) -> np.ndarray:
    carry, planes = np.zeros((len(a), b.shape[1]), np.int64), list[np.ndarray]()
    for left, right in _pairs(_signed_bytes(a), _signed_bytes(b)):
        for k in range(0, len(right), _EXACT_TERMS):
            carry += engine.signed_bytes(left[:, k : k + _EXACT_TERMS], right[k : k + _EXACT_TERMS])
        planes.append(carry.astype(np.uint8))
        carry >>= 8
    top = carry.astype("<i8")[..., None].view(np.uint8)
    digits = np.concatenate([np.stack(planes, -1), top], -1)
    numbers = digits.view(f"V{digits.shape[-1]}").ravel().tolist()
    whole = [int.from_bytes(number, "little", signed=True) for number in numbers]
    return np.array(whole, object).reshape(carry.shape)


def coefficients(a: Any, field: Extension) -> np.ndarray:
    """Planes of digits in base p, the lowest first."""
    a, p, dtype = np.asarray(a, field.dtype), field.ring.p, GF(field.ring.p).dtype
    return np.stack(
        [np.asarray(a // p**n % p, field.dtype).astype(dtype) for n in range(field.degree)]
    )


def from_coefficients(planes: np.ndarray, field: Extension) -> np.ndarray:
    whole = sum(plane.astype(field.dtype) * field.ring.p**n for n, plane in enumerate(planes))
    return np.asarray(whole, field.dtype)


def remainders(field: Extension) -> np.ndarray:
    """Column d is x^d in the field, for each d that a product of two elements has."""
    powers = [field.element(field.ring.p**d) for d in range(2 * field.degree - 1)]
    return coefficients(powers, field)


def _of_polynomials(a: np.ndarray, b: np.ndarray, field: Extension, engine: Engine) -> np.ndarray:
    base = GF(field.ring.p)
    pairs = _pairs(coefficients(a, field), coefficients(b, field))
    planes = np.stack([product(left, right, base, engine).ravel() for left, right in pairs])
    reduced = product(remainders(field), planes, base, engine)
    return from_coefficients(reduced, field).reshape(len(a), -1)
