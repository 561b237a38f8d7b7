"""The arithmetic for `numerics="real"`: each value, and how far rounding may move it."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.expr import App, Const, Expr, Var
from tokitai_verify.algebra.laws import dot_error
from tokitai_verify.reference.arithmetic import exact_arithmetic

_BOUND = dot_error(Var("u", "F"), Var("eta", "F"), Var("terms"), Var("magnitude", "F"))
_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "pow": operator.pow,
    "cast": float,
}


def _evaluate(node: Expr, values: dict[str, Any]) -> Any:
    match node:
        case Const(value):
            return np.float64(value)
        case Var(name):
            return values[name]
        case App(op, args):
            return _OPERATORS[op](*(_evaluate(arg, values) for arg in args))
    raise ValueError(f"{node!r} is not arithmetic")


@dataclass(frozen=True)
class Enclosure:
    value: Any
    """Floats are held in double precision."""
    magnitude: Any
    """The same computation on absolute values. For integers, zero unless a near tie decides it."""
    roundings: int
    whole: bool
    """Whether it is computed from whole numbers alone."""

    def tolerance(self, domain: Domain) -> Any:
        """How far a right result may lie from `value`: infinitely, where nothing is promised."""
        if domain.rounding is None:
            return np.where(self.magnitude == 0, 0.0, np.inf)
        u, eta = domain.rounding
        # The reference rounds too, in double precision.
        given = {
            "u": u + 2.0**-53,
            "eta": eta,
            "terms": self.roundings,
            "magnitude": self.magnitude,
        }
        bound = _evaluate(_BOUND, given)
        bound = np.where(self.whole & (self.magnitude <= 1 / u), 0.0, bound)
        return np.where(self.magnitude + bound <= np.finfo(domain.dtype).max, bound, np.inf)


class Enclosing:
    def __init__(self, domain: Domain) -> None:
        self.domain, self.exact = domain, exact_arithmetic(domain)
        # Counted into the magnitude, a loss by underflow is scaled by whatever multiplies it later.
        self.underflow = 2 * domain.rounding[1] / domain.rounding[0] if domain.rounding else 0.0

    def _result(self, value: Any, magnitude: Any, roundings: int, *args: Enclosure) -> Enclosure:
        """An element that may have overflowed gets an infinite magnitude, and passes it on."""
        limit = np.finfo(self.domain.dtype).max if self.domain.rounding else 0
        magnitude = np.where(magnitude <= limit, magnitude, np.inf)
        roundings += sum(arg.roundings for arg in args)
        return Enclosure(value, magnitude, roundings, all(arg.whole for arg in args))

    def given(self, array: np.ndarray) -> Enclosure:
        if self.domain.rounding is None:
            return Enclosure(array, np.zeros(array.shape), 0, True)
        value = array.astype(np.float64)
        return Enclosure(value, np.abs(value), 0, bool((value == np.rint(value)).all()))

    def arranged(self, x: Enclosure, move: Callable[[Any], Any]) -> Enclosure:
        return Enclosure(move(x.value), move(x.magnitude), x.roundings, x.whole)

    def add(self, a: Enclosure, b: Enclosure) -> Enclosure:
        return self._result(self.exact.add(a.value, b.value), a.magnitude + b.magnitude, 1, a, b)

    def negative(self, x: Enclosure) -> Enclosure:
        return self._result(self.exact.negative(x.value), x.magnitude, 0, x)

    def multiply(self, a: Enclosure, b: Enclosure) -> Enclosure:
        magnitude = a.magnitude * b.magnitude + self.underflow
        return self._result(self.exact.multiply(a.value, b.value), magnitude, 1, a, b)

    def maximum(self, a: Enclosure, b: Enclosure) -> Enclosure:
        magnitude = np.maximum(a.magnitude, b.magnitude)
        return self._result(self.exact.maximum(a.value, b.value), magnitude, 0, a, b)

    def matmul(self, a: Enclosure, b: Enclosure) -> Enclosure:
        terms = a.value.shape[-1]
        value = a.value @ b.value if self.domain.rounding else self.exact.matmul(a.value, b.value)
        return self._result(value, a.magnitude @ b.magnitude + terms * self.underflow, terms, a, b)

    def sum(self, x: Enclosure, axis: int) -> Enclosure:
        value, terms = self.exact.sum(x.value, axis), x.value.shape[axis]
        return self._result(value, x.magnitude.sum(axis), terms, x)

    def max(self, x: Enclosure, axis: int) -> Enclosure:
        value = self.exact.max(x.value, axis)
        magnitude = x.magnitude.max(axis, initial=0 if x.value.shape[axis] else np.inf)
        return self._result(value, magnitude, 0, x)

    def argmax(self, x: Enclosure, axis: int) -> Enclosure:
        slack = x.tolerance(self.domain) if x.roundings else np.zeros(x.value.shape)
        rivals = x.value + slack >= np.max(x.value - slack, axis, keepdims=True)
        clear = (slack == 0).all(axis) | ((rivals.sum(axis) == 1) & np.isfinite(slack).all(axis))
        return Enclosure(self.exact.argmax(x.value, axis), np.where(clear, 0.0, np.inf), 1, True)
