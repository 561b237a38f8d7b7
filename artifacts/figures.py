"""Writes the measured figures into README.md and docs/, from the results in this folder.

What stands between `<!-- generated: NAME -->` and `<!-- end generated -->` comes from the Jinja
template `blocks/NAME.md`, in which each `X.json` of this folder is the variable `X`.
"""

import argparse
import json
import re
import statistics
import sys
from pathlib import Path
from typing import Any

import jinja2
from results import FOLDER, ROOT

from tokitai_verify.storage import write_files

_MARK = re.compile(r"^<!-- (?:generated\b|end generated\b)", re.MULTILINE)
_BLOCK = re.compile(r"^(<!-- generated: ([\w-]+) -->\n)(.*?)(^<!-- end generated -->)", re.M | re.S)


class Fault(Exception):
    """A block cannot be made."""


def processor(result: dict[str, Any]) -> str:
    cpu = result["machine"]["cpu"]
    name = re.sub(r"\((R|TM)\)| Processor", "", cpu["model name"] or "an unnamed processor")
    model = f" (family {cpu['cpu family']}, model {cpu['model']})" if cpu["model"] else ""
    return f"{result['machine']['cores']} cores of {name}{model}"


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
        "fixed": lambda number, places=2: f"{number:,.{places}f}",
        "whole": lambda number: f"{number:,.0f}",
        "tiny": lambda number: re.sub("e-0", "e-", f"{number:.1e}"),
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail if one is stale")
    checking = parser.parse_args().check
    try:
        pages = regenerated()
    except Fault as error:
        sys.exit(str(error))
    places = [
        f"{page.relative_to(ROOT)} ({', '.join(names)})" for page, (_, names) in pages.items()
    ]
    if checking and pages:
        sys.exit(f"stale or edited figures: {', '.join(places)}; run `python artifacts/figures.py`")
    for page, (text, _) in pages.items():
        write_files(page.parent, {page.name: text})
    print(f"written: {', '.join(places)}" if pages else "every figure is current")


if __name__ == "__main__":
    main()
