"""Writes the measured figures into README.md and docs/, from the results in this folder.

What stands between `<!-- generated: NAME -->` and `<!-- end generated -->` comes from the Jinja
template `blocks/NAME.md`, in which each `X.json` of this folder is the variable `X`.
The same results give the tables and plots in `tables/`.
"""

import argparse
import json
import re
import statistics
import sys
import tomllib
from pathlib import Path
from typing import Any

import jinja2
import support_table
from reproduction.tables import TABLES, as_csv
from results import FOLDER, ROOT, processor

from tokitai_verify.storage import write_files

_MARK = re.compile(r"^<!-- (?:generated\b|end generated\b)", re.MULTILINE)
_BLOCK = re.compile(r"^(<!-- generated: ([\w-]+) -->\n)(.*?)(^<!-- end generated -->)", re.M | re.S)


class Fault(Exception):
    """A block cannot be made."""


def about(number: float) -> str:
    """To two figures, for a timing is no surer than that."""
    return f"{number:,.0f}" if number >= 9.95 else f"{number:#.2g}"


def _environment(folder: Path) -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder / "blocks"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.filters |= {
        "about": about,
        "processor": processor,
        "support_tables": support_table.tables,
        "fixed": lambda number, places=2: f"{float(number):,.{places}f}",
        "whole": lambda number: f"{float(number):,.0f}",
        "tiny": lambda number: re.sub("e-0", "e-", f"{float(number):.1e}"),
        "median": lambda numbers: statistics.median(numbers),
        "release": lambda version: version.partition("+")[0],
    }
    for path in folder.glob("*.json"):
        try:
            made.globals[path.stem] = json.loads(path.read_bytes())
        except ValueError as error:
            raise Fault(f"{path.name} is not JSON: {error}") from error
    made.globals["result"] = made.globals.get
    return made


def regenerated(root: Path = ROOT) -> dict[Path, tuple[str, list[str]]]:
    """Each page that is stale, with its right text and the names of its stale blocks."""
    environment, found, used = _environment(root / FOLDER.name), {}, set()

    def filled(match: re.Match[str]) -> str:
        opening, name, old, closing = match.groups()
        try:
            new = environment.get_template(f"{name}.md").render().strip() + "\n"
        except (jinja2.TemplateError, LookupError, TypeError, ValueError) as error:
            raise Fault(f"{page.name}: the block {name} cannot be made: {error!r}") from error
        used.add(f"{name}.md")
        stale.extend([name] * (new != old))
        return opening + new + closing

    for page in (*sorted(root.glob("*.md")), *sorted(root.glob("docs/*.md"))):
        text, stale = page.read_text(), list[str]()
        if len(_MARK.findall(text)) != 2 * len(_BLOCK.findall(text)):
            raise Fault(f"{page.name}: a generated block lacks its first or its last line")
        if (new := _BLOCK.sub(filled, text)) != text:
            found[page] = new, stale
    if unused := sorted({*environment.list_templates()} - used):
        raise Fault(f"no page has the block of {', '.join(unused)}")
    return found


def committed(root: Path = ROOT) -> dict[str, Any]:
    """Each measurement's result, if it has one."""
    declared = tomllib.loads((root / "obligations/measurements.toml").read_text())["measurements"]
    files = {name: root / each["file"] for name, each in declared.items()}
    return {name: json.loads(file.read_bytes()) for name, file in files.items() if file.exists()}


def stale_tables(root: Path = ROOT) -> dict[Path, tuple[str, list[str]]]:
    found, stale = committed(root), {}
    for name, table in TABLES.items():
        path = root / FOLDER.name / "tables" / f"{name}.csv"
        if table.committed and (rows := table.rows(found)):
            text = as_csv(rows)
            if not path.exists() or path.read_text() != text:
                stale[path] = text, [name]
    return stale


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail if one is stale")
    checking = parser.parse_args().check
    try:
        stale = regenerated() | stale_tables()
    except Fault as error:
        sys.exit(str(error))
    places = [
        f"{path.relative_to(ROOT)} ({', '.join(names)})" for path, (_, names) in stale.items()
    ]
    if checking and stale:
        sys.exit(f"stale or edited figures: {', '.join(places)}; run `python artifacts/figures.py`")
    for path, (text, _) in stale.items():
        write_files(path.parent, {path.name: text})
    if not checking:
        from reproduction.plots import plotted  # matplotlib is slow to load

        write_files(FOLDER / "tables", plotted(committed()))
    print(f"written: {', '.join(places)}" if stale else "every figure is current")


if __name__ == "__main__":
    main()
