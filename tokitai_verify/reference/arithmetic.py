"""The arithmetics in which ops state their references. Operands and results are whole arrays."""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from itertools import accumulate
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.exact import Extension, Semiring
from tokitai_verify.graph.custom import Call
from tokitai_verify.reference import operators

_BLOCK = 2**14
"""Elements of a product that are worked on at once, so that NumPy's temporaries stay in cache."""
_LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert}


class Wrapping:
    """Two's-complement integers, and `bool_`."""

    def __init__(self, domain: Domain) -> None:
        self.domain = domain

    def given(self, array: np.ndarray) -> Any:
        return array

    def arranged(self, x: Any, move: Callable[[Any], Any]) -> Any:
        return move(x)

    def joined(self, xs: Sequence[Any], move: Callable[..., Any]) -> Any:
        """`move` builds one array of the elements of several."""
        return move(*xs)

    def of(self, domain: Domain) -> Any:
        """The same arithmetic, for another domain."""
        return exact_arithmetic(domain)

    def plain(self, x: Any) -> Any:
        """The array itself, for its shape or to index with."""
        return x

    def placed_by(self, x: Any, indices: Any, spread: Callable[[Any], Any]) -> Any:
        """`x`, whose elements hang on `indices`. `spread` takes a mask of those to one of `x`."""
        return x

    def opaque(self, call: Call, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return self.given(call.run("reference", args, shape))

    def mirrored(self, x: Any) -> Any:
        """With the order of the values reversed."""
        return np.negative(x) if self.domain.rounding else np.invert(x)

    def cumsum(self, x: Any, axis: int) -> Any:
        # Starting from +0 turns the leading -0s into +0, and changes nothing else.
        return np.add.accumulate(x, axis, x.dtype) + np.zeros((), x.dtype)

    def ranked(self, x: Any, axis: int, descending: bool) -> Any:
        """The positions in order, with NaN as the largest value, and ties by position."""
        if not descending:
            return np.argsort(x, axis, "stable")
        return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, "stable"), axis)

    def add(self, a: Any, b: Any) -> Any:
        return np.add(a, b)

    def negative(self, x: Any) -> Any:
        return np.negative(x)

    def multiply(self, a: Any, b: Any) -> Any:
        return np.multiply(a, b)

    def maximum(self, a: Any, b: Any) -> Any:
        return operators.maximum(a, b)

    def minimum(self, a: Any, b: Any) -> Any:
        return operators.minimum(a, b)

    def where(self, test: Any, a: Any, b: Any) -> Any:
        return np.where(test, a, b)

    def converted(self, x: Any, domain: Domain, saturate: bool = False) -> Any:
        return operators.converted(x, domain.dtype, saturate)

    def applied(self, name: str, *args: Any) -> Any:
        """One of `graph.pointwise.FUNCTIONS`."""
        whole = name == "pow" and not self.domain.rounding
        function = operators.power if whole else _LOGIC.get(name) or operators.MEANINGS[name]
        shape = np.broadcast_shapes(*map(np.shape, args))
        return function(*map(np.atleast_1d, args)).reshape(shape)

    def matmul(self, a: Any, b: Any) -> Any:
        return np.matmul(a, b)

    def sum(self, x: Any, axis: int) -> Any:
        return np.sum(x, axis, x.dtype)

    def max(self, x: Any, axis: int) -> Any:
        return np.max(x, axis, initial=self.domain.extremes[0])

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
    """Integers modulo anything below 2^64, reduced after every operation."""

    def _wide(self, x: Any) -> Any:
        small = (self.domain.modulus or 0) <= 2**31
        return np.asarray(x).astype(np.int64 if small else object)

    def _reduced(self, x: Any) -> Any:
        return np.asarray(x % self.domain.modulus).astype(self.domain.dtype)

    def add(self, a: Any, b: Any) -> Any:
        return self._reduced(self._wide(a) + self._wide(b))

    def negative(self, x: Any) -> Any:
        return self._reduced(-self._wide(x))

    def multiply(self, a: Any, b: Any) -> Any:
        return self._reduced(self._wide(a) * self._wide(b))

    def matmul(self, a: Any, b: Any) -> Any:
        # Doubles hold a sum of 2^20 products of 16-bit digits exactly.
        def digits(x: Any) -> list[Any]:
            shifts = range(0, 8 * x.itemsize, 16)
            return [(x.astype(np.uint64) >> n & 0xFFFF).astype(np.float64) for n in shifts]

        total, step = self._reduced(self._wide(a[..., :0] @ b[..., :0, :])), 2**20
        for k in range(0, a.shape[-1], step):
            left, right = digits(a[..., k : k + step]), digits(b[..., k : k + step, :])
            for place in range(2 * len(left) - 1):
                pairs = (
                    (x, y)
                    for m, x in enumerate(left)
                    for n, y in enumerate(right)
                    if m + n == place
                )
                part = self._reduced(self._wide(sum((x @ y).astype(np.int64) for x, y in pairs)))
                weight = pow(2, 16 * place, self.domain.modulus)
                total = self._reduced(self._wide(part) * weight + self._wide(total))
        return total

    def sum(self, x: Any, axis: int) -> Any:
        ones = np.ones((x.shape[axis], 1), x.dtype)
        return self.matmul(np.moveaxis(x, axis, -1)[..., None, :], ones)[..., 0, 0]

    def cumsum(self, x: Any, axis: int) -> Any:
        return self._reduced(np.cumsum(x.astype(object), axis))


class _TermByTerm(Wrapping):
    """Sums that start from the domain's zero and take one term at a time."""

    zero: Any = 0

    def matmul(self, a: Any, b: Any) -> Any:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        total = np.full((*batch, a.shape[-2], b.shape[-1]), self.zero, a.dtype)
        for k in range(a.shape[-1]):
            total = self.add(total, self.multiply(a[..., k : k + 1], b[..., k : k + 1, :]))
        return total

    def sum(self, x: Any, axis: int) -> Any:
        terms = np.moveaxis(x, axis, 0)
        return reduce(self.add, terms, np.full(terms.shape[1:], self.zero, x.dtype))

    def cumsum(self, x: Any, axis: int) -> Any:
        terms = np.moveaxis(x, axis, 0)
        sums = accumulate(terms, self.add, initial=np.full(terms.shape[1:], self.zero, x.dtype))
        return np.moveaxis(np.array(list(sums))[1:], 0, axis)


class Bytes(_TermByTerm):
    """GF(2^8), from its multiplication table."""

    def add(self, a: Any, b: Any) -> Any:
        return a ^ b

    def negative(self, x: Any) -> Any:
        return x

    def multiply(self, a: Any, b: Any) -> Any:
        return _table(self.domain)[a, b]


@cache
def _table(field: Extension) -> np.ndarray:
    """Multiplication is linear over GF(2), so the products of single bits give all the others."""
    table = np.zeros((256, 256), np.uint8)
    for m, n in np.ndindex(8, 8):
        table[np.ix_(*(np.arange(256) >> bit & 1 == 1 for bit in (m, n)))] ^= field.element(
            1 << m + n
        )
    return table


class Paths(_TermByTerm):
    """The boolean and tropical semirings."""

    def __init__(self, domain: Semiring) -> None:
        super().__init__(domain)
        self.zero = domain.zero

    def add(self, a: Any, b: Any) -> Any:
        return (operators.minimum if self.zero > 0 else operators.maximum)(a, b)

    def multiply(self, a: Any, b: Any) -> Any:
        return a + b if self.zero else a * b


def exact_arithmetic(domain: Domain) -> Wrapping:
    if isinstance(domain, Semiring):
        return Paths(domain)
    if isinstance(domain, Extension):
        return Bytes(domain)
    return (Residues if domain.modulus else Ieee if domain.rounding else Wrapping)(domain)
