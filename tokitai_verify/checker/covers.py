"""Gluings, checks of overlaps, and the rewrites that rest on them.

A gluing is `agreed` if its sections are known to be compatible: the program checks each overlap
with no tolerance, or each section was proved to be the restriction of one tensor.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial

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
    equal,
    implies,
    inside,
    numbered,
    replace_reads,
    same_index,
    select,
    substitute,
    walk,
    within,
)
from tokitai_verify.algebra.facts import Fact
from tokitai_verify.algebra.opens import Index, Table
from tokitai_verify.algebra.shapes import Shape
from tokitai_verify.algebra.types import BOOL
from tokitai_verify.checker.equality import equal_by
from tokitai_verify.checker.lemmas import opaque
from tokitai_verify.checker.obligation import Obligation, Query, require
from tokitai_verify.checker.proposal import Rewrite
from tokitai_verify.checker.statements import of_fact
from tokitai_verify.graph.covers import Compatible, Glue, Restrict, has_covers
from tokitai_verify.graph.graph import Draft, Graph, Node, axes
from tokitai_verify.graph.leaves import Constant
from tokitai_verify.storage import digest

KIND = "cover"


@dataclass
class Proof:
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


def standing(graph: Graph) -> list[str]:
    """Its roots. A rule on covers may leave a value unread, but never its guards."""
    guards = (node.name for node in graph.live if node.demands and not node.op.is_check)
    return [*graph.roots, *guards] if has_covers(graph.nodes) else graph.roots


def _instance(condition: Expr, **meanings: Callable[..., Expr]) -> Expr:
    return replace_reads(condition, lambda read: meanings[read.name](*read.index))


def _reads(*roots: Expr) -> set[str]:
    return {node.name for node in walk(*roots) if isinstance(node, Read)}


def _owned(proof: Proof, op: Glue) -> None:
    atlas, point = op.atlas, axes(len(op.atlas.shape))

    def holds(owner: Expr, n: int, place: Index) -> Expr:
        there = same_index(atlas.opens[n].point(place, atlas.shape), point)
        return equal(owner, n) & inside(place, atlas.opens[n].lengths) & there

    goal = _instance(
        substitute(gluing.OWNED, {gluing.COUNT.name: Const(len(atlas.opens))}),
        owner=lambda _: atlas.owned(point, lambda n, _: Const(n)),
        holds=lambda owner, _: atlas.owned(point, partial(holds, owner)),
    )
    claim = "the opens cover the space, and each point is taken from its place in its owner"
    proof.at_points(claim, tuple(map(Const, atlas.shape)), goal, atlas.tables)


def of_check(op: Compatible) -> Proof:
    """It compares the sections at each point that they share, and at no two different points."""
    proof, whole, k = Proof({gluing.OBSTRUCTED: None}), op.atlas.shape, axes(len(op.atlas.shape))
    (first, second), point = op.atlas.opens, op.overlap.point(k, whole)

    def holds(which: Expr, _: Expr) -> Expr:
        own, places = [*zip(op.atlas.opens, op.places, strict=True)][which == gluing.SECOND]
        place = places.point(k, own.shape)
        return inside(place, own.lengths) & same_index(own.point(place, whole), point)

    listed = [part for part in (first, second, op.overlap, *op.places) if part.listed]
    names = "opens {} and {} are compared".format(*op.atlas.names)
    goal = _instance(gluing.SHARED, holds=holds)
    proof.at_points(f"{names} point for point", op.overlap.lengths, goal, (x.table for x in listed))
    (a, b, both), tables = zip(
        *(x.holds(k, whole) for x in (first, second, op.overlap)), strict=True
    )
    claim, space = f"{names} wherever they overlap", tuple(map(Const, whole))
    proof.at_points(claim, space, implies(a & b, both), filter(None, tables))
    return proof


class Gluings:
    def __init__(self, source: Graph, draft: Draft) -> None:
        self.draft, self.checks = draft, source.checks
        self.waived: set[str] = set()
        checked = {(node.op, node.args) for node in source.checks}
        self.written = [node for node in source.live if isinstance(node.op, Glue)]
        self._agreed = [
            node
            for node in self.written
            if isinstance(op := node.op, Glue)
            and all(
                (Compatible(op.first, op.atlas.only(i, j)), (node.args[i], node.args[j])) in checked
                for i, j in op.atlas.overlaps
            )
        ]

    def agree(self, node: Node) -> None:
        self._agreed.append(node)

    def is_agreed(self, name: str) -> bool:
        node = self.draft[name]
        alike = (each for each in self._agreed if each.op == node.op)
        return any(tuple(map(self.draft.current, each.args)) == node.args for each in alike)

    def of_glue(self, node: Node, proof: Proof | None = None) -> Proof:
        """The conditions on its cover. If it is agreed, it is the one gluing of its sections."""
        op = node.op
        assert isinstance(op, Glue)
        theorems = (gluing.GLUES, gluing.UNIQUE) * self.is_agreed(node.name)
        _owned(proof := proof or Proof(dict.fromkeys(theorems)), op)
        if op.atlas.is_listed:
            table = self.draft[node.args[-1]].op
            fits = isinstance(table, Constant) and table.digest == op.atlas.slots.digest
            require(fits, f"{node.name} is given another table than that of its cover")
        return proof

    def _element(self, name: str, unfolded: Iterable[str], index: Index) -> Expr:
        """A constant is read under its digest, as the tables of opens are."""

        def named(read: Read) -> Expr:
            require(len(read.name) != len(digest()), f"the name {read.name} is reserved")
            op = self.draft[read.name].op
            return Read(op.digest, read.index, read.type) if isinstance(op, Constant) else read

        element = replace_reads(self.draft.operand(name, unfolded).at(axes(len(index))), named)
        return substitute(element, {f"i{n}": value for n, value in enumerate(index)})

    def _key(self, name: str) -> str:
        op = self.draft[name].op
        return op.digest if isinstance(op, Constant) else self.draft.current(name)

    def _as_whole(self, root: Expr, family: Node, whole: str) -> Expr:
        """Compatible sections are the restrictions of their gluing."""
        op = family.op
        assert isinstance(op, Glue | Compatible)
        opens = dict(zip(map(self._key, family.args), op.atlas.opens, strict=False))

        def glued(read: Read) -> Expr:
            if read.name not in opens:
                return read
            return Read(whole, op.in_whole(read.index, opens[read.name]), read.type)

        return replace_reads(root, glued)

    def waiver(self, name: str, unfolded: Iterable[str], facts: tuple[Expr, ...]) -> Proof:
        """The check passes whenever the earlier ones do."""
        check, names = self.draft[name], [node.name for node in self.checks]
        require(name in names and isinstance(check.op, Compatible), f"{name} is no check")
        op = check.op
        assert isinstance(op, Compatible)
        proof, shape = Proof(), self.draft.types[name].shape
        index, other = axes(len(shape)), tuple(Var(f"j{n}") for n in range(len(op.atlas.shape)))
        indices = index, op.with_space(index, other)
        sides = [
            self._element(*pair) for pair in zip(check.args, [unfolded] * 2, indices, strict=True)
        ]
        for earlier in self.checks[: names.index(name)]:
            exact = isinstance(earlier.op, Compatible) and not earlier.op.tolerance
            if exact and _reads(*sides).issuperset(map(self._key, earlier.args)):
                sides = [self._as_whole(side, earlier, digest(earlier.name)) for side in sides]
                proof.theorems[gluing.GLUES] = None
        shared = same_index(*map(op.in_whole, indices, op.atlas.opens))
        shared &= inside(other, op.atlas.opens[1].lengths)
        first, last = (select(shared, side, Var("elsewhere", side.type)) for side in sides)
        claim = "the sections over opens {} and {} agree".format(*op.atlas.names)
        proof.conditions += equal_by(KIND, claim, facts, shape, first, (), last, "exact")
        return proof

    def rewritten(self, rewrite: Rewrite, facts: tuple[Expr, ...]) -> Proof:
        """If it makes a gluing or takes one away, that is proved open by open."""
        proof, draft = Proof(), self.draft
        target, result = draft[rewrite.target], draft[rewrite.result]
        glue, whole = (result, target) if by_opens(rewrite) else (target, result)
        # An agreed gluing that is matched, and its sections not, stands for those sections.
        unfolded = {*rewrite.unfolded} & draft.nodes.keys()
        matched = (draft[name] for name in sorted(unfolded - {glue.name}) if self.is_agreed(name))
        agreed = [node for node in matched if unfolded.isdisjoint(node.args)]
        for node in agreed:
            unfolded.discard(node.name)
            self.of_glue(node, proof).theorems[gluing.GLUES] = None

        def compare(what: str, big: str, small: str, point: Callable[[Index], Index]) -> None:
            index = axes(len(shape := draft.types[small].shape))
            sides = [
                self._element(big, unfolded, point(index)),
                self._element(small, unfolded, index),
            ]
            for node in agreed:
                sides = [self._as_whole(side, node, node.name) for side in sides]
            self._equal(proof, f"{rewrite.rule}: {what}", facts, shape, *sides)

        if not isinstance(op := glue.op, Glue):
            compare("the open", target.name, result.name, tuple)
            return proof
        self.of_glue(glue, proof)
        for name, part, section in zip(op.atlas.names, op.atlas.opens, glue.args, strict=False):
            compare(f"open {name}", whole.name, section, partial(op.in_whole, part=part))
        local = gluing.COMMUTES in proof.theorems
        proof.theorems[gluing.COVERWISE if local else gluing.UNIQUE] = None
        self.agree(glue)
        return proof

    def _equal(
        self, proof: Proof, what: str, facts: tuple[Expr, ...], shape: Shape, *sides: Expr
    ) -> None:
        """That what is computed on an open is the restriction of what is computed on the whole."""
        whole, own = sides
        known, direct = _reads(whole), _reads(own)
        halos = [*self._halos(direct - known, known)]
        bases = Counter([*direct, *(halo.whole for halo in halos)])
        # The theorem is about one section of a tensor. Any others are spelled out.
        spelled = {halo.name: halo for halo in halos if bases[halo.whole] > 1}
        own = replace_reads(own, lambda x: spelled[x.name].source(x) if x.name in spelled else x)
        if only := {halo.whole: halo for halo in halos if halo.name not in spelled}:
            (goal,), _ = numbered(opaque(_reached(whole, inside(axes(len(shape)), shape), only)))
            claim = f"{what} has in its halo all that is read for it"
            proof.conditions.append(Obligation(KIND, claim, Query(facts, goal)))
            whole = replace_reads(whole, lambda x: only[x.name].read(x) if x.name in only else x)
            proof.theorems[gluing.COMMUTES] = None
        claim = f"{what} gives what the whole does"
        proof.conditions += equal_by(KIND, claim, facts, shape, whole, (), own, "exact")

    def _halos(self, names: set[str], known: set[str]) -> Iterator["_Halo"]:
        """Those of the names that are restrictions of known tensors."""
        for name in sorted(names & self.draft.nodes.keys()):
            starts, base = [0] * len(shape := self.draft.types[name].shape), name
            while self._key(base) not in known and isinstance(op := self.draft[base].op, Restrict):
                starts[op.axis], base = starts[op.axis] + op.ends[0], self.draft[base].args[0]
            if self._key(base) in known:
                yield _Halo(name, self._key(base), tuple(starts), shape)


def by_opens(rewrite: Rewrite) -> bool:
    """Whether its result is a new gluing, each of whose sections must be a part of the target."""
    last = rewrite.nodes[-1:]
    return rewrite.on_cover and any(x.name == rewrite.result and type(x.op) is Glue for x in last)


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
            own = _instance(gluing.REACHED, holds=lambda *_: held, tap=_any, halo=lambda *_: there)
        return own & all_of(visit(part, depth) for part in node.parts)

    return visit(root, 0)
