"""Proofs about folds: a list of lemmas, each shown outright or by induction.

z3 sees a fold as an unknown function. All that it is ever told of one is its definition, one step
at a time, and what earlier lemmas say. So the algebra of sums is proved, and none of it is assumed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

from tokitai_verify.algebra.domains import is_finite
from tokitai_verify.algebra.expr import (
    TRUE,
    ZERO,
    App,
    Expr,
    Fold,
    Read,
    Var,
    all_of,
    all_swapped,
    equal,
    implies,
    substitute,
    walk,
)
from tokitai_verify.algebra.types import INDEX, NARROW
from tokitai_verify.checker.obligation import require

UNBOUNDED = "~"
"""Over the reals, only a tensor whose name starts so can hold an infinity or a NaN."""


def may_overflow(node: Expr) -> bool:
    """Over the reals, only the floats that are for storage alone have a greatest value."""
    return isinstance(node, App) and node.op == "convert" and node.type in NARROW


def is_bounded(root: Expr) -> bool:
    """Whether nothing in it can be an infinity or a NaN."""
    return is_finite(root) and not any(
        node.name.startswith(UNBOUNDED) if isinstance(node, Read | Var) else may_overflow(node)
        for node in walk(root)
    )


@dataclass(frozen=True)
class Unfold:
    """A fold is one step after itself over `before` terms; or with no terms, its start."""

    fold: Fold
    before: Expr | None
    rewrites: bool = True
    """A rewrite must meet its condition. Otherwise the equation is one more hypothesis."""


@dataclass(frozen=True)
class Cite:
    """An earlier lemma at these values; or in the step of an induction, its own hypothesis."""

    lemma: int
    values: tuple[tuple[str, Expr], ...] = ()
    rewrites: bool = True


@dataclass(frozen=True)
class Lemma:
    """`left = right`, at all values of the variables that meet `when` and the claim's facts."""

    when: Expr
    left: Expr
    right: Expr
    steps: tuple[Unfold | Cite, ...] = ()
    counter: str = ""
    """If given, it is shown from 0 upwards: by `base` at 0, and by `steps` at `counter + 1`."""
    base: tuple[Unfold | Cite, ...] = ()

    def at(self, values: dict[str, Expr]) -> tuple[Expr, Expr, Expr]:
        when = self.when & (Var(self.counter) >= 0) if self.counter else self.when
        when, left, right = (substitute(part, values) for part in (when, self.left, self.right))
        return when, left, right


@lru_cache(4096)
def _unknown(fold: Fold) -> Expr:
    """A function of the indices in it that no binder touches, named by all else that is in it."""
    indices: dict[Expr, Expr] = {}

    @cache
    def shape(node: Expr, depth: int) -> Expr:
        if node.type == INDEX and not any(name[0] == "#" for name in node.free):
            return indices.setdefault(node, Var(f"#index{len(indices)}"))
        return bound(node, depth) if isinstance(node, Fold) else parts(node, depth)

    def parts(node: Expr, depth: int) -> Expr:
        return node.rebuilt(tuple(shape(part, depth) for part in node.parts))

    def bound(node: Fold, depth: int) -> Expr:
        k, acc = Var(f"#{depth}"), Var(f"#{depth}acc", node.type)
        extent = shape(node.extent, depth) if depth else ZERO
        step = shape(node.step_at(k, acc), depth + 1)
        return Fold(k.name, acc.name, extent, shape(node.init, depth + 1), step, node.type)

    name = f"{UNBOUNDED * (not is_bounded(whole := bound(fold, 0)))}@{whole.digest.hex()}"
    return Read(name, tuple(map(opaque, (fold.extent, *indices))), fold.type)


@lru_cache(4096)
def opaque(root: Expr) -> Expr:
    """With an unknown function in place of each fold."""
    if isinstance(root, Fold):
        return _unknown(root)
    return root.rebuilt(tuple(map(opaque, root.parts))) if root.parts else root


def unfolded(step: Unfold) -> tuple[Expr, Expr, Expr]:
    """The condition and the two sides."""
    fold, before = step.fold, step.before
    if before is None:
        return fold.extent <= 0, fold, fold.init
    shorter = fold.rebuilt((before, fold.init, fold.step))
    return equal(fold.extent, before + 1) & (before >= 0), fold, fold.step_at(before, shorter)


def _goal(
    shown: tuple[Expr, Expr, Expr],
    steps: Sequence[Unfold | Cite],
    cited: Callable[[Cite], tuple[Expr, Expr, Expr]],
) -> Expr:
    when, left, right = map(opaque, shown)
    given, needed, rewritten = [when], [], [when]
    for step in steps:
        condition, old, new = map(opaque, cited(step) if isinstance(step, Cite) else unfolded(step))
        if step.rewrites:
            needed.append(condition)
            left, right, *rewritten = all_swapped((left, right, *rewritten), {old: new})
        else:
            given.append(fact := implies(condition, equal(old, new)))
            rewritten.append(fact)
    # The rewritten hypotheses hold only if the conditions do, so they may not serve to show those.
    changed = all_of(fact for fact in rewritten if fact not in given)
    same = TRUE if left == right else implies(changed, equal(left, right))
    return implies(all_of(given), all_of([*dict.fromkeys(needed), same]))


def goal_of(lemmas: Sequence[Lemma], number: int, fixed: frozenset[str]) -> Expr:
    """What must be valid for one lemma to follow from those before it. The facts name `fixed`."""
    lemma = lemmas[number]
    require(lemma.counter not in fixed, "an induction is on a variable that the facts constrain")

    def cited(step: Cite, own: bool = False) -> tuple[Expr, Expr, Expr]:
        require(0 <= step.lemma < number + own, "a lemma cites one that is not yet shown")
        barred = fixed | {lemma.counter} if step.lemma == number else fixed
        require(barred.isdisjoint(dict(step.values)), "a lemma is cited where it is not shown")
        source = lemmas[step.lemma]
        parts = walk(source.when, source.left, source.right, Var(source.counter))
        used = {node for node in parts if isinstance(node, Var)}
        for name, value in step.values:
            fits = all(var.type == value.type for var in used if var.name == name)
            finite = value.type == INDEX or name.startswith(UNBOUNDED) or is_bounded(value)
            require(fits and finite, "a lemma is cited at a value of another kind")
        return source.at(dict(step.values))

    if not lemma.counter:
        return _goal(lemma.at({}), lemma.steps, cited)
    n = Var(lemma.counter)
    base = _goal(lemma.at({n.name: ZERO}), lemma.base, cited)
    step = _goal(lemma.at({n.name: n + 1}), lemma.steps, lambda each: cited(each, True))
    return base & implies(n >= 0, step)
