"""The Python files of a project, many of which are run in one process."""

import sys
from functools import cache
from pathlib import Path
from typing import Any

from tokitai_verify.frontend.programs import defined_in, file_and_name, model_of
from tokitai_verify.frontend.tracer import Program
from tokitai_verify.rulebook.files import _modules_beside

_brought: dict[str, Path] = {}
"""The modules that files have imported from their own folder, with that folder."""


@cache
def _run(path: Path, stamp: int) -> dict[str, Any]:
    """Two folders may each have a `layers.py`, and a file must get the one beside it."""
    folder = path.parent.resolve()
    for name in [name for name, own in _brought.items() if own != folder]:
        del _brought[name]
        sys.modules.pop(name, None)
    before = set(sys.modules)
    try:
        return defined_in(path)
    finally:
        _brought.update(dict.fromkeys(_modules_beside(path).keys() - before, folder))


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
