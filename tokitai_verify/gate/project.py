"""A project's `claims.toml`: what it checks, what it has measured, and what it claims."""

import glob
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from tokitai_verify.algebra.domains import NUMERICS
from tokitai_verify.defaults import DEFAULT_TIMEOUT
from tokitai_verify.errors import InputError
from tokitai_verify.gate.tables import Table, read_table
from tokitai_verify.kernel.devices import DEVICES

FORMAT = 1
USUAL_PLACES = ("claims.toml", "obligations/claims.toml")
MEASUREMENTS, CITED_TESTS, SECOND_OPINION = "measurements", "cited-tests", "cvc5"
"""The checks that every project has: of its stamps, of its claims' tests, and of z3's answers."""

_PROVING = ("timeout", "must_fail", "causes", "except")
_OPTIONS = {
    "proofs": ("release_record",),
    "rules": _PROVING,
    "kernels": (*_PROVING, "targets", "numerics", "cross_check"),
    "programs": (*_PROVING, "targets", "numerics", "cross_check"),
    "equiv": ("timeout", "must_fail", "causes", "numerics", "ranges"),
    "plans": ("timeout", "except", "trust"),
    "tests": (),
    "run": (),
    "measure": (),
}
"""Each kind of check, with the keys that it may have beside `full`."""
_SPEAKS_OF_SPEED = re.compile(r"\b(fast|faster|fastest|quicker|slower|speeds?|speed-?ups?)\b", re.I)

Part = TypeVar("Part")


@dataclass(frozen=True)
class Check:
    name: str
    kind: str
    items: tuple[str, ...]
    """Files, tests, measurements or the words of a command. For `equiv`, A, B, A, B and so on."""
    full: bool = False
    left_out: tuple[str, ...] = ()
    must_fail: bool = False
    causes: dict[str, str] = field(default_factory=dict)
    """For a case that must fail, by its name, words that the refutation must hold."""
    targets: tuple[str, ...] = ()
    numerics: tuple[str, ...] = ("real",)
    ranges: dict[str, Any] = field(default_factory=dict)
    cross_check: bool = True
    timeout: float = DEFAULT_TIMEOUT
    trust: tuple[str, ...] = ()
    release_record: bool = False


@dataclass(frozen=True)
class Measurement:
    name: str
    file: str
    run: tuple[str, ...]
    programs: tuple[str, ...]
    files: tuple[str, ...]
    targets: tuple[str, ...]
    needs: tuple[str, ...]
    """The packages that its command imports, as pip names them."""

    @property
    def stamp(self) -> str:
        return f"{self.file.removesuffix('.json')}.stamp.json"


@dataclass(frozen=True)
class Figure:
    """Bounds on a number in a measurement's file."""

    measurement: str
    at: tuple[str, ...]
    least: float | None
    most: float | None


@dataclass(frozen=True)
class Claim:
    name: str
    text: str
    scope: str
    assumptions: tuple[str, ...]
    non_claims: tuple[str, ...]
    theorems: dict[str, str]
    checks: tuple[str, ...]
    run_time: tuple[str, ...]
    tests: tuple[str, ...]
    figures: tuple[Figure, ...]
    of_speed: bool


@dataclass(frozen=True)
class Project:
    name: str
    root: Path
    pytest: tuple[str, ...]
    checks: dict[str, Check]
    measurements: dict[str, Measurement]
    claims: dict[str, Claim]

    def matches(self, pattern: str) -> list[str]:
        """The paths that it names, from the root. It may be a path with brackets in it."""
        if os.path.exists(self.root / pattern):  # noqa: PTH110 (it never raises)
            return [pattern]
        return sorted(glob.glob(pattern, root_dir=self.root, recursive=True))  # noqa: PTH207


def _pairs(table: Table) -> tuple[str, ...]:
    pairs = table.get("equiv", list)
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise table.error('equiv must be a list of pairs, such as [["a.onnx", "b.onnx"]]')
    return Table({"equiv": [each for pair in pairs for each in pair]}, table.place).texts("equiv")


def _check(name: str, table: Table) -> Check:
    if name in (MEASUREMENTS, CITED_TESTS, SECOND_OPINION):
        raise table.error(f"the name {name} is taken by a check that every project has")
    if len(kinds := [kind for kind in _OPTIONS if kind in table.held]) != 1:
        raise table.error(f"a check has just one of the keys {', '.join(_OPTIONS)}")
    keys = (kind := kinds[0], "full", *_OPTIONS[kind])
    for key in (key for key in table.held if key not in keys):
        raise table.error(f"{key!r} has no meaning here; the keys are {', '.join(keys)}")
    if not (items := _pairs(table) if kind == "equiv" else table.texts(kind)):
        raise table.error(f"{kind} is empty, so nothing would be checked")
    if (timeout := table.number("timeout")) is not None and timeout <= 0:
        raise table.error(f"timeout must be a positive number of seconds, not {timeout}")
    must_fail, causes = table.get("must_fail", bool, False), table.texts_by_name("causes")
    if causes and not must_fail:
        raise table.error("causes needs must_fail = true")
    for case in (case for case, words in causes.items() if not words.strip()):
        raise table.error(f"causes.{case} is empty, so any refutation would do")
    return Check(
        name,
        kind,
        items,
        table.get("full", bool, False),
        table.texts("except"),
        must_fail,
        causes,
        table.texts("targets", ("cpu", *DEVICES)),
        table.texts("numerics", NUMERICS) or ("real",),
        table.get("ranges", dict, {}),
        table.get("cross_check", bool, True),
        timeout or DEFAULT_TIMEOUT,
        table.texts("trust"),
        table.get("release_record", bool, False),
    )


def _measurement(name: str, table: Table) -> Measurement:
    file, targets = table.get("file", str), table.texts("targets", ("cpu", *DEVICES)) or ("cpu",)
    run, programs, files = map(table.texts, ("run", "programs", "files"))
    found = Measurement(name, file, run, programs, files, targets, table.texts("needs"))
    table.close()
    if not file.endswith(".json") or "\0" in file:
        raise table.error(f"file must be a .json, not {file!r}")
    if not found.run:
        raise table.error("run is missing: the command that writes the file")
    if not (found.programs or found.files):
        raise table.error("give the programs or files that it measures, or it could never be stale")
    return found


def _figure(table: Table) -> Figure:
    name, at = table.get("measurement", str), table.texts("at")
    steps = tuple(at[0].split(".")) if isinstance(table.held.get("at"), str) else at
    found = Figure(name, steps, table.number("least"), table.number("most"))
    table.close()
    if not steps or (found.least, found.most) == (None, None):
        raise table.error("a figure needs at, and least or most")
    return found


def _claim(name: str, table: Table) -> Claim:
    text = " ".join(table.get("text", str).split())
    found = Claim(
        name,
        text,
        " ".join(table.get("scope", str, "").split()),
        table.texts("assumptions"),
        table.texts("non_claims"),
        table.texts_by_name("theorems"),
        table.texts("checks"),
        table.texts("run_time"),
        table.texts("tests"),
        tuple(map(_figure, table.rows("figures"))),
        table.get("speed", bool, bool(_SPEAKS_OF_SPEED.search(text))),
    )
    table.close()
    return found


def _gathered(
    files: Iterable[Table], key: str, read: Callable[[str, Table], Part]
) -> dict[str, Part]:
    found: dict[str, Part] = {}
    for name, table in (each for file in files for each in file.tables(key).items()):
        if name in found:
            raise table.error("another file has this name too")
        found[name] = read(name, table)
    return found


def find_project(given: Path | None) -> Path:
    if given and not os.path.isdir(given):  # noqa: PTH112 (it never raises)
        return given
    for path in ((given or Path()) / name for name in USUAL_PLACES):
        if path.exists():
            return path
    raise InputError(
        f"there is no {' or '.join(USUAL_PLACES)} in {given or 'this folder'}; docs/gate.md has one"
    )


def load_project(path: Path) -> Project:
    top = read_table(path)
    if (version := top.get("format", int)) != FORMAT:
        raise InputError(f"{path} has format {version}; this release reads {FORMAT}")
    root = Path(os.path.realpath(path.parent / top.get("root", str, ".").replace("\0", "?")))
    if not os.path.isdir(root):  # noqa: PTH112
        raise top.error(f"there is no folder {root}")
    files = [top, *(read_table(root / name) for name in top.texts("include"))]
    project = Project(
        top.get("name", str, root.name),
        root,
        top.texts("pytest"),
        _gathered(files, "checks", _check),
        _gathered(files, "measurements", _measurement),
        _gathered(files, "claims", _claim),
    )
    for file in files:
        file.close()
    for check in (check for check in project.checks.values() if check.kind == "measure"):
        for name in (name for name in check.items if name not in project.measurements):
            raise InputError(f"{path}: [checks.{check.name}]: there is no measurement {name}")
    for claim in project.claims.values():
        for name in (n for n in claim.checks if n in project.checks and project.checks[n].full):
            raise InputError(
                f"{path}: [claims.{claim.name}] cites {name}, which runs only with --full; "
                "make it a measurement, and cite a figure of that"
            )
    if not (project.checks or project.claims or project.measurements):
        raise InputError(f"{path} has no checks and no claims, so nothing would be checked")
    return project
