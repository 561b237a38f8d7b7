"""Obligations beside their ledger entries, dealt out to the steps that gave rise to them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tokitai_verify.algebra.expr import Expr, is_true
from tokitai_verify.algebra.text import text
from tokitai_verify.checker.obligation import Obligation, Query
from tokitai_verify.ledger import DISCHARGING, Entry
from tokitai_verify.modes import spelled
from tokitai_verify.report.page import Evidence, Listing, Step

_READABLE = 300
"""A query of more terms, when those that it shares are written out, is given in SMT-LIB alone."""
_TRIVIAL = "# It came to True as the checker built it, as when two sides are the same expression."
_MEANINGS = {
    "rewrite": "a rule's result equals what it replaces",
    "lowering": "a kernel's stages equal the op's definition",
    "law": "a domain obeys a law that an equation needs",
    "theorem": "an equation follows from its laws",
    "range": "no operation on residues overflows",
    "binding": "buffers have the shapes that were proved for",
    "bounds": "every access lies in its buffer",
    "arithmetic": "no index overflows, and C's division is the proof's",
    "initialised": "a cell is written before it is read",
    "race": "an iteration or thread touches only the cells that it owns",
    "barrier": "a barrier parts two threads' accesses to a cell",
    "divergence": "all threads of a block reach each barrier, or none does",
    "alignment": "a wide access is aligned",
    "coverage": "every element of the output belongs to some thread",
    "invariant": "a buffer holds the element or partial sum that its witness names",
    "result": "every element of the output is stored, and equals the stages",
    "cover": "opens cover, and sections are read and compared at the right points",
    "constants": "the constants meet an equation's conditions",
    "derivative": "a rule has the Jacobian of the op's definition",
    "batching": "each member of a batch is the op's result on that member",
    "layout": "row-major offsets are in range and distinct",
    "rounding": "a float sum is within its error bound",
    "piece": "a value of B equals one of A, or a lemma of that holds",
    "guard": "B takes every size that A does, or two shapes are equal",
    "constant": "a constant of B is what an expression in constants comes to",
    "congruence": "the outputs are the same ops on equal values",
}


def _is_readable(roots: Iterable[Expr]) -> bool:
    pending = [*roots]
    for node in pending:
        pending += node.parts
        if len(pending) > _READABLE:
            return False
    return True


def statements(obligation: Obligation) -> list[Listing]:
    query = obligation.statement
    if not isinstance(query, Query):
        theorem = f"Tokitai.{query.theorem} {query.arguments}".strip()
        return [Listing(f"Lean: the type of {theorem}", spelled(query))]
    finite, listings = query.theory == "finite", []
    if finite or _is_readable([*query.hypotheses, query.goal]):
        lines = [*(f"given {text(each)}" for each in query.hypotheses), f"show  {text(query.goal)}"]
        lines += [_TRIVIAL] * is_true(query.goal)
        listings.append(Listing("Tried at every value" if finite else "Claim", "\n".join(lines)))
    return listings if finite else [*listings, Listing("SMT-LIB", spelled(query))]


class Docket:
    """All the evidence of one page. Each statement is given in full under one step."""

    def __init__(self, obligations: Sequence[Obligation], entries: Sequence[Entry]) -> None:
        """The first entries are those of the obligations. The checker made the others itself."""
        self.keys = [each.digest for each in obligations]
        self.keys += [f"entry {number}" for number in range(len(obligations), len(entries))]
        self.items: dict[str, Evidence] = {}
        self._placed: set[str] = set()
        for number, (key, entry) in enumerate(zip(self.keys, entries, strict=True)):
            if key not in self.items:
                source = obligations[number] if number < len(obligations) else entry
                found = entry.level, entry.prover, entry.seconds, entry.cached
                listings = statements(source) if isinstance(source, Obligation) else ()
                self.items[key] = Evidence(
                    f"o{len(self.items)}", source.kind, source.claim, source.span, *found, listings
                )

    def deal(self, step: Step, keys: Iterable[str]) -> Step:
        wanted = [key for key in dict.fromkeys(keys) if key in self.items]
        own = [self.items[key] for key in wanted if key not in self._placed]
        shared = [self.items[key] for key in wanted if key in self._placed]
        self._placed.update(wanted)
        weak = (each.level for each in (*own, *shared) if each.level not in DISCHARGING)
        return replace(step, own=own, shared=shared, flag=next(weak, step.flag))

    @property
    def left(self) -> list[str]:
        return [key for key in self.items if key not in self._placed]


@dataclass(frozen=True)
class Tally:
    kind: str
    level: str
    prover: str
    count: int
    seconds: float

    @property
    def meaning(self) -> str:
        return _MEANINGS.get(self.kind, "")


def tallies(entries: Iterable[Entry]) -> list[Tally]:
    """The most numerous first. A proof that serves several obligations is timed once."""
    alike = defaultdict(list)
    for entry in entries:
        alike[entry.kind, entry.level, entry.prover].append(entry)
    found = (
        Tally(*key, len(own), sum({each.key: each.seconds for each in own}.values()))
        for key, own in alike.items()
    )
    return sorted(found, key=lambda tally: (tally.level in DISCHARGING, -tally.count))
