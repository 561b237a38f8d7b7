"""What a run was made on, and of which files."""

import hashlib
import os
import platform
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from tokitai_verify.errors import InputError, ToolchainError
from tokitai_verify.gate.project import Project
from tokitai_verify.provers import lean_install, solver
from tokitai_verify.provers.discharge import cores
from tokitai_verify.runtime import toolchain
from tokitai_verify.source import isa
from tokitai_verify.storage import PACKAGE, digest

_SNIFFED = 8000
"""Git takes a file for text if so many bytes at its start hold no zero."""
_LARGE = 2**24


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def machine() -> dict[str, str]:
    names, compiler = [platform.machine()], "none"
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        names += [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    with suppress(ToolchainError):
        compiler = toolchain.version(toolchain.compiler())
    return {
        "processor": names[-1],
        "cores": str(cores()),
        "vectors": isa.chosen().name,
        "tokitai": metadata.version("tokitai-verify"),
        "python": platform.python_version(),
        "z3": solver.name(),
        "lean": lean_install.VERSION,
        "compiler": compiler,
    }


def checksum(path: Path) -> str:
    """As `sha256sum` gives it."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def text_checksum(path: Path) -> str:
    """Text has the same one however its lines end, for a checkout may change that."""
    state = hashlib.sha256()
    try:
        with path.open("rb") as file:
            if b"\0" in file.read(_SNIFFED):
                return checksum(path)
            file.seek(0)
            for line in file:
                state.update(line.replace(b"\r\n", b"\n"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    return state.hexdigest()


def files_under(folder: Path) -> Iterator[Path]:
    """But for hidden ones, Python's caches and environments, and what cannot be read."""
    seen = set()
    for place, folders, names in os.walk(folder, followlinks=True):
        here = Path(place)
        seen.add(here.resolve())
        folders[:] = sorted(
            name
            for name in folders
            if name[0] != "." and name != "__pycache__" and (here / name).resolve() not in seen
            if not os.access(here / name / "pyvenv.cfg", os.F_OK)
        )
        files = (here / name for name in sorted(names) if name[0] != ".")
        yield from (file for file in files if os.access(file, os.R_OK) and file.is_file())


def files_named(project: Project, pattern: str) -> Iterator[Path]:
    """Those that it matches, and those in the folders that it matches."""
    for name in (n for n in project.matches(pattern) if "__pycache__" not in Path(n).parts):
        if (path := project.root / name).is_dir():
            yield from files_under(path)
        elif path.is_file():
            yield path


def _patterns(project: Project) -> Iterator[str]:
    """All that it names. Some may be hidden, or lie outside its root."""
    for check in (check for check in project.checks.values() if check.kind != "run"):
        yield from (*check.items, *check.trust)
    for each in project.measurements.values():
        yield from (each.file, each.stamp, *each.programs, *each.files)
    yield from (name for claim in project.claims.values() for name in claim.tests)


def _mark(file: Path) -> str:
    """A project may hold data that would take minutes to read."""
    status = file.stat()
    return f"{status.st_size} {status.st_mtime_ns}" if status.st_size > _LARGE else checksum(file)


def tree_digest(project: Project, reports: Collection[Path]) -> str:
    """Of a project's declarations and files, and of the code that checks them."""
    root, skipped = project.root, {path.resolve() for path in reports}
    named = {re.sub(r"(?<=\.py):.*|::.*", "", pattern) for pattern in _patterns(project)}
    files = {*files_under(root), *(f for pattern in named for f in files_named(project, pattern))}
    own = (f"{os.path.relpath(f, root)} {_mark(f)}" for f in files if f.resolve() not in skipped)
    code = map(checksum, files_under(PACKAGE))
    return digest(repr(replace(project, root=Path())), *code, *sorted(own))
