"""Ops that work on each element alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tokitai_verify.algebra.domains import NATIVE, Domain, TensorType, bool_, f32, f64
from tokitai_verify.algebra.exact import domain_named
from tokitai_verify.algebra.expr import App, Const, Expr, apply
from tokitai_verify.algebra.shapes import broadcast
from tokitai_verify.algebra.types import (
    ARITY,
    ELEMENTARY,
    MACHINE,
    QUARTERS,
    ROUNDINGS,
    TESTS,
    TRUTH,
    bits,
    float_limits,
)
from tokitai_verify.errors import InputError
from tokitai_verify.graph.op import Index, Op, Operand, one_domain


@dataclass(frozen=True)
class _Pointwise(Op):
    operator: ClassVar[str]

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        domain = one_domain(self, args, ordered=self.operator in ("max", "min"))
        if self.operator in ("sub", "neg") and not domain.subtracts:
            raise InputError(f"{domain} has no subtraction")
        return TensorType(domain, broadcast(*(arg.shape for arg in args)))

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        return apply(self.operator, *(arg.stretched(index) for arg in args))


@dataclass(frozen=True)
class Add(_Pointwise):
    precision = "layered"
    arity, operator, laws = 2, "add", ("add_zero", "zero_add")

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return numbers.add(*args)


@dataclass(frozen=True)
class Sub(_Pointwise):
    precision = "layered"
    arity, operator, laws = 2, "sub", ("sub_zero",)

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return numbers.add(args[0], numbers.negative(args[1]))


@dataclass(frozen=True)
class Mul(_Pointwise):
    precision = "layered"
    arity, operator, laws = 2, "mul", ("mul_one", "one_mul")

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return numbers.multiply(*args)


@dataclass(frozen=True)
class Neg(_Pointwise):
    precision = "layered"
    operator, laws = "neg", ("neg_neg",)

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return numbers.negative(*args)


@dataclass(frozen=True)
class Maximum(_Pointwise):
    """NaN if either operand is, and +0 is above -0."""

    arity, operator = 2, "max"

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return numbers.maximum(*args)


@dataclass(frozen=True)
class Minimum(_Pointwise):
    """NaN if either operand is, and -0 is below +0."""

    arity, operator = 2, "min"

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return numbers.minimum(*args)


@dataclass(frozen=True)
class Relu(_Pointwise):
    operator, laws, invariant = "max", ("max_again",), "no element is negative"

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        return apply("max", args[0].at(index), args[0].type.domain.constant("zero"))

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return numbers.maximum(args[0], numbers.given(np.zeros((), numbers.domain.dtype)))

    def holds(self, result: np.ndarray, shapes: Sequence[tuple[int, ...]]) -> bool:
        return not (result < 0).any()


@dataclass(frozen=True)
class Detach(Op):
    """Its operand, which derivatives take for a constant."""

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        return args[0]

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        return args[0].at(index)

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return args[0]


@dataclass(frozen=True)
class Where(Op):
    """The second operand where the first is true, and else the third."""

    arity = 3

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        test, a, b = args
        if test.domain != bool_:
            raise InputError(f"where needs a condition in bool_, not {test}")
        if a.domain != b.domain:
            raise InputError(f"where needs one domain, not {a} and {b}")
        return TensorType(a.domain, broadcast(*(arg.shape for arg in args)))

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        return apply("where", *(arg.stretched(index) for arg in args))

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return numbers.where(*args)


FUNCTIONS: dict[str, tuple[str, ...]] = {
    **{name: (name,) for name in ("divide", "floor_divide", "remainder", "fmod", "fma", "sqrt")},
    **{name: (name,) for name in ("abs", "sign", "shift_left", "shift_right", *ROUNDINGS)},
    **{name: (name,) for name in (*sorted(TESTS), *ELEMENTARY)},
    **{name: (f"bit_{name}",) for name in ("and", "or", "xor", "not")},
    "pow": ("pow", "power"),
}
"""What `Apply` takes, with the operators that may spell each. `algebra.types` gives an operator's
arity, the types that have it, and whether it is a test."""


@dataclass(frozen=True)
class Apply(Op):
    """A scalar function. Each is total, and `docs/ops.md` says what it gives at the edges."""

    name: str

    def _spellings(self) -> tuple[str, ...]:
        if self.name not in FUNCTIONS:
            raise InputError(f"there is no function {self.name[:80]!r}")
        return FUNCTIONS[self.name]

    def count_operands(self) -> int:
        return ARITY.get(self._spellings()[0], 2)

    def _operator(self, domain: Domain) -> str:
        if self.name == "equal":
            return self.name
        if domain.wide != domain:
            raise InputError(
                f"{self.name} does not take {domain}; convert it to {domain.wide} first"
            )
        for operator in self._spellings():
            if domain in NATIVE and operator in MACHINE[domain.storage].operators:
                return operator
        takers = (d.name for d in NATIVE if MACHINE[d.storage].operators & {*self._spellings()})
        raise InputError(f"{self.name} does not take {domain}; it takes {', '.join(takers)}")

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        domain = args[0].domain
        if any(arg.domain != domain for arg in args):
            raise InputError(f"{self.name} needs one domain, not {' and '.join(map(str, args))}")
        result = bool_ if self._operator(domain) in TESTS else domain
        return TensorType(result, broadcast(*(arg.shape for arg in args)))

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        domain = args[0].type.domain
        operator = self._operator(domain)
        values = tuple(_converted(arg.stretched(index), domain.wide) for arg in args)
        return App(operator, values, TRUTH if operator in TESTS else domain.name)

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return numbers.applied(self.name, *args)

    def __str__(self) -> str:
        return self.name


def _converted(x: Expr, domain: Domain) -> Expr:
    return x if x.type == domain.name else App("convert", (x,), domain.name)


def _odd_single(x: Expr, source: Domain) -> Expr:
    """An f32 that rounds to a narrower float as `x` would: if inexact, it has its last bit set."""
    if bits(source.storage) <= 16 or source == f32:
        return _converted(x, f32)
    if bits(source.storage) == 64 and not source.rounding:
        # A double holds all but the last 11 bits. Past 2^53 it matters only whether any is set.
        low = Const(2**11 - 1, x.type)
        sticky = apply("bit_or", x, apply("bit_and", x, low) + low)
        short = apply("bit_and", sticky, apply("bit_not", low))
        small = App("less", (apply("abs", _converted(x, f64)), f64.literal(2**53)), TRUTH)
        x = apply("where", small, x, short)
    return App("convert_odd", (_converted(x, f64),), f32.name)


@dataclass(frozen=True)
class Convert(Op):
    """To a float it rounds once, to nearest, ties to even; and overflows to infinity, or to NaN.

    From a float to an integer it truncates and saturates, and NaN gives 0. Integers wrap.
    """

    domain: str
    saturate: bool = False
    """Whether an fp8 result overflows to its largest number instead. Other domains ignore it."""

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        if args[0].domain not in NATIVE or domain_named(self.domain) not in NATIVE:
            raise InputError(
                f"converting {args[0].domain} to {self.domain} is not supported; "
                "floats, machine integers and bool_ convert to one another"
            )
        return TensorType(domain_named(self.domain), args[0].shape)

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        source, target = args[0].type.domain, domain_named(self.domain)
        x = _converted(args[0].at(index), source.wide)
        if target.wide != target:
            x = _odd_single(x, source.wide)
        if self.saturate and target.storage in QUARTERS:
            most = float(float_limits(target.dtype).max)
            x = apply("min", apply("max", x, f32.literal(-most)), f32.literal(most))
        return _converted(x, target)

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return numbers.converted(args[0], domain_named(self.domain), self.saturate)

    def __str__(self) -> str:
        return f"convert<domain={self.domain}{', saturate' * self.saturate}>"
