"""A modular matrix product, while it is being split into temporaries and a last kernel."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce

from tokitai_verify.algebra.domains import TensorType
from tokitai_verify.algebra.expr import (
    ONE,
    Const,
    Expr,
    Fold,
    Function,
    Read,
    cast,
    substitute,
    swapped,
    walk,
)
from tokitai_verify.algebra.types import INTEGER
from tokitai_verify.checker.proposal import Split, Temporary, Variant
from tokitai_verify.checker.stages import as_integers
from tokitai_verify.producers.formulas import Formula, of_formula
from tokitai_verify.producers.lowering import Lowering, use_at
from tokitai_verify.producers.units import Unit, pointwise_kernel

Index = tuple[Expr, ...]
Size = Callable[[Expr], Expr]


class Parts:
    """Expressions here use the graph's names. Side 0 is the left factor, and side 1 the right."""

    def __init__(self, plain: Lowering, unit: Unit) -> None:
        assert plain.modulus is not None
        self.plain, self.unit, self.modulus = plain, unit, plain.modulus
        self.shape = plain.type.shape
        self.element = plain.actual(plain.element)
        self.sum = next(node for node in walk(self.element) if isinstance(node, Fold))
        self.terms, self.known = self.sum.extent, dict(plain.operands)
        product = self.sum.step.parts[0].parts[1]
        self.reads = [next(n for n in walk(side) if isinstance(n, Read)) for side in product.parts]
        self.temporaries: list[Temporary] = []
        self.fixed: list[Expr] = []
        """The numbers of limbs, moduli or products, which kernels are specialised on."""

    def axes_of(self, side: int) -> list[int]:
        """The axes of the result along which a factor varies."""
        return [n for n in range(len(self.shape)) if f"i{n}" in self.reads[side].free]

    def factor(self, side: int, at: Mapping[int, Expr], k: Expr) -> Expr:
        """A factor in its storage type, at these places on the result's axes."""
        read = self.reads[side]
        stored = replace(read, type=self.known[read.name].domain.storage)
        return substitute(stored, {f"i{n}": i for n, i in at.items()} | {self.sum.counter: k})

    def formula(self, formula: Formula, type: TensorType) -> Lowering:
        return of_formula(formula, type, self.known, self.fixed)

    def result(self, total: Formula) -> Lowering:
        """The node's element, with another formula for its sum."""

        def formula(index: Index, size: Size) -> Expr:
            return swapped(self.element, {self.sum: cast(total(index, size), "n64")})

        return self.formula(formula, self.plain.type)

    def work(self, shape: Sequence[Expr], each: int = 1) -> Expr:
        return reduce(Expr.__mul__, shape, ONE) * each

    def pointwise(self, lowering: Lowering, terms: Expr = ONE) -> Variant:
        kernel = pointwise_kernel(lowering.stages(), self.unit)
        return lowering.variant(kernel, self.work([*lowering.type.shape, terms]))

    def keep(self, lowering: Lowering, variant: Variant) -> str:
        """Add a temporary that holds the lowering's element as it was first written."""
        name, type = f"{next(iter(self.known))}%{len(self.known)}", lowering.type
        self.known[name] = type
        self.temporaries.append(
            Temporary(name, type.domain.name, type.shape, _formula(lowering), variant)
        )
        return name

    def finish(
        self, last: Lowering, variant: Variant, equation: str, **values: Expr | Function
    ) -> Variant:
        """The last kernel's variant, with the temporaries and the theorem that joins them."""
        a, b = (Function((self.sum.counter,), read) for read in self.reads)
        values = {"K": self.terms, "p": Const(self.modulus, INTEGER), "a": a, "b": b, **values}
        use = use_at(self.element, self.sum, equation, **values)
        return replace(variant, split=Split(tuple(self.temporaries), _formula(last), (use,)))


def _formula(lowering: Lowering) -> Expr:
    return lowering.actual(as_integers(lowering.element))
