"""The record of `support.py`, as flat rows and as the tables of docs/support.md."""

from collections import Counter

TARGETS = ("cpu", "cuda", "hip")
UNTRIED = "untried"
_LETTERS = {"run": "R", "compiled": "C", "proved": "P", "refused": "-", UNTRIED: "?"}
_FAULT = "!"


def rows(record: dict) -> list[dict[str, str]]:
    """One for each op, domain and target."""
    faults = {(f["op"], f["domain"], f["target"]): f["reason"] for f in record["faults"]}
    refusals = {
        (op, domain): reason
        for op, reasons in record["refusals"].items()
        for reason, domains in reasons.items()
        for domain in domains.split()
    }
    return [
        {
            "op": op,
            "domain": domain,
            "target": target,
            "reached": reached,
            "refusal": refusals[op, domain] if reached == "refused" else "",
            "fault": faults.get((op, domain, target), ""),
        }
        for op, groups in record["ops"].items()
        for steps, domains in groups.items()
        for domain in domains.split()
        for target, reached in zip(TARGETS, steps.split(), strict=True)
    ]


def _code(text: str) -> str:
    return "`" + text.replace("`", "'").replace("|", "\\|") + "`"


def _table(heading: list[str], body: list[list[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *body]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _totals(record: dict, found: list[dict[str, str]]) -> str:
    body = []
    for target in TARGETS:
        here = record["targets"].get(target, {})
        proved, compiled, run, refused = (
            record["headline"][f"{target}_{step}"]
            for step in ("proved", "compiled", "run", "refused")
        )
        own = Counter(row["reached"] for row in found if row["target"] == target)
        body.append(
            [
                _code(target),
                str(refused),
                str(proved),
                f"{compiled}, by {here['compiler']}" if here.get("compiler") else "not tried",
                f"{run}, on {here['hardware']}" if here.get("hardware") else "not tried",
                str(own[UNTRIED]),
            ]
        )
    heading = ["Target", "Refused", "Proved", "Compiled", "Run on hardware", "Left out"]
    return _table(heading, body)


def _matrix(record: dict, found: list[dict[str, str]]) -> str:
    """Ops that fare alike in every domain share a row."""
    domains, marks = record["domains"].split(), dict[tuple[str, str], str]()
    for row in found:
        key, mark = (row["op"], row["domain"]), _FAULT if row["fault"] else _LETTERS[row["reached"]]
        marks[key] = marks.get(key, "") + mark
    alike: dict[tuple[str, ...], list[str]] = {}
    for op in record["ops"]:
        alike.setdefault(tuple(marks[op, domain] for domain in domains), []).append(op)
    body = [
        [" ".join(map(_code, ops)), *(each if each.strip("-") else "-" for each in cells)]
        for cells, ops in sorted(alike.items(), key=lambda pair: "".join(pair[0]).count("-"))
    ]
    return _table(["Ops", *map(_code, domains)], body)


def tables(record: dict) -> str:
    found = rows(record)
    parts = [_totals(record, found), _matrix(record, found)]
    faults = [
        [_code(row[key]) for key in ("op", "domain", "target", "reached", "fault")]
        for row in found
        if row["fault"]
    ]
    if faults:
        parts.append(_table(["Op", "Domain", "Target", "Last step", "Fault"], faults))
    return "\n\n".join(parts)
