"""One level of Strassen's product in Winograd's form: seven products of half the size.

Two kernels form the sums of the operands' quadrants, one batch of products follows, and the last
kernel adds those up. Columns are cut at a multiple of 64, so that no vector lies across the cut.
"""

from collections.abc import Callable, Sequence
from functools import partial

from tokitai_verify.algebra.congruences import (
    WINOGRAD_LEFT,
    WINOGRAD_RESULT,
    WINOGRAD_RIGHT,
    quadrant,
    signed_sum,
)
from tokitai_verify.algebra.domains import TensorType
from tokitai_verify.algebra.expr import (
    ONE,
    ZERO,
    App,
    Const,
    Expr,
    Function,
    Read,
    Var,
    cast,
    equal,
    fold,
    select,
    transform,
)
from tokitai_verify.algebra.types import INTEGER
from tokitai_verify.algebra.words import padded
from tokitai_verify.checker.proposal import Variant
from tokitai_verify.checker.stages import as_integers
from tokitai_verify.graph.graph import axes
from tokitai_verify.producers.lowering import Lowering, reduced
from tokitai_verify.producers.parts import Index, Parts, Size
from tokitai_verify.source.isa import Isa

_SEVEN = Const(7)


def _half(length: Expr) -> Expr:
    return (length + 127) // 128 * 64


def _fold_in(position: Expr, length: Expr) -> tuple[Expr, Expr]:
    """Which half a position lies in, and where in it."""
    first = position < _half(length)
    return select(first, ZERO, ONE), select(first, position, position - _half(length))


class _Strassen(Parts):
    def combined(self, signs: tuple[int, ...], parts: Sequence[Expr]) -> Expr:
        modulus = Const(self.modulus, "n64")

        def on_machine(node: Expr) -> Expr:
            remainder = isinstance(node, App) and (node.op, node.type) == ("mod", "n64")
            return reduced(node.parts[0], modulus, wide=False) if remainder else node

        return transform(
            signed_sum(signs, [cast(part, "n64") for part in parts], modulus), on_machine
        )

    def sums(self, side: int) -> Callable[[Index, Expr, Expr], Expr]:
        """A temporary with one operand of each of the seven products."""
        *batch, own = self.axes_of(side)
        turn = -1 if side else 1

        def formula(index: Index, size: Size) -> Expr:
            (at, k), given = index[-2:][::turn], dict(zip(batch, index, strict=False))
            length, terms = size(self.shape[own]), size(self.terms)
            pairs = [(i, t) for i in (at, at + _half(length)) for t in (k, k + _half(terms))]
            parts = [
                padded(t, terms, padded(i, length, self.factor(side, given | {own: i}, t)))
                for i, t in pairs
            ]
            parts = [parts[n] for n in (0, 2, 1, 3)] if side else parts
            *others, chain = (
                self.combined(signs, parts) for signs in (WINOGRAD_RIGHT if side else WINOGRAD_LEFT)
            )
            for n, value in reversed([*enumerate(others)]):
                chain = select(equal(index[-3], n), value, chain)
            return chain

        halves = (_half(self.shape[own]), _half(self.terms))[::turn]
        shape = (*(self.shape[axis] for axis in batch), _SEVEN, *halves)
        lowering = self.formula(formula, TensorType(self.plain.type.domain, shape))
        name = self.keep(lowering, self.pointwise(lowering))
        return lambda index, at, k: Read(
            name, (*(index[axis] for axis in batch), index[-3], *(at, k)[::turn]), INTEGER
        )


def in_seven_products(
    plain: Lowering, isa: Isa, multiply: Callable[[Lowering], Variant]
) -> Variant:
    split = _Strassen(plain, isa)
    split.fixed, (*batch, rows, columns), domain = [_SEVEN], split.shape, plain.type.domain
    left, right = split.sums(0), split.sums(1)

    def product(index: Index, size: Size) -> Expr:
        def step(k: Expr, acc: Expr) -> Expr:
            return (acc + left(index, index[-2], k) * right(index, index[-1], k)) % split.modulus

        return fold("k", size(_half(split.terms)), Const(0, INTEGER), step)

    lowering = split.formula(
        product, TensorType(domain, (*batch, _SEVEN, _half(rows), _half(columns)))
    )
    name = split.keep(lowering, multiply(lowering))

    def total(index: Index, size: Size, guarded: bool) -> Expr:
        (row, i), (column, j) = _fold_in(index[-2], size(rows)), _fold_in(index[-1], size(columns))
        height, width = size(_half(rows)), size(_half(columns))
        parts: list[Expr] = [
            Read(name, (*index[:-2], Const(n), i, j), domain.storage) for n in range(7)
        ]
        # A kernel is proved for any sizes, so it cannot know that the products are large enough.
        parts = [padded(i, height, padded(j, width, part)) for part in parts] if guarded else parts
        return quadrant(row, column, [split.combined(signs, parts) for signs in WINOGRAD_RESULT])

    k, (*_, i, j) = Var("k"), axes(len(split.shape))
    (row, top), (column, first) = _fold_in(i, rows), _fold_in(j, columns)

    def line(side: int, at: Expr) -> Function:
        axis = split.axes_of(side)[-1]
        return Function(
            ("k",), as_integers(padded(at, split.shape[axis], split.factor(side, {axis: at}, k)))
        )

    lines = {
        "a": line(0, top),
        "c": line(0, top + _half(rows)),
        "b": line(1, first),
        "d": line(1, first + _half(columns)),
    }
    x, y = (Function((split.sum.counter,), read) for read in split.reads)
    last, kernel = (split.result(partial(total, guarded=guarded)) for guarded in (False, True))
    return split.finish(
        last,
        split.pointwise(kernel),
        "strassen_winograd",
        H=_half(split.terms),
        row=row,
        column=column,
        x=x,
        y=y,
        **lines,
    )
