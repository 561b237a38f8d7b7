"""The search for a proof: inner values that look alike, and the small pieces between them."""

from collections import defaultdict
from contextlib import closing
from itertools import islice

from tokitai_verify.algebra.domains import TensorType
from tokitai_verify.algebra.expr import ZERO
from tokitai_verify.algebra.text import text
from tokitai_verify.algebra.viewed import Viewed
from tokitai_verify.equivalence.attempts import MAX_PIECE, Attempts, cuts
from tokitai_verify.equivalence.derivation import derive
from tokitai_verify.equivalence.likeness import Likeness
from tokitai_verify.equivalence.outcome import Outcome, Piece
from tokitai_verify.equivalence.pair import Pair
from tokitai_verify.equivalence.pieces import (
    FIRST,
    SECOND,
    Comparison,
    Witness,
)
from tokitai_verify.errors import RefutedError
from tokitai_verify.graph.custom import Opaque
from tokitai_verify.graph.graph import Graph, Node
from tokitai_verify.graph.indexing import Indices
from tokitai_verify.graph.leaves import Constant, Input
from tokitai_verify.graph.reductions import Max, Min
from tokitai_verify.graph.sparse import Columns, Pointers
from tokitai_verify.provers.discharge import Effort, Oracle, discharge

_CANDIDATES, _INNER_CUTS = 2, 2
_PATIENCE = 3
"""So many matches may fail in a row, since a larger piece may yet cover them."""


class _Stuck(Exception):
    """Values look alike and are not proved so. The first of them is to be taken as open."""

    def __init__(self, node: str) -> None:
        self.node = node


def _held(graph: Graph, label: str) -> str:
    """An output; or for a complex or quantised one, which z3 cannot hold, what it views."""
    node = graph.by_name[dict(graph.outputs)[label]]
    return node.args[0] if node.args and _is_viewed(graph.types[node.name]) else node.name


def _is_viewed(type: TensorType) -> bool:
    return isinstance(type.domain, Viewed)


class _Pass:
    """Over both programs. The `opened` nodes are matched even if that is not proved."""

    def __init__(
        self, pair: Pair, likeness: Likeness, attempts: Attempts, opened: set[str]
    ) -> None:
        self.likeness, self.attempts, self.opened = likeness, attempts, opened
        self.comparison = Comparison(pair)
        self.values = self.comparison.values
        self.witnesses: dict[tuple[int, str], tuple[Witness, ...]] = defaultdict(tuple)
        self.pieces: list[Piece] = []
        self.constant: list[bool] = []
        self.pending: dict[int, str] = {}

    def run(self, effort: Effort) -> None:
        comparison, graphs = self.comparison, self.comparison.graphs
        total = sum(len(graph.live) for graph in graphs)
        outputs = [[_held(graph, label) for graph in graphs] for label, _ in graphs[FIRST].outputs]
        for done, (side, node) in enumerate(comparison.nodes()):
            effort.progress("matching", done, total)
            if (number := comparison.of[side, node.name]) == len(self.constant):
                self._new(side, node, number)
            for first, second in outputs:
                if (side, second) == (SECOND, node.name):
                    self._output(node, comparison.of[FIRST, first])

    def _new(self, side: int, node: Node, number: int) -> None:
        args = self.values[number].args
        self.constant.append(not isinstance(node.op, Input) and all(self.constant[a] for a in args))
        worth = isinstance(node.op, Constant) or not self.constant[number]
        if not self.comparison.is_guarded(number):
            self._guard(node, number)
        elif side == SECOND and worth and not _is_viewed(self.values[number].type):
            self._match(node, number)
        if self.comparison.of[side, node.name] == number and self.values[number].unbounded:
            self._bounded(side, node, number)

    def _accept(self, side: int, node: Node, witness: Witness) -> None:
        self.witnesses[side, node.name] += (witness,)
        self.comparison.accept(side, node, witness)

    def _bounded(self, side: int, node: Node, number: int) -> None:
        """A pool's padding is infinite. Unless it is shown to end there, all after it may be."""
        values, cone = self.values, [number]
        if (
            not isinstance(node.op, Max | Min)
            or values[number].arg_types[0].shape[node.op.axis].free
        ):
            return
        for each in cone:
            cone += [a for a in values[each].args if values[a].unbounded and a not in cone]
            if len(cone) > MAX_PIECE // 4:
                return
        tries = [Witness("bounded", frozenset(filter(self.comparison.unfolds, cone)))]
        found = self.attempts.first(self.comparison, number, tries, needed=False)
        if isinstance(found, Witness):
            self._accept(side, node, found)

    def _guard(self, node: Node, number: int) -> None:
        reason = "only the second program has this size, which depends on data"
        if isinstance(node.op, Opaque):
            reason = f"the first program does not apply {node.op} to values that are shown equal"
        elif node.op.is_check:
            reason = "the first program does not check this overlap on values that are shown equal"
        elif isinstance(node.op, Pointers | Columns):
            reason = "the first program does not check this sparse structure"
        elif isinstance(node.op, Indices):
            alike = (self.comparison.of[FIRST, name] for name in self.likeness.to(node.name))
            for other in dict.fromkeys(n for n in alike if self.values[n].op == node.op):
                if not self._equal(node, other, needed=False):
                    return None
            tries = (Witness("indices", each) for each in cuts(self.comparison, {number}, set()))
            found = self.attempts.first(self.comparison, number, tries, needed=True)
            if isinstance(found, Witness):
                return self._accept(SECOND, node, found)
            reason = "its indices are not shown to be in range"
        return self.pieces.append(Piece("", node.name, reason))

    def _match(self, node: Node, number: int) -> None:
        found = dict.fromkeys(self.comparison.of[FIRST, n] for n in self.likeness.to(node.name))
        alike = [other for other in found if self.constant[other] == self.constant[number]]
        reasons = []
        for other in alike[:_CANDIDATES]:
            reasons.append(self._equal(node, other, needed=False))
            if not reasons[-1]:
                return
        if not alike:
            return
        large = len(self.values) > MAX_PIECE
        changed = self.constant[number] and not any(self.values[other].args for other in alike)
        if node.name in self.opened or (large and changed):
            self.pieces.append(Piece(self.values[alike[0]].node.name, node.name, reasons[0]))
            self._accept(SECOND, node, Witness("equal", frozenset(), alike[0], open=True))
        else:
            self.pending[number] = node.name
            if large and len(waiting := self._pending_under(number)) > _PATIENCE:
                raise _Stuck(waiting[0])

    def _pending_under(self, number: int) -> list[str]:
        values, cone = self.values, {number}
        for each in range(number, -1, -1):
            if each in cone and values[each].side == SECOND:
                cone.update(values[each].args)
        return [name for each, name in self.pending.items() if each in cone]

    def _output(self, node: Node, other: int) -> None:
        number = self.comparison.of[SECOND, node.name]
        if number == other or not (reason := self._equal(node, other, needed=True)):
            return
        if waiting := [name for name in self._pending_under(number) if name != node.name]:
            raise _Stuck(waiting[0])
        self.pieces.append(Piece(self.values[other].node.name, node.name, reason))

    def _equal(self, node: Node, other: int, *, needed: bool) -> str:
        """Why the node is not shown equal to the value; or nothing, if it now is."""
        comparison, number = self.comparison, self.comparison.of[SECOND, node.name]
        try:
            shapes = comparison.same_shape(other, number)
        except RefutedError:
            return "their types differ"
        if shapes and not self.attempts.holds(shapes):
            return "their shapes are not shown equal"
        found: Witness | str = Witness("equal", frozenset(), other)
        if ZERO not in self.values[number].type.shape:
            ways = islice(cuts(comparison, {other}, {number}), None if needed else _INNER_CUTS)
            tries = (Witness("equal", unfolded, other) for unfolded in ways)
            found = self.attempts.first(comparison, number, tries, needed=needed)
        if isinstance(found, str):
            return found
        self.pieces.append(Piece(self.values[other].node.name, node.name))
        self._accept(SECOND, node, found)
        return ""


def _searched(pair: Pair, attempts: Attempts, effort: Effort) -> _Pass:
    likeness, opened = Likeness(pair), set[str]()
    while True:
        try:
            (found := _Pass(pair, likeness, attempts, opened)).run(effort)
        except _Stuck as stuck:
            opened.add(stuck.node)
        else:
            return found


def prove(pair: Pair, effort: Effort) -> Outcome:
    """Whether it is proved is for `derive` and the provers to say, from the witnesses alone."""
    with closing(Oracle(effort.timeout)) as oracle:
        search = _searched(pair, attempts := Attempts(oracle), effort)
        unmet = [query for query in search.comparison.conditions() if not attempts.holds(query)]
    last = pair.second.graph.outputs[0][1]
    needs = (Piece("", last, f"the second program needs {text(query.goal)}") for query in unmet)
    derivation = derive(pair, search.witnesses, assumed=bool(unmet))
    entries = (*discharge(derivation.obligations, effort), *derivation.entries)
    pieces, leads = (*search.pieces, *needs, *derivation.jumps), tuple(attempts.leads)
    grounds = tuple(derivation.obligations), tuple(derivation.owners), derivation.values
    return Outcome(entries, pieces, derivation.complete, derivation.accepted, leads, *grounds)
