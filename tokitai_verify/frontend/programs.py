"""A program in any of its forms, as a model."""

import os
import runpy
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from tokitai_verify.errors import InputError
from tokitai_verify.frontend.siblings import beside
from tokitai_verify.frontend.tracer import Program, last_line
from tokitai_verify.graph.graph import Model
from tokitai_verify.room import check_length, no_memory


def model_of(program: Any) -> Model:
    if isinstance(program, Model):
        return program
    if isinstance(program, Program):
        return program._model
    if isinstance(program, str | os.PathLike):
        return _from_file(Path(program))
    if (onnx := sys.modules.get("onnx")) and isinstance(program, onnx.ModelProto):
        from tokitai_verify.frontend.onnx.model import parsed

        return parsed(program).imported()
    raise InputError(
        f"a program is a @tv.program, a path or an onnx.ModelProto, not a {type(program).__name__}"
    )


def file_and_name(path: Path) -> tuple[Path, str]:
    """From `file.py:name`, or from a file's own path."""
    stem, mark, name = path.name.rpartition(".py:")
    path, name = (path.with_name(f"{stem}.py"), name) if mark else (path, "")
    if not os.path.isfile(path):  # noqa: PTH113 (unlike `Path.is_file`, it never raises)
        raise InputError(f"there is no file {path}")
    return path, name


def _from_file(path: Path) -> Model:
    path, name = file_and_name(path)
    if path.suffix.lower() == ".py":
        return _from_python(path, name)
    if path.suffix.lower() in (".onnx", ".onnxtxt"):
        from tokitai_verify.frontend.onnx.model import read_onnx

        return read_onnx(path).imported()
    raise InputError(f"{path} is not a program: give a .onnx, .onnxtxt, .tkplan or file.py[:name]")


def _described(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return no_memory("what this makes")
    if isinstance(error, RecursionError):
        return f"calls are nested past Python's limit of {sys.getrecursionlimit()}"
    return f"{type(error).__name__}: {error}"


def defined_in(path: Path) -> dict[str, Any]:
    """The file is run as Python runs a script, and what it prints goes to standard error."""
    check_length(path)
    try:
        with beside(path), redirect_stdout(sys.stderr):
            return runpy.run_path(str(path))
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        line = last_line(error, str(path))
        raise InputError(f"{path}{line}: {_described(error)}") from error


def _from_python(path: Path, name: str) -> Model:
    programs = {key: value for key, value in defined_in(path).items() if isinstance(value, Program)}
    if name in programs or (not name and len(programs) == 1):
        return programs[name or next(iter(programs))]._model
    if not programs:
        raise InputError(f"{path} defines no @tv.program")
    raise InputError(
        f"name one of the programs in {path}, as {path.name}:NAME: {', '.join(programs)}"
    )
