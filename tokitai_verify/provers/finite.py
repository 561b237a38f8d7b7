"""Decides an equation on a few bytes, or a condition on tables, by trying every case."""

from functools import cache, reduce
from typing import Any

import numpy as np

from tokitai_verify.algebra.expr import App, Const, Expr, Read, Var
from tokitai_verify.algebra.indices import OPERATORS
from tokitai_verify.checker.obligation import Query
from tokitai_verify.provers.solver import Answer
from tokitai_verify.reference.operators import MEANINGS

NAME = "enumeration"
_MAX_VARIABLES = 3
_ON_INDICES: dict[str, Any] = {name: OPERATORS[name] for name in ("add", "sub", "lt", "le", "eq")}
_ON_INDICES |= {"and": np.logical_and, "or": np.logical_or}


def _on_tables(query: Query) -> Answer:
    """An operand of `select` is worked out only where it is chosen."""
    tables = {table.digest: table.entries for table in query.tables}

    def value(node: Expr, at: np.ndarray) -> Any:
        match node:
            case Var() if node == counter:
                return at
            case Const(number):
                return np.full(at.shape, number)
            case App("position", (Read(name, (index,)), Const(length))):
                places = value(index, at)
                if ((places < 0) | (places >= len(tables[name]))).any():
                    raise IndexError(name)
                entries = tables[name][places]
                return np.clip(np.where(entries < 0, entries + length, entries), 0, length - 1)
            case App("select", (test, then, otherwise)):
                found, chosen = np.empty(at.shape, np.int64), value(test, at) != 0
                found[chosen], found[~chosen] = (
                    value(then, at[chosen]),
                    value(otherwise, at[~chosen]),
                )
                return found
            case App("not", (condition,)):
                return value(condition, at) == 0
            case App(op, args):
                return reduce(_ON_INDICES[op], (value(arg, at) for arg in args))
        raise LookupError(node)

    match query.hypotheses:
        case (App("lt", (Var() as counter, Const(count))),):
            try:
                wrong = np.flatnonzero(value(query.goal, np.arange(count)) == 0)
            except LookupError:
                return Answer("it is not a condition on the entries of its tables")
            return (
                Answer("refuted", {counter.name: str(wrong[0])}) if wrong.size else Answer("proved")
            )
    return Answer("it is not about one index below a bound")


def decide(query: Query) -> Answer:
    if query.tables:
        return _on_tables(query)
    goal, names = query.goal, sorted(query.goal.free)
    equation = isinstance(goal, App) and goal.op == "eq" and not query.hypotheses
    if not equation or len(names) > _MAX_VARIABLES:
        return Answer("it is not an equation on three bytes or fewer")
    grids = dict(zip(names, np.indices([256] * len(names), np.uint8, sparse=True), strict=True))

    @cache
    def value(node: Expr) -> np.ndarray:
        match node:
            case Var(name, "b8"):
                return np.asarray(grids[name])
            case Const(pattern, "b8"):
                return np.full([1] * max(len(names), 1), pattern, np.uint8)
            case App(op, args, "b8"):
                return np.asarray(MEANINGS[op](*map(value, args)))
        raise ValueError(f"{node!r} is not a byte")

    left, right = map(value, goal.parts)
    if not (wrong := left != right).any():
        return Answer("proved")
    at = np.unravel_index(np.argmax(wrong), wrong.shape)
    return Answer("refuted", dict(zip(names, map(str, at), strict=False)))
