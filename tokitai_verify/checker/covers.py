"""Gluings, checks of overlaps, and the rewrites that rest on them.

A gluing is `agreed` if its sections are known to be compatible: the program checks each overlap
with no tolerance, or each section was proved to be the restriction of one tensor.
"""

from collections.abc import Callable, Container
from functools import partial

from tokitai_verify.algebra import gluing
from tokitai_verify.algebra.expr import (
    Const,
    Expr,
    Read,
    Var,
    equal,
    implies,
    inside,
    replace_reads,
    same_index,
    select,
    substitute,
)
from tokitai_verify.algebra.opens import Index
from tokitai_verify.checker.equality import equal_by
from tokitai_verify.checker.halos import KIND, Evidence, element, instance, key, on_open, reads
from tokitai_verify.checker.obligation import Obligation, require
from tokitai_verify.checker.proposal import Rewrite
from tokitai_verify.graph.covers import Compatible, Glue, has_covers
from tokitai_verify.graph.graph import Draft, Graph, Node, axes
from tokitai_verify.graph.leaves import Constant
from tokitai_verify.storage import digest


def standing(graph: Graph) -> list[str]:
    """Its roots. A rule on covers may leave a value unread, but never its guards."""
    guards = (node.name for node in graph.live if node.demands and not node.op.is_check)
    return [*graph.roots, *guards] if has_covers(graph.nodes) else graph.roots


def _owned(proof: Evidence, op: Glue) -> None:
    atlas, point = op.atlas, axes(len(op.atlas.shape))

    def holds(owner: Expr, n: int, place: Index) -> Expr:
        there = same_index(atlas.opens[n].point(place, atlas.shape), point)
        return equal(owner, n) & inside(place, atlas.opens[n].lengths) & there

    goal = instance(
        substitute(gluing.OWNED, {gluing.COUNT.name: Const(len(atlas.opens))}),
        owner=lambda _: atlas.owned(point, lambda n, _: Const(n)),
        holds=lambda owner, _: atlas.owned(point, partial(holds, owner)),
    )
    claim = "the opens cover the space, and each point is taken from its place in its owner"
    proof.at_points(claim, tuple(map(Const, atlas.shape)), goal, atlas.tables)


def of_new(node: Node) -> list[Obligation]:
    """A gluing whose opens do not cover would read its last section outside that one's shape."""
    proof = Evidence()
    for op in node.op.members:
        if isinstance(op, Glue):
            _owned(proof, op)
    return proof.obligations


def of_check(op: Compatible) -> Evidence:
    """It compares the sections at each point that they share, and at no two different points."""
    proof, whole, k = Evidence({gluing.OBSTRUCTED: None}), op.atlas.shape, axes(len(op.atlas.shape))
    (first, second), point = op.atlas.opens, op.overlap.point(k, whole)

    def holds(which: Expr, _: Expr) -> Expr:
        own, places = [*zip(op.atlas.opens, op.places, strict=True)][which == gluing.SECOND]
        place = places.point(k, own.shape)
        return inside(place, own.lengths) & same_index(own.point(place, whole), point)

    listed = [part for part in (first, second, op.overlap, *op.places) if part.listed]
    names = "opens {} and {} are compared".format(*op.atlas.names)
    goal = instance(gluing.SHARED, holds=holds)
    proof.at_points(f"{names} point for point", op.overlap.lengths, goal, (x.table for x in listed))
    members = (part.holds(k, whole) for part in (first, second, op.overlap))
    (a, b, both), tables = zip(*members, strict=True)
    claim, space = f"{names} wherever they overlap", tuple(map(Const, whole))
    proof.at_points(claim, space, implies(a & b, both), filter(None, tables))
    return proof


class Gluings:
    def __init__(self, source: Graph, draft: Draft) -> None:
        self.draft, self.checks = draft, source.checks
        self._facts = tuple(x for x in source.size_facts if x.free.isdisjoint(source.binds))
        self.waived: set[str] = set()
        self._relied_on = False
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

    def of_glue(self, node: Node, proof: Evidence | None = None) -> Evidence:
        """The conditions on its cover. If it is agreed, it is the one gluing of its sections."""
        op = node.op
        assert isinstance(op, Glue)
        theorems = (gluing.GLUES, gluing.UNIQUE) * self.is_agreed(node.name)
        _owned(proof := proof or Evidence(dict.fromkeys(theorems)), op)
        if op.atlas.is_listed:
            table = self.draft[node.args[-1]].op
            fits = isinstance(table, Constant) and table.digest == op.atlas.slots.digest
            require(fits, f"{node.name} is given another table than that of its cover")
        return proof

    def _as_whole(self, root: Expr, family: Node, whole: str) -> Expr:
        """Compatible sections are the restrictions of their gluing."""
        op = family.op
        assert isinstance(op, Glue | Compatible)
        opens = dict(zip((key(self.draft, x) for x in family.args), op.atlas.opens, strict=False))

        def glued(read: Read) -> Expr:
            if read.name not in opens:
                return read
            return Read(whole, op.in_whole(read.index, opens[read.name]), read.type)

        return replace_reads(root, glued)

    def waiver(self, name: str, unfolded: Container[str]) -> Evidence:
        """The check passes whenever the earlier ones do."""
        check, names = self.draft[name], [node.name for node in self.checks]
        require(name in names, f"{name} is no check of the program's")
        # Such a rewrite could make an earlier check's operands these, and so argue in a circle.
        require(not self._relied_on, f"{name} is left out after a rewrite that may rest on it")
        op = check.op
        assert isinstance(op, Compatible)
        proof, shape = Evidence(), self.draft.types[name].shape
        index, other = axes(len(shape)), tuple(Var(f"j{n}") for n in range(len(op.atlas.shape)))
        indices = index, op.with_space(index, other)
        pairs = zip(check.args, indices, strict=True)
        sides = [element(self.draft, arg, unfolded, at) for arg, at in pairs]
        for earlier in self.checks[: names.index(name)]:
            exact = isinstance(earlier.op, Compatible) and not earlier.op.tolerance
            if exact and reads(*sides).issuperset(key(self.draft, x) for x in earlier.args):
                sides = [self._as_whole(side, earlier, digest(earlier.name)) for side in sides]
                proof.theorems[gluing.GLUES] = None
        shared = same_index(*map(op.in_whole, indices, op.atlas.opens))
        shared &= inside(other, op.atlas.opens[1].lengths)
        first, last = (select(shared, side, Var("elsewhere", side.type)) for side in sides)
        claim = "the sections over opens {} and {} agree".format(*op.atlas.names)
        proof.conditions += equal_by(KIND, claim, self._facts, shape, first, (), last, "exact")
        return proof

    def rewritten(self, rewrite: Rewrite, facts: tuple[Expr, ...]) -> Evidence:
        """If it makes a gluing or takes one away, that is proved open by open."""
        proof, draft = Evidence(), self.draft
        target, result = draft[rewrite.target], draft[rewrite.result]
        glue, whole = (result, target) if by_opens(rewrite) else (target, result)
        # An agreed gluing that is matched, and its sections not, stands for those sections.
        unfolded = {*rewrite.unfolded} & draft.nodes.keys()
        matched = (draft[name] for name in sorted(unfolded - {glue.name}) if self.is_agreed(name))
        agreed = [node for node in matched if unfolded.isdisjoint(node.args)]
        self._relied_on |= bool(agreed)
        for node in agreed:
            unfolded.discard(node.name)
            self.of_glue(node, proof).theorems[gluing.GLUES] = None

        def compare(what: str, big: str, small: str, point: Callable[[Index], Index]) -> None:
            index = axes(len(shape := draft.types[small].shape))
            sides = [
                element(self.draft, big, unfolded, point(index)),
                element(self.draft, small, unfolded, index),
            ]
            for node in agreed:
                sides = [self._as_whole(side, node, node.name) for side in sides]
            on_open(proof, draft, f"{rewrite.rule}: {what}", facts, shape, *sides)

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


def by_opens(rewrite: Rewrite) -> bool:
    """Whether its result is a new gluing, each of whose sections must be a part of the target."""
    last = rewrite.nodes[-1:]
    return rewrite.on_cover and any(x.name == rewrite.result and type(x.op) is Glue for x in last)
