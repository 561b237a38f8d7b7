"""Obligations: statements that must be proved before a plan may run."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tokitai_verify.algebra.expr import Expr, walk
from tokitai_verify.algebra.opens import Table
from tokitai_verify.checker.statements import Statement
from tokitai_verify.errors import RefutedError
from tokitai_verify.kernel.ir import Kernel
from tokitai_verify.storage import digest


@dataclass(frozen=True)
class Query:
    """For z3: the hypotheses can hold, and imply the goal. There are no quantifiers."""

    hypotheses: tuple[Expr, ...]
    goal: Expr
    theory: str = "free"
    """What operators on values mean: anything at all (`free`), what the reference computes
    (`machine`), or that with real numbers for floats (`reals`). A `finite` query, on a few bytes,
    is tried at all their values instead."""
    tables: tuple[Table, ...] = field(default=(), compare=False)
    """A `finite` query may instead be on one index below a bound. It reads these by digest."""

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle recurses, unless it has met an expression's parts before."""
        return _unpickled, ([*walk(*self.hypotheses, self.goal)], vars(self))


def _unpickled(parts: list[Expr], fields: dict[str, Any]) -> Query:
    return Query(**fields)


@dataclass(frozen=True)
class Obligation:
    kind: str
    claim: str
    statement: Query | Statement
    span: str = ""
    kernel: Kernel | None = field(default=None, repr=False, compare=False)
    """The kernel that it is about, on which a counterexample can be replayed."""

    @cached_property
    def digest(self) -> str:
        """It names the statement alone, so one proof serves every place that needs it."""
        match self.statement:
            case Query(hypotheses, goal, theory):
                return digest(theory, goal.digest, *(each.digest for each in hypotheses))
            case Statement(theorem, text):
                return digest("lean", theorem, text)


def require(condition: object, problem: str) -> None:
    """Refuse a proposal that is not even well formed."""
    if not condition:
        raise RefutedError(f"the plan is malformed: {problem}")
