"""The arithmetics in which ops state their references. Operands and results are whole arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import Domain
from tokitai_verify.reference import operators

_BLOCK = 2**14
"""Elements of a product that are worked on at once, so that NumPy's temporaries stay in cache."""


class Wrapping:
    """Two's-complement integers."""

    def __init__(self, domain: Domain) -> None:
        self.domain = domain

    def given(self, array: np.ndarray) -> Any:
        return array

    def arranged(self, x: Any, move: Callable[[Any], Any]) -> Any:
        return move(x)

    def add(self, a: Any, b: Any) -> Any:
        return np.add(a, b)

    def negative(self, x: Any) -> Any:
        return np.negative(x)

    def multiply(self, a: Any, b: Any) -> Any:
        return np.multiply(a, b)

    def maximum(self, a: Any, b: Any) -> Any:
        return operators.maximum(a, b)

    def matmul(self, a: Any, b: Any) -> Any:
        return np.matmul(a, b)

    def sum(self, x: Any, axis: int) -> Any:
        return np.sum(x, axis, x.dtype)

    def max(self, x: Any, axis: int) -> Any:
        return np.max(x, axis, initial=np.iinfo(x.dtype).min)

    def argmax(self, x: Any, axis: int) -> Any:
        return np.argmax(x, axis).astype(np.int64)


class Ieee(Wrapping):
    """Floats in the reference order: ascending from +0, with products by fused multiply-add."""

    def matmul(self, a: Any, b: Any) -> Any:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        total = np.zeros((*batch, a.shape[-2], b.shape[-1]), a.dtype)
        rows = max(1, _BLOCK // max(1, total[..., :1, :].size))
        for start in range(0, a.shape[-2] if total.size else 0, rows):
            left, part = a[..., start : start + rows, :], total[..., start : start + rows, :]
            for k in range(a.shape[-1]):
                part[...] = operators.fma(left[..., k : k + 1], b[..., k : k + 1, :], part)
        return total

    def sum(self, x: Any, axis: int) -> Any:
        # Unlike `np.sum`, which adds pairwise, an accumulation has only one order.
        zero = np.zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.dtype)
        return np.take(np.add.accumulate(np.concatenate([zero, x], axis), axis), -1, axis)

    def max(self, x: Any, axis: int) -> Any:
        largest = np.max(x, axis, initial=-np.inf)
        zero = np.where(((x == 0) & ~np.signbit(x)).any(axis), 0.0, -0.0).astype(x.dtype)
        return np.where(largest == 0, zero, largest)


class Residues(Wrapping):
    """Integers modulo a prime below 2^31, reduced after every operation."""

    def _reduced(self, x: Any) -> Any:
        return np.mod(x, self.domain.modulus or 0).astype(self.domain.dtype)

    def add(self, a: Any, b: Any) -> Any:
        return self._reduced(a.astype(np.int64) + b)

    def negative(self, x: Any) -> Any:
        return self._reduced(-x.astype(np.int64))

    def multiply(self, a: Any, b: Any) -> Any:
        return self._reduced(a.astype(np.int64) * b)

    def matmul(self, a: Any, b: Any) -> Any:
        # A residue times a 16-bit digit is below 2^47, so 2^15 such products fit in an int64.
        a, b, step = a.astype(np.int64), b.astype(np.int64), 2**15
        total = self._reduced(a[..., :0] @ b[..., :0, :])
        for k in range(0, a.shape[-1], step):
            left, right = a[..., k : k + step], b[..., k : k + step, :]
            high = self.multiply(self._reduced(left @ (right >> 16)), 2**16)
            total = self.add(total, self.add(high, self._reduced(left @ (right & 0xFFFF))))
        return total

    def sum(self, x: Any, axis: int) -> Any:
        ones = np.ones((x.shape[axis], 1), np.int64)
        return self.matmul(np.moveaxis(x, axis, -1)[..., None, :], ones)[..., 0, 0]


def exact_arithmetic(domain: Domain) -> Wrapping:
    return (Residues if domain.modulus else Ieee if domain.rounding else Wrapping)(domain)
