"""The product of a matrix in compressed rows of blocks, and the guards on its structure.

Row i holds the blocks `pointers[i] .. pointers[i + 1] - 1`, and `indices` gives the column of each.
Both are read through `position`, so a kernel stays in bounds whatever they hold.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import TensorType, i64
from tokitai_verify.algebra.expr import (
    ONE,
    ZERO,
    Const,
    Expr,
    apply,
    fold,
    maximum,
    position,
    select,
    within,
)
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.shapes import at_most, checked, normal, require_equal
from tokitai_verify.errors import InputError
from tokitai_verify.graph.indexing import Scatter, clamped
from tokitai_verify.graph.op import (
    Conditions,
    Index,
    Op,
    Operand,
    either,
    not_negative,
    one_domain,
    possible,
    undecided,
)

MAX_AXIS = 2**27
"""The most rows or columns of a matrix that is held by its entries."""


def check_pointers(pointers: np.ndarray, count: int) -> None:
    if not len(pointers) or (pointers[0], pointers[-1]) != (0, count):
        found = f"run from {pointers[0]} to {pointers[-1]}" if len(pointers) else "are empty"
        raise InputError(f"the pointers {found}, and must run from 0 to the {count} entries")
    if (falls := pointers[1:] < pointers[:-1]).any():
        n = int(falls.argmax())
        raise InputError(f"pointer {n + 1} is {pointers[n + 1]}, and follows {pointers[n]}")


def check_places(places: np.ndarray, length: int, what: str) -> None:
    for extreme in (places.min(), places.max()) if places.size else ():
        if not 0 <= int(extreme) < length:
            raise InputError(f"{what} {extreme} is out of range, for there are {length}")


@dataclass(frozen=True)
class _Structure(Op):
    """Its operand, which each call checks against a length."""

    length: Expr
    locality = "view"

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        checked((self.length,))
        if (args[0].domain, len(args[0].shape)) != (i64, 1):
            raise InputError(f"{type(self).__name__.lower()} are a vector of i64, not {args[0]}")
        return TensorType(i64, args[0].shape)

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        return args[0].at(index)

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return args[0]


@dataclass(frozen=True)
class Pointers(_Structure):
    """They run from 0 to the length, and never fall."""

    def demand(self, operands: Sequence[np.ndarray], sizes: Mapping[str, int]) -> None:
        check_pointers(operands[0], evaluate(self.length, sizes))


@dataclass(frozen=True)
class Columns(_Structure):
    """Each lies on an axis of the length. None counts from the end."""

    def demand(self, operands: Sequence[np.ndarray], sizes: Mapping[str, int]) -> None:
        check_places(operands[0], evaluate(self.length, sizes), "column")


def _ends(pointers: Operand, row: Expr, count: Expr) -> list[Expr]:
    return [position(pointers.at((at,)), count + 1) for at in (row, row + 1)]


@dataclass(frozen=True)
class SparseProduct(Op):
    """Blocks `[N, r, c]`, indices `[N]`, pointers `[R + 1]` and `x[C, c, K]` give `[R, r, K]`.

    A sum takes the row's blocks as they are stored, and the columns of each in turn.
    """

    arity, locality, sums = 4, "sparse", True

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        blocks, indices, pointers, x = args
        problem = f"cannot multiply blocks {blocks} at {indices} and {pointers} by {x}"
        if [len(a.shape) for a in args] != [3, 1, 1, 3] or {indices.domain, pointers.domain} != {
            i64
        }:
            raise InputError(problem)
        if not all(isinstance(n, Const) and n.value > 0 for n in blocks.shape[1:]):
            raise InputError(f"{problem}: a block needs a constant shape that is not empty")
        require_equal(blocks.shape[0], indices.shape[0], problem)
        require_equal(blocks.shape[2], x.shape[1], problem)
        shape = (normal(pointers.shape[0] - 1), blocks.shape[1], x.shape[2])
        return possible(self, args, one_domain(self, [blocks, x]), shape)

    def requires(self, args: Sequence[TensorType]) -> Conditions:
        _, indices, pointers, x = args
        reachable = either(at_most(1, x.shape[0]), at_most(indices.shape[0], 0))
        return undecided(
            (at_most(1, pointers.shape[0]), "there must be one more pointer than there are rows"),
            (reachable, f"{x} is empty, so no column is in range"),
        )

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        (blocks, indices, pointers, x), (row, down, right) = args, index
        count, _, width = blocks.type.shape
        first, last = _ends(pointers, row, count)

        def step(k: Expr, acc: Expr) -> Expr:
            entry, j = first + k // width, ZERO if width == ONE else k % width
            column = position(indices.at((entry,)), x.type.shape[0])
            return apply("fma", blocks.at((entry, down, j)), x.at((column, j, right)), acc)

        return fold("k", maximum(last - first, 0) * width, x.type.domain.constant("zero"), step)

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        """The rows of each length are one batch of dense products."""
        blocks, indices, pointers, x = args
        count, height, width = numbers.plain(blocks).shape
        ends = clamped(numbers.plain(pointers), count + 1)
        columns = clamped(numbers.plain(indices), len(numbers.plain(x)))
        lengths = np.maximum(np.diff(ends), 0)

        def batch(length: int) -> Any:
            entries = ends[:-1][lengths == length, None] + np.arange(length)
            rows, terms = len(entries), length * width
            return numbers.matmul(
                numbers.arranged(
                    blocks, lambda a: a[entries].swapaxes(1, 2).reshape(rows, height, terms)
                ),
                numbers.arranged(x, lambda b: b[columns[entries]].reshape(rows, terms, shape[2])),
            )

        back = np.argsort(np.argsort(lengths, kind="stable"))
        parts = [*map(batch, np.union1d(lengths, [0]))]
        whole = numbers.joined(parts, lambda *each: np.concatenate(each)[back])
        return numbers.placed_by(numbers.placed_by(whole, indices, np.any), pointers, np.any)


@dataclass(frozen=True)
class Spread(Op):
    """Rows `[R, a, b]` and pointers `[R + 1]` give `[count, a, b]`: for each entry, its row.

    To be a linear map whatever the pointers are, it sums all the rows that hold the entry.
    """

    count: Expr
    arity, locality = 2, "sparse"

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        rows, pointers = args
        problem = f"cannot spread {rows} by {pointers}"
        if (len(rows.shape), len(pointers.shape), pointers.domain) != (3, 1, i64):
            raise InputError(problem)
        require_equal(normal(rows.shape[0] + 1), pointers.shape[0], problem)
        return possible(self, args, one_domain(self, [rows]), (self.count, *rows.shape[1:]))

    def requires(self, args: Sequence[TensorType]) -> Conditions:
        return not_negative([self.count])

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        (rows, pointers), (entry, *rest) = args, index

        def step(row: Expr, acc: Expr) -> Expr:
            first, last = _ends(pointers, row, self.count)
            return select(within(entry, last, first), acc + rows.at((row, *rest)), acc)

        return fold("k", rows.type.shape[0], rows.type.domain.constant("zero"), step)

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        rows, pointers = args
        ends = clamped(numbers.plain(pointers), shape[0] + 1)
        owners = np.repeat(np.arange(len(ends) - 1), np.maximum(np.diff(ends), 0))
        entries = np.concatenate([np.arange(0), *map(np.arange, ends[:-1], ends[1:])])
        whole = numbers.of(i64)
        places = whole.given(np.broadcast_to(entries[:, None, None], (len(entries), *shape[1:])))
        zeros = numbers.given(np.zeros(shape, numbers.domain.dtype))
        updates = numbers.arranged(rows, lambda x: x[owners])
        found = Scatter(0, "add").reference(numbers, [zeros, places, updates], shape)
        return numbers.placed_by(found, pointers, np.any)
