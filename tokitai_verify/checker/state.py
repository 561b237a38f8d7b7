"""What the checker of kernels knows at a point of the text: of indices, and of memory."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tokitai_verify.algebra.expr import (
    FALSE,
    TRUE,
    Const,
    Expr,
    Var,
    is_true,
    select,
    substitute,
    within,
)
from tokitai_verify.checker.scope import Scope
from tokitai_verify.stages.ir import Buffer

Index = tuple[Expr, ...]


def at_cell(node: Expr, index: Index) -> Expr:
    """What is said of any cell, said of this one."""
    return substitute(node, {f"@{axis}": position for axis, position in enumerate(index)})


@dataclass(frozen=True)
class Cells:
    """What is known of a buffer. `value` matters only where `written` holds."""

    written: Expr
    value: Expr

    def updated(self, where: Expr, new: "Cells") -> "Cells":
        both = is_true(new.written) and is_true(self.written)
        written = TRUE if both else select(where, new.written, self.written)
        value = new.value if self.written is FALSE else select(where, new.value, self.value)
        return Cells(written, value)


State = Mapping[str, Cells]


@dataclass(frozen=True)
class Place:
    """All that is known at a point of the text."""

    scope: Scope
    facts: tuple[Expr, ...]
    buffers: Mapping[str, Buffer]
    lets: Mapping[str, Expr]
    counters: Index
    allowed: Mapping[str, Expr]
    """For a buffer that other iterations or threads write too, the cells that are ours."""

    def assuming(self, fact: Expr) -> "Place":
        return replace(self, facts=(*self.facts, fact))

    def iterating(self, var: str, extent: Expr) -> "Place":
        inner = self.assuming(within(Var(var), extent))
        scope = self.scope.with_variables(var)
        return replace(inner, scope=scope, counters=(*self.counters, Var(var)))

    def confined(self, buffer: str, cells: Expr) -> "Place":
        return replace(
            self, allowed={**self.allowed, buffer: self.allowed.get(buffer, TRUE) & cells}
        )


def unwritten(buffer: Buffer) -> Cells:
    return Cells(FALSE, Const(0, buffer.type))
