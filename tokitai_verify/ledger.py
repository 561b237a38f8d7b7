"""The ledger: which evidence stands behind each claim of a plan."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from tokitai_verify.algebra.laws import THEOREMS
from tokitai_verify.algebra.text import text
from tokitai_verify.checker.claims import REAL_LAWS
from tokitai_verify.checker.derivation import Step
from tokitai_verify.graph.graph import Graph

FORMAT = 1
DISCHARGING = frozenset({"proved", "derived", "checked", "axiom"})
"""The levels of evidence that admit a plan. `tested` and `assumed` do not."""
RELEASE_RECORD = "Lean, replayed at release"
SIGNATURE = "signed by key"
ON_CLUSTER = " on a cluster"
"""It ends the name of a prover whose verdict a cluster reported."""
CLUSTER = "the cluster's scheduler and workers, and the network to them"

_TRUSTED = (
    "the checker and the op definitions",
    "z3 and Lean",
    "the C printer, the instruction table and the thread pool",
    "the C compiler and the processor",
)
_TRUSTED_BY_KIND = {
    "derivative": "the table of derivatives, and the chain rule that joins the ops' rules",
    "batching": "the pass that joins the ops' vmap rules",
}
_TRUSTED_ON_GPU = ("the printer and tables for {0}", "the {0} compiler, driver and device")


class _OnUse:
    """A text that may be given as a function, to be spelled only if it is read."""

    def __get__(self, entry: object, owner: type) -> str | None:
        held = None if entry is None else vars(entry)["_text"]
        return held() if callable(held) else held

    def __set__(self, entry: object, held: Callable[[], str] | str | None) -> None:
        vars(entry)["_text"] = held


@dataclass(frozen=True)
class Entry:
    """The evidence for one obligation."""

    key: str
    """A digest of the statement, the definitions under it, and the prover with its version."""
    kind: str
    claim: str
    span: str
    level: str
    prover: str
    seconds: float
    """How long the proof took when it was made."""
    cached: bool = False
    statement: _OnUse = _OnUse()
    """The SMT-LIB or Lean text, kept in the `audited` mode and above."""


@dataclass(frozen=True)
class Ledger:
    """All that was shown of one program under one numerics."""

    program: str
    """The digest of the program, constants included."""
    numerics: str
    entries: tuple[Entry, ...]
    rewrites: tuple[Step, ...]
    runs: list[dict[str, Any]] = field(default_factory=list)
    """In the `audited` mode and above, a record of each call and of the checks made on it."""
    device: str = ""
    """`cuda` or `hip`, if the plan has kernels for a GPU."""
    degradations: tuple[str, ...] = ()
    """Where those kernels' instructions fall short of IEEE arithmetic."""
    fallbacks: list[str] = field(default_factory=list)
    """Under `target="auto"`, what runs on the CPU and why. It grows as calls meet new sizes."""

    @property
    def claim(self) -> str:
        if not self.entries:
            return "nothing: this plan runs the reference itself"
        given = ", if the kernels of its opaque ops are right" * self._has("opaque")
        if self.numerics == "exact":
            return f"equal to the program bit for bit{given}"
        return f"equal to the program over the reals{given}; rounding may differ"

    @property
    def unproved(self) -> tuple[str, ...]:
        """The claims that are only tested or assumed."""
        weak = (entry for entry in self.entries if entry.level not in DISCHARGING)
        return tuple(f"{entry.level}: {entry.claim} ({entry.span})" for entry in weak)

    @property
    def trusted(self) -> tuple[str, ...]:
        """What the claim rests on without proof."""
        if not self.entries:
            return ("the reference",)
        recorded = any(entry.prover == RELEASE_RECORD for entry in self.entries)
        remote = any(entry.prover.endswith(ON_CLUSTER) for entry in self.entries)
        signers = {entry.prover for entry in self.entries if entry.prover.startswith(SIGNATURE)}
        used = (THEOREMS.get(entry.claim) for entry in self.entries if entry.kind == "theorem")
        axioms = dict.fromkeys(text(axiom) for each in used if each for axiom in each.axioms)
        return (
            *_TRUSTED,
            *(f"the axiom {axiom}" for axiom in axioms),
            *(REAL_LAWS,) * any(entry.claim.endswith(REAL_LAWS) for entry in self.entries),
            *(_TRUSTED_BY_KIND[kind] for kind in _TRUSTED_BY_KIND if self._has(kind)),
            *(part.format(self.device) for part in _TRUSTED_ON_GPU if self.device),
            *(CLUSTER,) * remote,
            *("the release record of Lean's replay",) * recorded,
            *(f"that the provers accepted what was {signer}" for signer in signers),
        )

    @property
    def _verdict(self) -> str:
        return "proved" if self.entries and not self.unproved else "unknown"

    def _has(self, kind: str) -> bool:
        return any(entry.kind == kind for entry in self.entries)

    def counts(self) -> dict[tuple[str, str], int]:
        """The number of obligations of each kind that each prover discharged."""
        found = ((each.kind, each.prover) for each in self.entries if each.level in DISCHARGING)
        return dict(sorted(Counter(found).items()))

    def to_json(self) -> str:
        head = {"format": FORMAT, "claim": self.claim, "trusted": self.trusted}
        return json.dumps(head | asdict(self), indent=1)

    def _card(self, facts: dict[str, list[str]], *graphs: tuple[str, Graph]) -> str:
        from tokitai_verify.display.cards import Figure, Table, card

        rules = Counter(step.rule for step in self.rewrites)
        lines = facts | {
            "not proved": [*self.unproved],
            "rewrites": [", ".join(f"{rule} ×{n}" for rule, n in rules.items())] * bool(rules),
            "degraded": [*self.degradations, *self.fallbacks],
            "trusted": [*self.trusted],
        }
        rows = [(*key, count) for key, count in self.counts().items()]
        table = Table(("obligations", "discharged by", "count"), rows)
        claim = "proved in part " * bool(self.unproved) + self.claim
        return card(self._verdict, claim, lines, table, [Figure(*each) for each in graphs])

    def _repr_html_(self) -> str:
        return self._card({})

    def __str__(self) -> str:
        rows = [f"  {kind:<12}{n:>5}  {prover}" for (kind, prover), n in self.counts().items()]
        rows += [f"  {step.rule} at {step.span}" for step in self.rewrites]
        rows += [f"  degraded: {each}" for each in self.degradations]
        rows += [f"  {each}" for each in self.fallbacks]
        rows += [f"  NOT PROVED, but {each}" for each in self.unproved]
        head = f"{sum(self.counts().values())} obligations discharged; proved {self.claim}"
        return "\n".join([head, *rows, f"trusted: {'; '.join(self.trusted)}"])
