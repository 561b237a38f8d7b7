"""From the witnesses for the pieces to the obligations of an equivalence."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from tokitai_verify.algebra.expr import ZERO, App, Expr, Read, transform, walk
from tokitai_verify.algebra.text import text
from tokitai_verify.algebra.types import FLOATING, ROUNDINGS
from tokitai_verify.checker import claims
from tokitai_verify.checker.obligation import Obligation, require
from tokitai_verify.equivalence.constants import distances
from tokitai_verify.equivalence.outcome import Accepted, Piece
from tokitai_verify.equivalence.pair import Pair
from tokitai_verify.equivalence.pieces import (
    FIRST,
    SECOND,
    Comparison,
    Goal,
    Witness,
    has_definition,
)
from tokitai_verify.graph.covers import Compatible
from tokitai_verify.graph.graph import Draft, Node, axes
from tokitai_verify.ledger import Entry
from tokitai_verify.storage import digest

Witnesses = Mapping[tuple[int, str], tuple[Witness, ...]]
_CLAIMS = {
    "equal": "the second program's value is defined and equal wherever the first's is",
    "bounded": "no element is infinite",
    "indices": "the indices are in range",
}
_WHOLE = (SECOND, "")
_JUMPS = (*ROUNDINGS, "floor_divide", "remainder", "fmod", "equal", "convert")


@dataclass(frozen=True)
class Derivation:
    obligations: list[Obligation]
    entries: list[Entry]
    """For what the checker has seen to itself."""
    accepted: tuple[Accepted, ...]
    complete: bool
    """Whether the obligations, once discharged, show the programs equivalent."""
    jumps: tuple[Piece, ...]
    """Where an ulp in a constant could become a whole unit: `floor(x * c)` is no `floor(x / 3)`."""
    owners: list[tuple[int, str]]
    """For each obligation and then each entry, its side and node. Those of the whole have none."""
    values: Mapping[tuple[int, str], int]


def _jumps(root: Expr) -> set[Expr]:
    """The places at which a float becomes a whole number, or is tested for equality."""
    found = (n for n in walk(root) if isinstance(n, App) and n.op in _JUMPS)
    moves = (n for n in found if n.op != "convert" or n.type not in FLOATING)
    return {node for node in moves if node.args[0].type in FLOATING}


class _Inexact:
    """The second program's values that rest on a constant which is only near its expression."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison, self.draft = comparison, Draft(comparison.graphs[SECOND])
        self.values: set[int] = set()
        self.jumps: dict[str, Piece] = {}

    def follow(self, node: Node, *, accepted: bool) -> None:
        reached = any(self.comparison.of[SECOND, arg] in self.values for arg in node.args)
        if reached and self._may_jump(node):
            self.refuse(node)
        if reached or accepted:
            self.values.add(self.comparison.of[SECOND, node.name])

    def _may_jump(self, node: Node) -> bool:
        """An overlap may be checked for equality, and an opaque op may do anything."""
        if isinstance(node.op, Compatible):
            return not node.op.tolerance
        if not has_definition(node.op):
            return node.op.locality == "opaque"
        own = self.draft.operand(node.name, [node.name])
        return bool(_jumps(own.at(axes(len(own.type.shape)))))

    def refuse(self, node: Node) -> None:
        reason = "it rounds, or tests for equality, a value that rests on an inexact constant"
        self.jumps[node.name] = Piece("", node.name, reason)


def _spelled(exact: Expr, goal: Goal, comparison: Comparison) -> str:
    def named(node: Expr) -> Expr:
        if not isinstance(node, Read):
            return node
        value = comparison.values[goal.leaves[node.name]]
        return Read(f"{'AB'[value.side]}.{value.node.name}", node.index, node.type)

    return text(transform(exact, named))


def _piece(
    comparison: Comparison, number: int, witness: Witness, node: Node, inexact: _Inexact
) -> Iterator[Obligation | Accepted]:
    if witness.other is not None and (shapes := comparison.same_shape(witness.other, number)):
        yield Obligation("guard", "the two shapes are equal", shapes)
    if ZERO in comparison.values[number].type.shape:
        return
    claim = (goal := comparison.goal(number, witness)).claim
    if witness.stand_in is not None:
        require(witness.kind == "equal", "only an equation has stand-ins")
        for distance in distances(claim, witness.stand_in, goal.arrays):
            exact = _spelled(distance.exact, goal, comparison)
            require(distance.accepted, f"a constant is not {exact}")
            if distance.ulps and _jumps(claim.second) - _jumps(witness.stand_in):
                inexact.refuse(node)
            yield Accepted(node.name, exact, distance.ulps)
        claim = replace(claim, second=witness.stand_in)
    yield from claims.obligations("piece", _CLAIMS[witness.kind], claim, witness.proof)


def derive(pair: Pair, witnesses: Witnesses, *, assumed: bool = False) -> Derivation:
    """An open piece is followed like any other, and the derivation is then not complete.

    Nor is it if the second program's conditions on sizes are `assumed`.
    """
    comparison, entries, accepted, complete = Comparison(pair), [], list[Accepted](), not assumed
    needs = () if assumed else comparison.conditions()
    found = [Obligation("guard", "the second program takes the first's sizes", q) for q in needs]
    programs = (pair.first.graph.digest, pair.second.graph.digest, pair.numerics, repr(pair.ranges))
    inexact, owners, checkers = _Inexact(comparison), [_WHOLE] * len(found), list[tuple[int, str]]()
    for side, node in comparison.nodes():
        before = len(accepted)
        for witness in witnesses.get((side, node.name), ()):
            require(side == SECOND or witness.kind == "bounded", "the first program is changed")
            complete &= not witness.open
            number = comparison.of[side, node.name]
            for each in () if witness.open else _piece(comparison, number, witness, node, inexact):
                if isinstance(each, Obligation):
                    found.append(replace(each, span=node.span))
                    continue
                said = f"a constant is within {each.ulps:.3g} ulp of {each.exact}"
                key = digest(*programs, node.name, said)
                entries.append(Entry(key, "constant", said, node.span, "checked", "enumeration", 0))
                accepted += [each] * (each.ulps > 0)
            comparison.accept(side, node, witness)
        owners += [(side, node.name)] * (len(found) - len(owners))
        checkers += [(side, node.name)] * (len(entries) - len(checkers))
        if side == SECOND:
            inexact.follow(node, accepted=len(accepted) > before)
    complete &= not inexact.jumps
    labels, others = ({label for label, _ in graph.outputs} for graph in comparison.graphs)
    complete &= all(map(comparison.is_guarded, range(len(comparison.values))))
    complete &= labels == others and all(
        comparison.output(FIRST, label) == comparison.output(SECOND, label) for label in labels
    )
    if complete:
        said = "the outputs are the same ops on equal values"
        entries.append(
            Entry(digest(*programs), "congruence", said, "", "derived", "the checker", 0)
        )
    owners += checkers + [_WHOLE] * complete
    jumps = tuple(inexact.jumps.values())
    return Derivation(found, entries, tuple(accepted), complete, jumps, owners, comparison.of)
