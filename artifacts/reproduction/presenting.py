"""From results to the files that a person opens: tables, plots and their index."""

import json
import re
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from reproduction.journal import GATE, Journal
from reproduction.plots import plotted
from reproduction.tables import TABLES, Row, as_csv
from tokitai_verify.storage import write_files

_SHOWN = 40
"""A longer table is only linked."""


def _text(value: object) -> str:
    return re.sub(r"[\\`*\[\]<>|&~]", r"\\\g<0>", " ".join(str(value).split()))


def _markdown(rows: list[Row]) -> str:
    keys = [*{key: 0 for row in rows for key in row}]
    lines = [[key.replace("_", " ") for key in keys], ["---"] * len(keys)]
    lines += [[_text(row.get(key, "")) for key in keys] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _counted(rows: list[Row], by: str, of: str) -> list[Row]:
    counts: dict[str, Counter[str]] = {}
    for row in rows:
        counts.setdefault(row[by], Counter())[row[of]] += 1
    columns = sorted({row[of] for row in rows})
    return [{by: name} | {key: own[key] for key in columns} for name, own in counts.items()]


def _digested(name: str, rows: list[Row]) -> list[Row]:
    """What the index shows of a table."""
    if name == "claims":
        standings = {row["claim"]: row["established"] for row in rows}
        counts = _counted(rows, "claim", "kind")
        return [row | {"established": "yes" if standings[row["claim"]] else "NO"} for row in counts]
    if name == "rules":
        families = [{"family": row["rule"].split(".")[0], "of": "rules"} for row in rows]
        return _counted(families, "family", "of")
    if name in (GATE, "support"):
        return _counted(rows, *(("check", "outcome") if name == GATE else ("target", "reached")))
    return rows if len(rows) <= _SHOWN else []


def _sections(
    journal: Journal, tables: dict[str, list[Row]], plots: Mapping[str, str]
) -> Iterator[str]:
    for name, table in TABLES.items():
        yield f"## {table.title}"
        if rows := tables.get(name):
            page = f", [the page]({GATE}/gate.html)" * (name == GATE)
            yield f"{len(rows):,} rows: [CSV](tables/{name}.csv), [JSON](tables/{name}.json){page}."
            if f"{name}.svg" in plots:
                yield f"![{table.title}](plots/{name}.svg)"
            elif shown := _digested(name, rows):
                yield _markdown(shown)
        steps = {step: journal.steps[step] for step in table.sources if step in journal.steps}
        yield "\n".join(
            f"- `{name}`: **{step.state}**: {_text(step.cause)}"
            for name, step in steps.items()
            if step.state != "measured"
        )


def _readable(journal: Journal) -> dict[str, Row]:
    """A result that no table can be made of is a failure of its step."""
    found = journal.found()
    for name in [*found]:
        try:
            for table in TABLES.values():
                table.rows({name: found[name]})
        except (LookupError, TypeError, AttributeError) as error:
            cause = f"its result cannot be read: {error!r}"
            journal.enter(name, replace(journal.steps[name], state="failed", cause=cause))
            del found[name]
    return found


def present(journal: Journal) -> Path:
    found, folder = _readable(journal), journal.folder
    tables = {name: rows for name, table in TABLES.items() if (rows := table.rows(found))}
    tables["steps"] = [
        {"step": name, "state": step.state, "seconds": step.seconds or "", "cause": step.cause}
        for name, step in journal.steps.items()
    ]
    files = {f"{name}.csv": as_csv(rows) for name, rows in tables.items()}
    files |= {f"{name}.json": json.dumps(rows, indent=1) + "\n" for name, rows in tables.items()}
    for part, own in (("tables", files), ("plots", plots := plotted(found))):
        shutil.rmtree(folder / part, ignore_errors=True)
        write_files(folder / part, own)
    caution = " The quick form takes a sample of the cases, in few rounds." * (
        journal.form == "quick"
    )
    parts = [
        f"# Tokitai, reproduced in the {journal.form} form",
        f"Everything here was measured by this run.{caution}\n"
        "[The manifest](manifest.json) has the versions, the hardware and the checksums.\n"
        "Each step's own result is in `results/`, and what it printed is in `logs/`.",
        _markdown(tables["steps"]),
        *_sections(journal, tables, plots),
    ]
    write_files(folder, {"index.md": "\n\n".join(filter(None, parts)) + "\n"})
    return folder / "index.md"
