"""The audit of a saved plan: it is proved again, and what it shows its readers must be true."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from tokitai_verify import signatures
from tokitai_verify.admission import Admitted, signed_entry
from tokitai_verify.checker.obligation import Obligation
from tokitai_verify.errors import InputError, RefutedError, ToolchainError, UnprovedError
from tokitai_verify.gate.findings import Finding, Outcome
from tokitai_verify.ledger import RELEASE_RECORD, SIGNATURE, Entry, Ledger
from tokitai_verify.plan import Options, Plan
from tokitai_verify.planfile import Saved, read_plan
from tokitai_verify.provers import lean
from tokitai_verify.provers.discharge import Effort, key_of

_FIELDS = ("key", "kind", "claim", "span", "level", "prover")
_SUMMARIES = ("format", "claim", "trusted", "rewrites", "runs", "device", "degradations")
_SHOWN_CHARACTERS = 100
_OTHER_KEYS = "its ledger lists just its obligations; the keys of another release are not compared"


def _signer(path: Path, trust: Sequence[Path]) -> Path | None:
    """The one of these keys that signed the file."""
    data, refusals = path.read_bytes() if trust else b"", []
    for key in trust:
        try:
            signatures.signer(data, key)
        except InputError as error:
            refusals.append(str(error).replace(str(key), key.name))
        else:
            return key
    if refusals:
        raise InputError(f"no trusted key signed it: {'; '.join(dict.fromkeys(refusals))}")
    return None


def _stored_entries(saved: Saved) -> list[Entry]:
    rows = [[row.get(name) for name in _FIELDS] for row in saved.ledger["entries"]]
    if not all(isinstance(value, str) for row in rows for value in row):
        raise InputError(f"ledger.json is damaged: an entry needs a text for {', '.join(_FIELDS)}")
    return [Entry(**dict(zip(_FIELDS, row, strict=True)), seconds=0.0) for row in rows]


def _named(entry: Entry) -> str:
    return f"[{entry.kind}] {entry.claim}" + f" (at {entry.span})" * bool(entry.span)


def _listing_fault(stored: Sequence[Entry], derived: Sequence[Entry]) -> str | None:
    has, needs = (Counter(map(_named, entries)) for entries in (stored, derived))
    lacking, foreign = [*(needs - has).elements()], [*(has - needs).elements()]
    if lacking and foreign:
        return (
            f"ledger.json has foreign entries in place of {len(lacking)} of the plan's own: it has "
            f"{foreign[0]}, and lacks {lacking[0]}"
        )
    if lacking:
        count = f"{len(lacking)} of the plan's {len(derived)} obligations"
        return f"ledger.json lacks an entry for {count}: {lacking[0]}"
    if foreign:
        return f"ledger.json has an entry that is no obligation of the plan: {foreign[0]}"
    for number, (entry, own) in enumerate(zip(stored, derived, strict=True)):
        if _named(entry) != _named(own):
            return f"ledger.json has entries swapped: entry {number} should be {_named(own)}"
    return None


def _expected(stored: Entry, own: Entry, obligation: Obligation | None) -> Entry:
    """What this code would have entered, had it asked the prover that the file names."""
    if obligation is None:
        return own
    if stored.prover.startswith(f"{SIGNATURE} "):
        return signed_entry(obligation, stored.prover.removeprefix(f"{SIGNATURE} "))
    if (stored.prover, own.prover) in ((RELEASE_RECORD, lean.NAME), (lean.NAME, RELEASE_RECORD)):
        level = "axiom" if stored.prover == RELEASE_RECORD else "proved"
        return replace(
            own, key=key_of(obligation, stored.prover), prover=stored.prover, level=level
        )
    if stored.prover.partition(" ")[0] == own.prover.partition(" ")[0]:
        return replace(own, key=key_of(obligation, stored.prover), prover=stored.prover)
    return own


def _evidence_faults(
    stored: Sequence[Entry], expected: Sequence[Entry], by_this_code: bool
) -> Iterator[str]:
    """A key also holds a digest of the provers' code, and for Lean of the library.

    If the file's writer had others, then none of that prover's keys can be computed here.
    """
    keys = {entry.key for entry in expected}
    comparable = {entry.prover for entry in stored if entry.key in keys}
    for entry, own in zip(stored, expected, strict=True):
        if (entry.level, entry.prover) != (own.level, own.prover):
            yield (
                f"ledger.json says {entry.level} by {entry.prover}, and not {own.level} by "
                f"{own.prover}, of {_named(own)}"
            )
        certain = by_this_code and own.prover not in (lean.NAME, RELEASE_RECORD)
        if entry.key != own.key and (certain or entry.prover in comparable):
            yield f"ledger.json has the key of another statement on {_named(own)}"


def _source_faults(stored: Mapping[str, bytes], printed: Mapping[str, str]) -> Iterator[str]:
    for name in sorted({*stored, *printed}):
        texts = (stored.get(name, b""), printed.get(name, "").encode())
        for number, pair in enumerate(zip_longest(*(text.split(b"\n") for text in texts)), 1):
            if pair[0] != pair[1]:
                has, needs = (
                    (line or b"").decode(errors="replace").strip()[:_SHOWN_CHARACTERS]
                    for line in pair
                )
                where = f"line {number} is {has!r}, and not {needs!r}"
                yield f"{name} is not the source of the proved kernels: {where}"
                break


def _summary_faults(stored: Mapping[str, Any], ledger: Ledger) -> Iterator[str]:
    """The parts of `ledger.json` that follow from its entries and from the plan."""
    own = json.loads(ledger.to_json())
    for part in (part for part in _SUMMARIES if stored.get(part) != own[part]):
        yield f"ledger.json misstates the plan's {part!r}"


def _compared(saved: Saved, admitted: Admitted, sources: Mapping[str, str]) -> tuple[str, bool]:
    """The first difference from what was derived here, and whether each key was computed."""
    stored, derived = _stored_entries(saved), admitted.ledger.entries
    if fault := _listing_fault(stored, derived):
        return fault, False
    # The checks of constants come last, and are no obligation of a prover.
    rows = zip_longest(stored, derived, admitted.derivation.obligations)
    expected = tuple(_expected(*row) for row in rows)
    faults = [
        *_evidence_faults(stored, expected, saved.by_this_code),
        *_summary_faults(saved.ledger, replace(admitted.ledger, entries=expected)),
        *_source_faults(saved.sources, sources),
    ]
    return faults[0] if faults else "", [e.key for e in stored] == [e.key for e in expected]


def _audit(path: Path, trust: Sequence[Path], effort: Effort) -> tuple[Outcome, str, list[str]]:
    saved = read_plan(path, _signer(path, trust))
    # The signer is not passed on, so its word does not stand in for the provers.
    plan = Plan(saved.model, saved.proposal, Options(saved.target, saved.numerics, effort=effort))
    if plan._admitted is None:
        raise UnprovedError("it runs the reference itself, so nothing is proved of it")
    shows = sorted({f"{entry.level} {entry.kind}" for entry in plan.ledger.entries})
    shows += ["signed"] * bool(saved.signer)
    fault, keyed = _compared(saved, plan._admitted, plan._sources())
    if not fault:
        return "passed", "" if keyed else _OTHER_KEYS, [*shows, "ledger"]
    if saved.by_this_code:
        return "failed", fault, []
    if saved.signer:
        return "passed", f"the trusted key vouches for another release's copies: {fault}", shows
    # Anyone can write in a file that another release made it, so that earns no pass.
    return (
        "unknown",
        "its kernels are proved, but it names another release as its writer, which may explain "
        f"that {fault}; save it again, or trust the key that signed it",
        [],
    )


def audit_plan(check: str, path: Path, *, trust: Sequence[Path], effort: Effort) -> Finding:
    """If `trust` names any key, one of them must have signed the plan."""
    start, shows = time.perf_counter(), list[str]()
    try:
        outcome, cause, shows = _audit(path, trust, effort)
    except (InputError, RefutedError) as error:
        outcome, cause = "failed", str(error).removeprefix(f"cannot open {path}: ")
    except OSError as error:
        outcome, cause = "failed", f"cannot read it: {error.strerror}"
    except (UnprovedError, ToolchainError) as error:
        outcome, cause = "unknown", str(error)
    seconds = round(time.perf_counter() - start, 2)
    return Finding(check, path.name, outcome, cause, seconds, shows=tuple(shows))
