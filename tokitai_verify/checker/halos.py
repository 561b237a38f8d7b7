"""That what is computed on one open, from a halo around it, is what the whole gives there."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import count

from tokitai_verify.algebra import gluing
from tokitai_verify.algebra.expr import (
    TRUE,
    App,
    Const,
    Expr,
    Fold,
    Read,
    Var,
    all_of,
    implies,
    inside,
    numbered,
    replace_reads,
    walk,
    within,
)
from tokitai_verify.algebra.facts import Fact
from tokitai_verify.algebra.opens import Index, Table
from tokitai_verify.algebra.shapes import Shape
from tokitai_verify.algebra.types import BOOL
from tokitai_verify.checker.equality import blurred, equal_by
from tokitai_verify.checker.obligation import Obligation, Query, require
from tokitai_verify.checker.statements import of_fact
from tokitai_verify.errors import UnprovedError
from tokitai_verify.graph.covers import Restrict
from tokitai_verify.graph.graph import Draft, axes
from tokitai_verify.graph.leaves import Constant
from tokitai_verify.graph.op import Operand, result_of
from tokitai_verify.storage import digest

KIND = "cover"
MAX_ELEMENTS = 20_000
"""The most elements of unfolded nodes that one element may be spelled through."""


@dataclass
class Evidence:
    """The theorems that a step rests on, and their conditions at the actual cover."""

    theorems: dict[Fact, None] = field(default_factory=dict)
    conditions: list[Obligation] = field(default_factory=list)

    @property
    def obligations(self) -> list[Obligation]:
        stated = (Obligation("theorem", fact.theorem, of_fact(fact)) for fact in self.theorems)
        return [*self.conditions, *stated]

    def at_points(self, claim: str, shape: Index, goal: Expr, tables: Iterable[Table]) -> None:
        """By z3 on boxes. With tables, at each point in turn."""
        tables, theory = tuple(tables), "finite"
        if tables:
            query = Query((axes(1)[0] < shape[0],), goal, theory, tables)
        else:
            query = Query((), implies(inside(axes(len(shape)), shape), goal))
        self.conditions.append(Obligation(KIND, claim, query))


def instance(condition: Expr, **meanings: Callable[..., Expr]) -> Expr:
    return replace_reads(condition, lambda read: meanings[read.name](*read.index))


def reads(*roots: Expr) -> set[str]:
    return {node.name for node in walk(*roots) if isinstance(node, Read)}


def key(draft: Draft, name: str) -> str:
    """A constant is read under its digest, as the tables of opens are."""
    node = draft[name]
    require(len(node.name) != len(digest()), f"the name {node.name} is reserved")
    return node.op.digest if isinstance(node.op, Constant) else node.name


def _shifted(index: Expr) -> Expr:
    """With its constant terms added up, so that the paths through a stencil meet again."""
    shift = 0
    while isinstance(index, App) and index.op in ("add", "sub") and type(index.args[1]) is Const:
        shift += index.args[1].value * (1 if index.op == "add" else -1)
        index = index.args[0]
    return index + shift if shift >= 0 else index - -shift


def element(draft: Draft, name: str, unfolded: Container[str], index: Index) -> Expr:
    spelled = count()

    @cache
    def visit(name: str) -> Operand:
        node, type = draft[name], draft.types[name]
        if name not in unfolded:
            return Operand(type, lambda at: Read(key(draft, name), at, type.domain.name))
        result = result_of(node.op, [*map(visit, node.args)])

        def at(index: Index) -> Expr:
            if next(spelled) > MAX_ELEMENTS:
                raise UnprovedError(f"{node.span}: too many steps at once; apply them in turns")
            return result.at(tuple(map(_shifted, index)))

        return Operand(type, at)

    return visit(draft.current(name)).at(index)


@dataclass(frozen=True)
class _Halo:
    name: str
    whole: str
    starts: tuple[int, ...]
    shape: Shape

    def read(self, whole: Read) -> Read:
        place = (q - start for q, start in zip(whole.index, self.starts, strict=True))
        return Read(self.name, tuple(place), whole.type)

    def source(self, own: Read) -> Read:
        point = (k + start for k, start in zip(own.index, self.starts, strict=True))
        return Read(self.whole, tuple(point), own.type)


def _any(*index: Expr) -> Expr:
    return index[0]


def _reached(root: Expr, held: Expr, halos: Mapping[str, _Halo]) -> Expr:
    """That each read which is carried out lies in its tensor's halo."""

    @cache
    def visit(node: Expr, depth: int) -> Expr:
        match node:
            case App("select", (test, then, otherwise)) if test.type == BOOL:
                arms = implies(test, visit(then, depth)) & implies(~test, visit(otherwise, depth))
                return visit(test, depth) & arms
            case Fold(_, _, extent, init):
                k, acc = Var(f"@k{depth}"), Var(f"@acc{depth}", node.type)
                steps = implies(within(k, extent), visit(node.step_at(k, acc), depth + 1))
                return visit(extent, depth) & visit(init, depth) & steps
        own = TRUE
        if isinstance(node, Read) and (halo := halos.get(node.name)):
            there = inside(halo.read(node).index, halo.shape)
            own = instance(gluing.REACHED, holds=lambda *_: held, tap=_any, halo=lambda *_: there)
        return own & all_of(visit(part, depth) for part in node.parts)

    return visit(root, 0)


def _halos(draft: Draft, names: set[str], known: set[str]) -> Iterator[_Halo]:
    """Those of the names that are restrictions of known tensors."""
    for name in sorted(names & draft.nodes.keys()):
        starts, base = [0] * len(shape := draft.types[name].shape), name
        while key(draft, base) not in known and isinstance(op := draft[base].op, Restrict):
            starts[op.axis], base = starts[op.axis] + op.ends[0], draft[base].args[0]
        if key(draft, base) in known:
            yield _Halo(name, key(draft, base), tuple(starts), shape)


def on_open(
    proof: Evidence, draft: Draft, what: str, facts: tuple[Expr, ...], shape: Shape, *sides: Expr
) -> None:
    """The sides are an element of the whole, and that of the open at the same point.

    If each read of the first lies in a halo, it may be a read of the section there instead.
    """
    whole, own = sides
    known, direct = reads(whole), reads(own)
    halos = [*_halos(draft, direct - known, known)]
    bases = Counter([*direct, *(halo.whole for halo in halos)])
    # The theorem is about one section of a tensor. Any others are spelled out.
    spelled = {halo.name: halo for halo in halos if bases[halo.whole] > 1}
    own = replace_reads(own, lambda x: spelled[x.name].source(x) if x.name in spelled else x)
    if only := {halo.whole: halo for halo in halos if halo.name not in spelled}:
        (goal,), _ = numbered(blurred(_reached(whole, inside(axes(len(shape)), shape), only)))
        claim = f"{what} has in its halo all that is read for it"
        proof.conditions.append(Obligation(KIND, claim, Query(facts, goal)))
        whole = replace_reads(whole, lambda x: only[x.name].read(x) if x.name in only else x)
        proof.theorems[gluing.COMMUTES] = None
    claim = f"{what} gives what the whole does"
    proof.conditions += equal_by(KIND, claim, facts, shape, whole, (), own, "exact")
