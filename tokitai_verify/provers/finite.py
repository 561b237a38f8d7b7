"""Decides an equation on a few bytes by trying it at all their values."""

from functools import cache

import numpy as np

from tokitai_verify.algebra.expr import App, Const, Expr, Var
from tokitai_verify.checker.obligation import Query
from tokitai_verify.provers.solver import Answer
from tokitai_verify.reference.operators import MEANINGS

NAME = "enumeration"
_MAX_VARIABLES = 3


def decide(query: Query) -> Answer:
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
