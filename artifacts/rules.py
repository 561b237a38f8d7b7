"""Judge the catalogue in obligations/rules, each rule by itself and from an empty cache.

A true rule must say how it fares in the integers, the reals and the floats, and must fare so. A
false one must be refuted wherever it applies. Otherwise the exit status is 1. A whole run that
passes writes rules.json. For the times, run it on an idle machine: `make rules`.
"""

import json
import re
import statistics
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import results

import tokitai_verify as tv
from tokitai_verify.provers import lean_install
from tokitai_verify.provers.discharge import Effort
from tokitai_verify.provers.pool import empty_cache, spread
from tokitai_verify.rulebook.files import rules_in
from tokitai_verify.rulebook.language import GROUPS, REALS

FOLDER = Path(__file__).parent.parent / "obligations/rules"
RECORD = Path(__file__).with_suffix(".json")
FALSE = "false"
TIMEOUT = 60
_QUICK_STRIDE = 12
_RECORDED = (*GROUPS["integers"], REALS, *GROUPS["floats"])


def files():
    return [file for file in sorted(FOLDER.glob("*.py")) if file.stem != "vocabulary"]


@cache
def catalogue():
    """Each rule, by `family.name`."""
    return {f"{file.stem}.{rule.name}": rule for file in files() for rule in rules_in(file)}


def alone(name, effort):
    """Rules that are judged together share proofs, which would hide what each one costs."""
    with empty_cache():
        verdict = tv.check_rule(catalogue()[name], timeout=effort.timeout)
    print(f"{verdict.seconds:6.2f} s  {name}", file=sys.stderr, flush=True)
    return verdict


def fates(verdict):
    """The domains that have each verdict."""
    found = {}
    for name, finding in verdict.domains.items():
        found.setdefault(finding.verdict, []).append(name)
    return {word: " ".join(names) for word, names in found.items()}


def fault(name, verdict):
    applies = {d for d, finding in verdict.domains.items() if finding.verdict != "inapplicable"}
    if name.startswith(f"{FALSE}."):
        refuted = all(verdict.domains[domain].verdict == "refuted" for domain in applies)
        return None if refuted else "it is not refuted everywhere"
    if silent := sorted(applies.intersection(_RECORDED) - {*verdict.holds, *verdict.fails}):
        return f"it does not say how it fares in {', '.join(silent)}"
    return None if verdict.verdict == "proved" else "it does not fare as it says"


def row(verdict):
    findings = verdict.domains.values()
    examples = [f"{d} {f.counterexample}" for d, f in verdict.domains.items() if f.counterexample]
    return {
        "verdicts": fates(verdict),
        "covers": next(finding.covers for finding in findings if finding.covers),
        "provers": sorted({prover for finding in findings for prover in finding.provers}),
        "counterexample": min(examples, key=len, default=None),
        "seconds": round(verdict.seconds, 3),
    }


def summary(rows):
    true = {name: each for name, each in rows.items() if not name.startswith(f"{FALSE}.")}
    times = sorted(each["seconds"] for each in rows.values())

    def count(word, domain):
        return sum(domain in each["verdicts"].get(word, "").split() for each in true.values())

    return {
        "true": len(true),
        "false": len(rows) - len(true),
        "families": dict(Counter(name.partition(".")[0] for name in true)),
        "true_rules_by_domain": {
            domain: {word: count(word, domain) for word in ("proved", "refuted", "unknown")}
            for domain in ("i32", "u32", REALS, "f32", "ring")
        },
        "seconds": {
            "median": round(statistics.median(times), 3),
            "median_of_true": statistics.median([each["seconds"] for each in true.values()] or [0]),
            "longest": times[-1],
            "total": round(sum(times), 1),
        },
    }


def main():
    parser = results.parser(__doc__, RECORD.name)
    parser.add_argument("--only", default="", help="a regular expression for the rules' names")
    parser.add_argument("--workers", type=int, help="by default, one for each core")
    given, rows, faults = results.parsed(parser), {}, 0
    if not (names := [name for name in catalogue() if re.search(given.only, name)]):
        parser.error(f"no rule's name matches {given.only!r}")
    names = names[:: _QUICK_STRIDE if given.quick else 1]
    lean_install.ensure()
    verdicts = spread(alone, names, Effort(TIMEOUT, workers=given.workers))
    for name, verdict in zip(names, verdicts, strict=True):
        rows[name] = row(verdict)
        if problem := fault(name, verdict):
            faults += 1
            print(f"FAULT: {problem}\n{verdict}", file=sys.stderr, flush=True)
    print(json.dumps(found := summary(rows), indent=1))
    if not faults and not (given.only and given.out == given.committed):
        results.save(given.out, {"machine": results.machine(), **found, "rules": rows})
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
