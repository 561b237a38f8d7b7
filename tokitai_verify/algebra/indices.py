"""The value of an index expression, for given sizes and counters."""

import operator
from collections.abc import Callable, Iterable, Mapping

from tokitai_verify.algebra.expr import App, Const, Expr, Var

OPERATORS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.floordiv,
    "mod": operator.mod,
    "min": min,
    "max": max,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "not": operator.not_,
    "and": lambda *conditions: all(conditions),
    "or": lambda *conditions: any(conditions),
    "select": lambda condition, then, otherwise: then if condition else otherwise,
}


def evaluate(node: Expr, values: Mapping[str, int]) -> int:
    match node:
        case Const(value):
            return value
        case Var(name):
            return values[name]
        case App(op, args):
            return OPERATORS[op](*[evaluate(arg, values) for arg in args])
    raise ValueError(f"{node!r} is not an index expression")


def concrete(shape: Iterable[Expr], values: Mapping[str, int]) -> tuple[int, ...]:
    return tuple([evaluate(axis, values) for axis in shape])
