"""What a run was made on, and of which files."""

import hashlib
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from tokitai_verify.errors import InputError, ToolchainError
from tokitai_verify.provers import lean_install, solver
from tokitai_verify.provers.discharge import cores
from tokitai_verify.runtime import toolchain
from tokitai_verify.source import isa
from tokitai_verify.storage import code_digest, digest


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


def files_under(folder: Path, skipped: Path | None = None) -> Iterator[Path]:
    """But for hidden ones, Python's caches and environments, and what cannot be read."""
    for place, folders, names in os.walk(folder):
        here = Path(place)
        folders[:] = sorted(
            name
            for name in folders
            if name[0] != "." and name != "__pycache__" and here / name != skipped
            if not os.access(here / name / "pyvenv.cfg", os.F_OK)
        )
        files = (here / name for name in sorted(names) if name[0] != ".")
        yield from (file for file in files if os.access(file, os.R_OK) and file.is_file())


def tree_digest(root: Path, skipped: Path) -> str:
    """Of a project's files, and of the code that checks them."""
    files = files_under(root, skipped.resolve())
    return digest(code_digest(""), *(f"{f.relative_to(root)} {checksum(f)}" for f in files))
