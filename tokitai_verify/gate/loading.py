"""The Python files of a project, many of which are run in one process."""

from functools import cache
from pathlib import Path
from typing import Any

from tokitai_verify.frontend.programs import defined_in, file_and_name, model_of
from tokitai_verify.frontend.tracer import Program


@cache
def _run(path: Path, stamp: int) -> dict[str, Any]:
    return defined_in(path)


def held_by(path: Path, kind: type) -> dict[str, Any]:
    found = _run(path, path.stat().st_mtime_ns).items()
    return {name: value for name, value in found if isinstance(value, kind)}


def program_at(subject: Path) -> Any:
    """What `file.py[:name]` names. Any other file stands for itself."""
    path, name = file_and_name(subject)
    if path.suffix.lower() != ".py":
        return path
    held = held_by(path, Program)
    if name in held or (not name and len(held) == 1):
        return held[name or next(iter(held))]
    return model_of(subject)  # which says what the file has instead
