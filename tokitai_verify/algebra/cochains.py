"""The sign and the face rule of a coboundary, and the theorem that it squares to zero.

The op's definition, the matrices of a sheaf and Lean's statements all come from these functions.
"""

from collections.abc import Callable
from typing import TypeVar

from tokitai_verify.algebra.equations import Equation
from tokitai_verify.algebra.expr import App, Expr, Read, Var, apply, equal, fold, select
from tokitai_verify.algebra.types import CARRIER, INDEX

N = TypeVar("N", int, Expr)


def is_added(face: Expr) -> Expr:
    """The other faces are subtracted."""
    return equal(face % 2, 0)


def vertex_of(face: Expr, position: Expr) -> Expr:
    """Which of a simplex's vertices a face has at this position. Face i lacks vertex i."""
    return select(position < face, position, position + 1)


def two_ways(i: N, j: N) -> tuple[tuple[N, N], tuple[N, N]]:
    """For i <= j, both ways down to one simplex: a face, and then a face of that."""
    return (j + 1, i), (i, j)


def alternating(faces: Expr, zero: Expr, term: Callable[[Expr], Expr]) -> Expr:
    return fold("f", faces, zero, lambda f, acc: select(is_added(f), acc + term(f), acc - term(f)))


def _squared() -> Equation:
    """One element of a coboundary of a coboundary.

    Its face s has `n[s]` entries `a[s, p]`. Under entry p, face t has `m[s, p, t]` entries
    `b[s, p, t, q]`, each of which multiplies the element of x at `column[s, p, t, q]`.
    """
    zero, faces, length = App("zero", (), CARRIER), Var("F"), Var("C")
    i, j, c, s, p, t, q = map(Var, "ijcsptq")

    def index(name: str, *at: Expr) -> Expr:
        return Read(name, at, INDEX)

    def outer(s: Expr, term: Callable[[Expr], Expr]) -> Expr:
        def step(p: Expr, acc: Expr) -> Expr:
            return apply("fma", Read("a", (s, p), CARRIER), term(p), acc)

        return fold("k", index("n", s), zero, step)

    def inner(at: tuple[Expr, ...], x: Callable[[Expr], Expr]) -> Expr:
        def step(q: Expr, acc: Expr) -> Expr:
            return apply("fma", Read("b", (*at, q), CARRIER), x(index("column", *at, q)), acc)

        return fold("l", index("m", *at), zero, step)

    def given(column: Expr) -> Expr:
        return Read("x", (column,), CARRIER)

    def unit(column: Expr) -> Expr:
        return select(equal(column, c), App("one", (), CARRIER), zero)

    def composed(s: Expr, t: Expr) -> Expr:
        """Entry c of the product of the two restriction maps."""
        return outer(s, lambda p: inner((s, p, t), unit))

    def once(s: Expr, p: Expr) -> Expr:
        return alternating(faces, zero, lambda t: inner((s, p, t), given))

    first, second = two_ways(i, j)
    return Equation(
        "coboundary_squared",
        alternating(faces + 1, zero, lambda s: outer(s, lambda p: once(s, p))),
        zero,
        "coboundary_squared",
        (
            *("add_assoc", "add_comm", "add_zero", "sub_def", "sub_self"),
            *("mul_assoc", "one_mul", "mul_add", "add_mul", "fma_def"),
        ),
        (index("column", s, p, t, q) < length,),
        (
            *(("s", faces + 1), ("p", index("n", s)), ("t", faces), ("q", index("m", s, p, t))),
            *(("j", faces), ("i", j + 1), ("c", length)),
        ),
        checked=(equal(composed(*first), composed(*second)),),
        module="Cochains",
    )


COBOUNDARY_SQUARED = _squared()
