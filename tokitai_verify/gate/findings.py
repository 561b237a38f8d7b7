"""What a run of the gate found, and its file."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, is_dataclass
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from tokitai_verify.errors import InputError
from tokitai_verify.room import check_length

FORMAT = 1
Outcome = Literal["passed", "failed", "unknown", "skipped"]


@dataclass(frozen=True)
class Finding:
    """One theorem, rule, kernel, program, test or command, and what came of it."""

    check: str
    """The check that it belongs to."""
    name: str
    outcome: Outcome
    cause: str = ""
    """Why it did not pass; or what there is to add, such as how a wrong case was refuted."""
    seconds: float = 0.0
    digest: str = ""
    """Of a theorem: its statement, and the definitions under that."""
    shows: tuple[str, ...] = ()
    """What was seen on the way, such as `proved race` or `ran on cpu`, which claims may require."""


@dataclass(frozen=True)
class Support:
    """One piece of evidence that a claim requires."""

    kind: Literal["theorem", "check", "run time", "test", "figure"]
    name: str
    met: bool
    detail: str = ""
    """What was found; or, if it is not met, why."""


@dataclass(frozen=True)
class Standing:
    """A claim, with the evidence for and against it."""

    name: str
    text: str
    scope: str
    assumptions: tuple[str, ...]
    non_claims: tuple[str, ...]
    supports: tuple[Support, ...]

    @property
    def established(self) -> bool:
        return bool(self.supports) and all(each.met for each in self.supports)


def verdict_of(findings: Iterable[Finding], established: bool) -> str:
    outcomes = {finding.outcome for finding in findings}
    if "unknown" in outcomes and "failed" not in outcomes:
        return "unknown"
    whole = established and "passed" in outcomes and "failed" not in outcomes
    return "proved" if whole else "refuted"


@dataclass(frozen=True)
class GateReport:
    """A whole run."""

    project: str
    tree: str
    """A digest of the files that were checked, and of the code that checked them."""
    full: bool
    date: str
    seconds: float
    machine: dict[str, str]
    """The processor, and the versions of the provers and compilers."""
    findings: tuple[Finding, ...]
    claims: tuple[Standing, ...]
    only: tuple[str, ...] = ()
    """The checks that were asked for, if not all."""

    @property
    def verdict(self) -> str:
        return verdict_of(self.findings, all(claim.established for claim in self.claims))

    def facts(self) -> dict[str, Any]:
        claims = [asdict(claim) | {"established": claim.established} for claim in self.claims]
        return {"format": FORMAT, "verdict": self.verdict} | asdict(self) | {"claims": claims}


def _built(kind: Any, held: Any) -> Any:
    """Verdicts are left out, for they are computed again."""
    origin, parts = get_origin(kind), get_args(kind)
    if isinstance(kind, type) and is_dataclass(kind):
        own = get_type_hints(kind).items()
        return kind(**{name: _built(part, held[name]) for name, part in own})
    if origin is tuple and isinstance(held, list):
        return tuple(_built(parts[0], each) for each in held)
    if origin is dict and isinstance(held, dict):
        return {name: _built(parts[1], each) for name, each in held.items()}
    if held in parts if origin is Literal else type(held) in (kind, int if kind is float else kind):
        return held
    raise TypeError(f"{held!r:.60} is out of place")


def read_report(path: Path) -> GateReport:
    try:
        check_length(path)
        facts = json.loads(path.read_bytes())
        if facts["format"] != FORMAT:
            raise InputError(f"{path} has format {facts['format']}; this release reads {FORMAT}")
        report: GateReport = _built(GateReport, facts)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is not a report of the gate: {error!r}") from error
    return report
