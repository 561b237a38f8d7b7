"""C text to a loaded library, through the cache."""

import ctypes
import os
import platform
import shlex
import shutil
import subprocess
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from tokitai_verify.errors import ToolchainError
from tokitai_verify.provers import lean_install
from tokitai_verify.storage import Shelf, digest, work_folder

_LINK = ("-shared", "-fPIC", "-pthread", "-Wno-psabi", "-Wl,-O1")
_TIME_LIMIT = 600
_loaded: dict[str, ctypes.CDLL] = {}
_loading = threading.Lock()


def compiler() -> str:
    """The program that `CC` names, else the system's compiler, else the one that Lean brings."""
    if named := os.environ.get("CC"):
        # Options in CC could change what the text means, so it may name a program alone.
        if found := shutil.which(named):
            return found
        raise ToolchainError(f"CC must name a C compiler, without options, and {named!r} does not")
    for name in ("cc", "gcc", "clang"):
        if found := shutil.which(name):
            return found
    programs = lean_install.installed_programs()
    if programs and (programs / "cc").exists():
        return str(programs / "cc")
    raise ToolchainError("no C compiler was found; install gcc or clang, or name one in CC")


def _run(command: Sequence[str]) -> str:
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_TIME_LIMIT
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ToolchainError(f"the C compiler did not run: {error}") from error
    if done.returncode:
        raise ToolchainError(f"{shlex.join(command)} failed:\n{done.stderr[-2000:]}")
    return done.stdout


@cache
def version(program: str) -> str:
    return _run([program, "--version"]).partition("\n")[0]


def key_of(text: str, options: Sequence[str]) -> str:
    program = compiler()
    system = (platform.machine(), *platform.libc_ver())
    return digest(text, program, version(program), *system, *options, *_LINK)


def _build(text: str, options: Sequence[str], folder: Path) -> bytes:
    source, library = folder / "source.c", folder / "built.so"
    source.write_text(text)
    _run([compiler(), *options, *_LINK, str(source), "-o", str(library), "-lm"])
    return library.read_bytes()


def load(text: str, options: Sequence[str]) -> ctypes.CDLL:
    """It loads a private copy of the bytes that were verified, so the cache may change after."""
    key, shelf = key_of(text, options), Shelf("binaries")
    with _loading:
        if key not in _loaded:
            with work_folder() as folder:
                if (binary := shelf.get(key)) is None:
                    shelf.put(key, binary := _build(text, options, Path(folder)))
                (path := Path(folder) / f"{key}.so").write_bytes(binary)
                try:
                    _loaded[key] = ctypes.CDLL(str(path))
                except OSError as error:
                    raise ToolchainError(f"cannot load a kernel (see TMPDIR): {error}") from error
        return _loaded[key]
