"""Try each public op in each kind of domain on each target, and record how far it got.

An op is refused, or else proved, then compiled if the target's compiler is here, and then run
beside the reference if its hardware is. A step that fails is a fault, and the exit status is 1.
"""

import sys
from collections import Counter
from itertools import product

import results
from support_cases import CASES, DOMAINS, KINDS, public_ops
from support_table import TARGETS, UNTRIED
from support_trial import NUMERICS, Outcome, Target, outcomes, target_here

from tokitai_verify.provers.discharge import Effort
from tokitai_verify.provers.pool import spread

FORMAT = 1
QUICK_OPS = ("+", "*", "<", "exp", "where", "concat", "take", "sum", "cumsum")
QUICK_DOMAINS = ("f32", "GF(65521)")
TIMEOUT = 120


def _grouped(labels: dict[str, str]) -> dict[str, str]:
    """From each domain's label to each label's domains."""
    return {
        label: " ".join(domain for domain, own in labels.items() if own == label)
        for label in labels.values()
    }


def recorded(
    found: dict[tuple[str, str, str], Outcome], domains: list[str], targets: list[Target]
) -> dict:
    """`found` is by op, domain and target."""
    cells = {key: found.get(key, Outcome(UNTRIED)) for key in product(CASES, domains, TARGETS)}
    counts = Counter((target, outcome.reached) for (_, _, target), outcome in cells.items())
    faults = [
        dict(zip(("op", "domain", "target"), key, strict=True)) | vars(outcome)
        for key, outcome in cells.items()
        if outcome.is_fault
    ]

    def reached(op: str, domain: str) -> str:
        return " ".join(cells[op, domain, target].reached for target in TARGETS)

    def refusal(op: str, domain: str) -> str:
        own = (cells[op, domain, target] for target in TARGETS)
        return "; ".join(dict.fromkeys(each.reason for each in own if each.reached == "refused"))

    refusals = {op: _grouped({d: why for d in domains if (why := refusal(op, d))}) for op in CASES}
    steps = ("proved", "compiled", "run")
    return {
        "format": FORMAT,
        "numerics": NUMERICS,
        "targets": {t.name: {"compiler": t.compiler, "hardware": t.hardware} for t in targets},
        "domains": " ".join(domains),
        "headline": {
            "ops": len(CASES),
            "domains": len(domains),
            "faults": len(faults),
            **{f"{target}_refused": counts[target, "refused"] for target in TARGETS},
            **{
                f"{target}_{step}": sum(counts[target, later] for later in steps[place:])
                for target in TARGETS
                for place, step in enumerate(steps)
            },
        },
        "faults": faults,
        "ops": {op: _grouped({domain: reached(op, domain) for domain in domains}) for op in CASES},
        "refusals": {op: reasons for op, reasons in refusals.items() if reasons},
    }


def main() -> int:
    parser = results.parser(__doc__, "support.json")
    parser.add_argument("--ops", nargs="+", choices=CASES, metavar="OP")
    parser.add_argument("--domains", nargs="+", choices=DOMAINS)
    parser.add_argument("--targets", nargs="+", choices=TARGETS)
    given = results.parsed(parser, "ops", "domains", "targets")
    if missing := public_ops() - CASES.keys():
        sys.exit(f"support_cases.py has no case for {', '.join(sorted(missing))}")
    ops = tuple(given.ops or (QUICK_OPS if given.quick else CASES))
    domains = given.domains or (QUICK_DOMAINS if given.quick else KINDS)
    targets = [target_here(name) for name in given.targets or TARGETS]
    jobs = [(ops, domain, target) for target in targets for domain in domains]

    def progress(stage: str, done: int, total: int) -> None:
        print(f"{done} of {total} domains on targets", file=sys.stderr, flush=True)

    answers = spread(outcomes, jobs, Effort(TIMEOUT, progress=progress))
    found = {
        (op, domain, target.name): outcome
        for (_, domain, target), answer in zip(jobs, answers, strict=True)
        for op, outcome in answer.items()
    }
    record = recorded(found, list(dict.fromkeys([*KINDS, *domains])), targets)
    results.save(given.out, {"machine": results.machine(), **record})
    for fault in record["faults"]:
        print("FAULT: {op} in {domain} on {target}, once {reached}: {reason}".format(**fault))
    print(", ".join(f"{name} {count}" for name, count in record["headline"].items()))
    return 1 if record["faults"] else 0


if __name__ == "__main__":
    sys.exit(main())
