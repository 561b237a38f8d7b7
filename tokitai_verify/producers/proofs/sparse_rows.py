"""Proofs about the sum over a sparse row: a range that data give, with some terms at each place."""

from tokitai_verify.algebra.expr import ZERO, App, Const, Expr, Fold, maximum, minimum, select, walk
from tokitai_verify.checker.calculus import number
from tokitai_verify.checker.lemmas import Unfold
from tokitai_verify.producers.proofs.session import Context, Session, Step, as_fact
from tokitai_verify.producers.proofs.terms import outer_folds, up_to


def _window(side: Expr) -> tuple[Expr, Expr, int] | None:
    """If it is such a sum: its first place, how many there are, and the terms at each."""
    match side:
        case Fold(extent=App("mul", (count, Const(width)))):
            pass
        case Fold(extent=count):
            width = 1
        case _:
            return None
    match count:
        case App("max", (App("sub", (_, App("position") as start)), _)):
            return start, count, width
    return None


def windowed(session: Session, first: Expr, second: Expr, context: Context) -> list[Step] | None:
    """The other side is one place's term, or a sum over the axis that is zero outside the row."""
    row, other = (first, second) if _window(first) else (second, first)
    if not (isinstance(row, Fold) and (found := _window(row))):
        return None
    start, count, width = found
    so_far: Expr
    if isinstance(other, Fold):
        n = session.counter(other.extent)
        places, so_far = minimum(maximum(n - start, 0), count), up_to(other, n)
    else:
        tests = (x.parts for x in walk(row.step) if x.head() == "eq" and start in walk(x.parts[0]))
        if outer_folds(other) or not (test := next(tests, None)):
            return None
        places = n = session.counter(count)
        so_far = select(test[1] < start + n, other, number(0, other))
    done = places * width
    steps = [Unfold(up_to(row, done + (term + 1)), done + term, False) for term in range(width)]
    base = [Unfold(up_to(row, ZERO), None, False)]
    cite = session.induction(context, n, so_far, up_to(row, done), steps, base, rewrites=False)
    return [as_fact(cite)] if cite else None
