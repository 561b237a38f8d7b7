"""Equations, and witnesses of their use.

The provers are given these very objects, and the checker instantiates these very objects, so a
statement cannot drift from its use.
"""

from dataclasses import dataclass

from tokitai_verify.algebra.expr import Expr, Function


@dataclass(frozen=True)
class Equation:
    """`left = right` for all values of the variables and tensors in it. Indices are natural."""

    name: str
    left: Expr
    right: Expr
    theorem: str | None = None
    """The Lean theorem that proves it. A law has none: each domain brings its own evidence."""
    laws: tuple[str, ...] = ()
    """The laws that the theorem assumes."""
    conditions: tuple[Expr, ...] = ()
    counters: tuple[tuple[str, Expr], ...] = ()
    """A condition in which one of these occurs must hold at each of its values below its extent."""
    unrolled: str | None = None
    """A variable that each use sets to a small constant. Folds of that extent are written out."""
    real: bool = False
    """Whether it is about the real numbers themselves, and may divide. Then it also says that the
    right side is defined wherever the left is, so its conditions must see to it that the left side
    carries out each of its divisions."""
    masked: tuple[str, ...] = ()
    """The tensors of such an equation whose elements may also be -inf."""
    axioms: tuple[Expr, ...] = ()
    """What it takes on trust of functions such as `exp`, at all values of the variables."""
    checked: tuple[Expr, ...] = ()
    """More conditions, on values. Only a check of a program's constants can meet them."""
    module: str | None = None
    """The Lean module of its theorem, if that is replayed apart from the others."""


@dataclass(frozen=True)
class Use:
    """A producer's witness that an equation applies at one place in an expression."""

    equation: str
    context: Expr
    """The whole expression, with `Var(HOLE)` where one side of the equation stands."""
    bindings: tuple[tuple[str, Function], ...]
    """What each variable and tensor of the equation stands for."""
    backwards: bool = False


HOLE = "hole"
