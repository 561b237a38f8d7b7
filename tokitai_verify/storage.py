"""Atomic files, and the on-disk cache of plans, proofs and binaries."""

import fcntl
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path

from tokitai_verify.errors import InputError, ToolchainError

PACKAGE = Path(__file__).parent
_SEAL_BYTES = 64
_SECONDS_TO_LOCK = 60


def digest(*parts: str | bytes | memoryview) -> str:
    """SHA-256 of the parts, each prefixed by its length so that no two lists collide."""
    state = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        state.update(len(data).to_bytes(8, "little"))
        state.update(data)
    return state.hexdigest()


@cache
def code_digest(*folders: str) -> str:
    """A digest of the package's code under these folders, so that no entry outlives it."""
    files = sorted(file for folder in folders for file in (PACKAGE / folder).rglob("*.py"))
    return digest(*(file.read_bytes() for file in files))


def _prefix(path: Path) -> str:
    """Of the temporaries that are to become this file. Its own name may be too long to extend."""
    return f".{digest(path.name)[:16]}."


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f"{_prefix(path)}{os.urandom(8).hex()}.partial")
    try:
        with partial.open("x+b") as file:
            with suppress(OSError):  # where there are no locks, nothing is swept either
                fcntl.flock(file, fcntl.LOCK_EX)
            yield file
            file.flush()
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _sweep(path: Path) -> None:
    """Remove what killed writers left. A live one holds its lock from before its first byte."""
    for partial in path.parent.glob(f"{_prefix(path)}*.partial"):
        with suppress(OSError), partial.open("r+b") as file:
            seen = os.fstat(file.fileno())
            if seen.st_size or seen.st_mtime < time.time() - _SECONDS_TO_LOCK:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                partial.unlink()


def _sync(folder: Path) -> None:
    """A rename outlasts a power cut only once its folder is on the disk."""
    with suppress(OSError):  # some folders cannot be opened, and some file systems cannot do it
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Open a user's file for writing. It takes the place of `path` only once it is whole."""
    try:
        _sweep(target := path.resolve())
        with _replacing(target) as file:
            with suppress(OSError):  # a private file stays private
                shutil.copymode(target, file.name)
            yield file
            file.flush()
            os.fsync(file.fileno())
        _sync(target.parent)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def write_files(folder: Path, files: dict[str, str]) -> None:
    """Write text files into a user's folder, which is made if need be."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from error
    for name, text in files.items():
        with atomic_file(folder / name) as file:
            file.write(text.encode())


def cache_root() -> Path:
    """The folder that holds the cache and the Lean installation."""
    moved = os.environ.get("TOKITAI_CACHE")
    return Path(moved).expanduser().absolute() if moved else user_cache_path("tokitai")


@contextmanager
def writing_cache() -> Iterator[None]:
    """Report a failed write under the cache's folder as such."""
    try:
        yield
    except OSError as error:
        raise ToolchainError(
            f"cannot write to the cache at {cache_root()}: {error.strerror}; "
            "set TOKITAI_CACHE to a folder that you can write to"
        ) from error


def work_folder() -> tempfile.TemporaryDirectory[str]:
    """A folder for a tool to work in, removed afterwards."""
    return tempfile.TemporaryDirectory(prefix="tokitai-")


class Shelf:
    """One kind of cache entry.

    An entry ends in a digest of its key and contents, so one that is torn, damaged or filed
    under another key reads as absent. Writers rename whole files into place and need no lock.
    """

    def __init__(self, name: str) -> None:
        self.folder = cache_root() / "v1" / name

    def get(self, key: str) -> bytes | None:
        try:
            sealed = (self.folder / key).read_bytes()
        except OSError:
            return None
        data, seal = sealed[:-_SEAL_BYTES], sealed[-_SEAL_BYTES:]
        return data if seal == digest(key, data).encode() else None

    def put(self, key: str, data: bytes) -> None:
        with writing_cache():
            self.folder.mkdir(parents=True, exist_ok=True)
            with _replacing(self.folder / key) as file:
                file.write(data + digest(key, data).encode())
