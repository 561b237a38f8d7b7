"""Whether B may stand for A: the corpus, then the prover, and then the prover's leads."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tokitai_verify.algebra.types import MAX_SIZE
from tokitai_verify.checker.claims import REAL_LAWS
from tokitai_verify.defaults import DEFAULT_TIMEOUT
from tokitai_verify.equivalence import matching
from tokitai_verify.equivalence.counterexample import Counterexample
from tokitai_verify.equivalence.outcome import Accepted, Outcome, Piece
from tokitai_verify.equivalence.pair import Mismatch, Pair, paired
from tokitai_verify.equivalence.testing import Differential, Tester, shown
from tokitai_verify.errors import InputError, RefutedError, ToolchainError, UnprovedError
from tokitai_verify.graph.graph import Graph, Model
from tokitai_verify.ledger import CLUSTER, ON_CLUSTER, Entry
from tokitai_verify.plan import Options
from tokitai_verify.progress import bar_if_slow
from tokitai_verify.provers.discharge import Effort

_LISTED = 8
_CLAIMS = {
    "exact": "B equals A bit for bit",
    "real": "B is defined and equals A over the reals, wherever A is defined",
}
_TRUSTED = ("the tracer and the ONNX importer", "the checker and the op definitions", "z3")


@dataclass(frozen=True, eq=False)
class Equivalence:
    """It is true only if it is proved."""

    verdict: str
    """`proved`, `refuted` or `unknown`."""
    numerics: str
    testing: Differential
    conditions: tuple[str, ...] = ()
    """The ranges of sizes and inputs that the claim covers, where they are not all."""
    proved: tuple[Piece, ...] = ()
    open: tuple[Piece, ...] = ()
    accepted: tuple[Accepted, ...] = ()
    notes: tuple[str, ...] = ()
    """Why there is no answer, beside the open pieces."""
    entries: tuple[Entry, ...] = ()
    _graphs: tuple[Graph, ...] = field(default=(), repr=False)
    _outcome: Outcome | None = field(default=None, repr=False)
    """For reports: the two programs, and the pieces by their nodes' names."""

    def __bool__(self) -> bool:
        return self.verdict == "proved"

    @property
    def counterexample(self) -> Counterexample | None:
        return self.testing.counterexample

    @property
    def claim(self) -> str:
        exactly = ", with its rounded constants read as exact" * bool(self.accepted)
        return _CLAIMS[self.numerics] + exactly

    @property
    def worst_ulps(self) -> float:
        return max((each.ulps for each in self.accepted), default=0.0)

    @property
    def trusted(self) -> tuple[str, ...]:
        if not self.entries:
            return _TRUSTED[0], "the reference"
        return (
            *_TRUSTED,
            *[REAL_LAWS] * any(entry.claim.endswith(REAL_LAWS) for entry in self.entries),
            *[CLUSTER] * any(entry.prover.endswith(ON_CLUSTER) for entry in self.entries),
        )

    @property
    def _headline(self) -> str:
        if self.counterexample:
            return "B cannot stand for A"
        return self.claim if self else "no proof, and no counterexample"

    def _rows(self) -> list[tuple[str, str]]:
        counts = Counter(entry.prover for entry in self.entries)
        rows = [("for", "; ".join(self.conditions))]
        rows += [("pieces", f"{len(self.proved)} proved, {len(self.open)} open")]
        rows += _some("open", [f"{_between(piece)}: {piece.reason}" for piece in self.open])
        rows += _some("proved", [] if self else [*map(_between, self.proved)])
        rows += _some("note", list(self.notes))
        worst = sorted(self.accepted, key=lambda each: -each.ulps)
        if worst:
            rows += [
                ("constants", f"{len(worst)} accepted, at worst {self.worst_ulps:.3g} ulp off")
            ]
        rows += _some("accepted", [f"{each.ulps:.3g} ulp at {each.node}" for each in worst])
        rows += [("testing", self.testing._summary)]
        rows += [("evidence", ", ".join(f"{n} by {prover}" for prover, n in counts.items()))]
        rows += [("trusted", "; ".join(self.trusted) * bool(self.entries))]
        return [(name, said) for name, said in rows if said]

    def __str__(self) -> str:
        if self.counterexample:
            return str(self.testing)
        rows = (f"  {name:<11}{said}" for name, said in self._rows())
        return "\n".join([f"{self.verdict}: {self._headline}", *rows])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from tokitai_verify.display.cards import Figure, card

        found, facts = self.counterexample, defaultdict(list)
        for name, said in found._rows() if found else self._rows():
            facts[name].append(said)
        marks = [{name: "fault"} for name in found._names] if found and found._names else [{}, {}]
        figures = [*map(Figure, "AB", self._graphs, marks)]
        return card(self.verdict, found.reason if found else self._headline, facts, None, figures)


def _between(piece: Piece) -> str:
    return f"A's {piece.first} and B's {piece.second}" if piece.first else f"B's {piece.second}"


def _some(name: str, lines: list[str]) -> list[tuple[str, str]]:
    more = [f"and {len(lines) - _LISTED} more"] * (len(lines) > _LISTED)
    return [(name, line) for line in lines[:_LISTED] + more]


def _conditions(pair: Pair) -> tuple[str, ...]:
    sizes = (
        f"{size.min} <= {size.name}" + f" <= {size.max}" * (size.max < MAX_SIZE)
        for size in pair.first.graph.given_sizes
        if (size.min, size.max) != (0, MAX_SIZE)
    )
    return *sizes, *(f"{low} <= {label} <= {high}" for label, (low, high) in pair.ranges.items())


def _places(model: Model) -> dict[str, str]:
    return {node.name: node.span or str(node.op) for node in model.graph.nodes}


def _with_outcome(result: Equivalence, pair: Pair, outcome: Outcome) -> Equivalence:
    """Nodes are named by their places in the programs."""
    a, b = _places(pair.first), _places(pair.second)
    pieces = [Piece(a.get(p.first, ""), b.get(p.second, ""), p.reason) for p in outcome.pieces]
    return replace(
        result,
        proved=tuple(piece for piece in pieces if not piece.reason),
        open=tuple(piece for piece in pieces if piece.reason),
        accepted=tuple(replace(c, node=b.get(c.node, c.node)) for c in outcome.accepted),
        entries=outcome.entries,
        _outcome=outcome,
    )


def _searched(pair: Pair, effort: Effort) -> Equivalence:
    """A corpus that would take long waits until the prover has failed."""
    tester = Tester(pair)
    if not (waits := tester.is_slow):
        tester.test()
    result = Equivalence("unknown", pair.numerics, tester.result, _conditions(pair))
    if tester.found:
        return replace(result, verdict="refuted")
    try:
        outcome, notes = matching.prove(pair, effort), []
    except (RefutedError, UnprovedError, ToolchainError) as error:
        # The checker may refuse a query, or a witness. Only a replay refutes the pair.
        outcome, notes = Outcome((), (), False), [str(error)]
    result = _with_outcome(result, pair, outcome)
    if outcome.proved and pair.numerics == "real" and tester.result._is_vacuous:
        raise InputError("the corpus is empty, since A is undefined at every input; give ranges")
    if outcome.proved:
        return replace(result, verdict="proved")
    effort.progress("replaying", 0, 0)
    if waits:
        tester.test()
    notes += [] if tester.cases else tester.unreplayed[:1]
    tester.unreplayed.clear()
    tester.follow(outcome.leads, "a lead from the prover")
    if not tester.found and len(result.open) == 1:
        tester.isolate(next(piece for piece in outcome.pieces if piece.reason), outcome.leads)
    notes += [f"z3's candidate at {why}" for why in dict.fromkeys(tester.unreplayed)]
    verdict = "refuted" if tester.found else "unknown"
    return replace(result, verdict=verdict, testing=tester.result, notes=tuple(notes))


def decided(
    a: Any, b: Any, numerics: str, ranges: Mapping[str, Any] | None, effort: Effort
) -> Equivalence:
    Options(numerics=numerics, effort=effort)  # for its checks
    effort.progress("testing", 0, 0)
    try:
        pair = paired(a, b, numerics, ranges)
    except Mismatch as mismatch:
        pair = mismatch.unfit
        try:
            result = Equivalence("refuted", numerics, shown(mismatch))
        except UnprovedError as error:
            untested = Differential(numerics, None, 0, 0, 0, 0, 0)
            result = Equivalence("unknown", numerics, untested, notes=(str(error),))
    else:
        result = _searched(pair, effort)
    return replace(result, _graphs=(pair.first.graph, pair.second.graph))


def equiv(
    a: Any,
    b: Any,
    *,
    numerics: str = "real",
    ranges: Mapping[str, Any] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Equivalence:
    """Prove that `b` is defined and equal wherever `a` is, or find an input at which it is not."""
    with bar_if_slow() as bar:
        return decided(a, b, numerics, ranges, Effort(timeout, progress=bar))
