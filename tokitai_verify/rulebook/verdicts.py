"""What came of a rule in each domain, as data and as text."""

from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from tokitai_verify.rulebook.language import GROUPS, REALS, RING
from tokitai_verify.rulebook.replaying import Counterexample

INAPPLICABLE = "inapplicable"
_NAMES = {REALS: "the reals", RING: "any commutative ring"}


@dataclass(frozen=True)
class Finding:
    """A rule's verdict in one domain."""

    verdict: str
    """`proved`, `refuted`, `unknown`, or `inapplicable` if the rule cannot be stated there."""
    covers: str = ""
    """The ranks and attributes that were judged."""
    cases: tuple[str, ...] = ()
    provers: tuple[str, ...] = ()
    obligations: int = 0
    counterexample: Counterexample | None = None
    reason: str = ""
    any_rank: bool = False
    goals: tuple[str, ...] = ()
    """The propositions of Lean that would make it proved."""

    @property
    def _detail(self) -> str:
        if self.verdict == "proved":
            return f", by {' and '.join(self.provers)}"
        return f" {self.counterexample}" if self.counterexample else f": {self.reason}"


@dataclass(frozen=True)
class RuleVerdict:
    """It prints as a line for each run of domains that fare alike."""

    rule: str
    span: str
    domains: dict[str, Finding]
    holds: tuple[str, ...]
    """The domains in which it is claimed."""
    fails: tuple[str, ...]
    """Those in which it is said to be false."""
    seconds: float = field(default=0.0, compare=False)

    @property
    def verdict(self) -> str:
        """`proved` if every domain that it speaks of came out as it says."""
        found = {self.domains[name].verdict for name in self.holds}
        denied = {self.domains[name].verdict for name in self.fails}
        if "refuted" in found or "proved" in denied:
            return "refuted"
        return "unknown" if "unknown" in found | denied else "proved"

    def _fate(self, name: str) -> tuple[object, ...]:
        """One counterexample is shown for the integers, one for the floats, and so on."""
        found = self.domains[name]
        family = next((group for group, names in GROUPS.items() if name in names), name)
        said = family if found.counterexample else found._detail
        return found.verdict, name in self.holds, name in self.fails, said

    def _line(self, names: list[str]) -> str:
        found, (first, *rest) = self.domains[names[0]], [_NAMES.get(n, n) for n in names]
        if found.verdict == INAPPLICABLE:
            return f"does not apply in {', '.join([first, *rest])}"
        if found.counterexample:
            line = f"refuted in {first}{found._detail}" + f"; and in {', '.join(rest)}" * bool(rest)
        else:
            line = f"{found.verdict} in {', '.join([first, *rest])}{found._detail}"
        if names[0] in self.fails:
            return f"{line} ({'as' if found.counterexample else 'not as'} the rule says)"
        return line + " (not claimed)" * (names[0] not in self.holds)

    def _lines(self) -> list[str]:
        judged = [name for name in self.domains if self.domains[name].verdict != INAPPLICABLE]
        runs = [list(names) for _, names in groupby(judged, self._fate)]
        runs += filter(None, [[name for name in self.domains if name not in judged]])
        lines = [*map(self._line, runs)]
        covered: dict[str, list[str]] = {}
        for name in judged:
            covered.setdefault(self.domains[name].covers, []).append(name)
        lines += (
            f"covers {what}" + f" (in {', '.join(names)})" * (len(covered) > 1)
            for what, names in covered.items()
        )
        return lines

    def __str__(self) -> str:
        return "\n  ".join([f"{self.rule} ({self.span}): {self.verdict}", *self._lines()])

    def _repr_html_(self) -> str:
        from tokitai_verify.display.cards import card

        return card(self.verdict, self.rule, {"at": [self.span], "by domain": self._lines()})

    def _facts(self) -> dict[str, Any]:
        domains = {
            name: {key: value for key, value in vars(found).items() if value}
            | ({"counterexample": str(found.counterexample)} if found.counterexample else {})
            for name, found in self.domains.items()
        }
        return vars(self) | {"verdict": self.verdict, "domains": domains}
