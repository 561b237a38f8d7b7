"""Checkpoints: loading, saving, and the way to and from a continuation."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tokitai_verify.errors import InputError
from tokitai_verify.frontend.lengths import whole
from tokitai_verify.room import no_memory
from tokitai_verify.storage import atomic_file
from tokitai_verify.training import tkp1
from tokitai_verify.training.config import SLOT_VECTORS, Config, parsed, spelled, with_checksum
from tokitai_verify.training.continuation import PLAIN, Continuation, complete
from tokitai_verify.training.paths import name_of
from tokitai_verify.training.progress import progress_in
from tokitai_verify.training.schema import ARRAYS, Cell, Schema, slot_cell
from tokitai_verify.training.tkp1 import Record
from tokitai_verify.training.values import U32, Shape, utf8

_Chunk = bytes | memoryview


def _places(schema: Schema) -> list[dict[str, Cell]]:
    """For each record, the cell that each of its vectors holds."""
    slots = list(zip(SLOT_VECTORS, schema.slots, strict=False))
    learned = [
        {"weight": Cell("parameters", path)} | {kind: slot_cell(slot, path) for kind, slot in slots}
        for path in schema.parameters
    ]
    return learned + [{"weight": Cell("component_state", path)} for path in schema.component_state]


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """All that a TKP1 file holds, ours or foreign."""

    step: int
    config: str = field(repr=False)
    records: Sequence[Record] = field(repr=False)
    _: KW_ONLY
    foreign: bool = False
    """Whether its config is mere text. It is, unless that is ours."""

    def __post_init__(self) -> None:
        utf8(self.config, "the config")
        records: Any = self.records
        if not isinstance(records, Sequence) or not all(isinstance(x, Record) for x in records):
            raise InputError("a checkpoint's records are a list of Record")
        whole(len(records), "the count of parameters", 0, tkp1.MAX_RECORDS)
        vars(self).update(step=whole(self.step, "the step", 0, U32), records=tuple(records))
        vars(self).update(foreign=not self._ours())

    def _ours(self) -> Config | None:
        """Parsed afresh, so that a caller may change what it is given."""
        return None if self.foreign else parsed(self.config, [x._outline for x in self.records])

    @cached_property
    def _shapes(self) -> dict[str, Shape]:
        return ours.shapes if (ours := self._ours()) else {}

    @property
    def metadata(self) -> Any:
        """What was given to the save. A foreign file has none."""
        return ours.metadata if (ours := self._ours()) else None

    @property
    def continuation(self) -> dict[str, dict[Any, Any]] | None:
        """Its arrays are views of the records'. A foreign file has none."""
        if not (ours := self._ours()):
            return None
        schema, plain = ours.schema, ours.continuation
        arrays = {slot_cell(c): np.array(plain["learner_state"][c]) for c in schema.counters}
        for record, place in zip(self.records, _places(schema), strict=True):
            arrays |= {cell: record._vectors[kind] for kind, cell in place.items()}
        found: dict[str, dict[Any, Any]] = {name: {} for name in ARRAYS}
        for cell, (_, shape) in schema.cells.items():
            found[cell.category][cell.key] = arrays[cell].reshape(shape)
        return found | {name: plain[name] for name in PLAIN}


Source = str | os.PathLike[str] | Checkpoint


def checkpoint_of(continuation: Continuation, metadata: Any = None) -> Checkpoint:
    """It shares the continuation's arrays."""
    schema, arrays = complete(continuation)
    counters = {name: int(arrays[slot_cell(name)]) for name in schema.counters}
    step = progress_in(continuation).steps
    records = [
        Record(
            name_of(place["weight"].key),
            step=counters.get("step", step),
            **{kind: arrays[cell] for kind, cell in place.items()},
        )
        for place in _places(schema)
    ]
    plain = {name: continuation[name] for name in PLAIN} | {"learner_state": counters}
    return Checkpoint(step, spelled(plain, metadata), records)


def _checksum(chunks: Iterable[_Chunk], move: Callable[[_Chunk], object]) -> int:
    """Move each chunk to or from a file, while a second thread sums those before it."""
    total, waiting, size = 0, list[_Chunk](), 0

    def add(batch: list[_Chunk]) -> None:
        nonlocal total
        for chunk in batch:
            total = zlib.crc32(chunk, total)

    with ThreadPoolExecutor(1) as beside:
        for chunk in chunks:
            move(chunk)
            waiting.append(chunk)
            if (size := size + len(chunk)) >= tkp1.CHUNK:
                beside.submit(add, waiting)
                waiting, size = [], 0
    add(waiting)
    return total


def _transfer(checkpoint: Checkpoint, move: Callable[[_Chunk], object]) -> str:
    """Move the file's bytes, and give the config that is right for them."""
    step, config, records = checkpoint.step, checkpoint.config, checkpoint.records
    if not checkpoint.foreign:
        blank = tkp1.chunks(step, with_checksum(config, 0), records)
        return with_checksum(config, _checksum(blank, move))
    for chunk in tkp1.chunks(step, config, records):
        move(chunk)
    return config


def _path_of(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InputError(f"a checkpoint's path must name a file, and {path!r:.80} does not")
    return Path(path)


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    if not os.path.isfile(_path_of(path)):  # noqa: PTH113  `Path.is_file` can raise
        raise InputError(f"there is no file {path}")
    try:
        with Path(path).open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except MemoryError:
        raise InputError(no_memory(f"the checkpoint {path}")) from None
    except InputError as error:
        raise InputError(f"cannot read the checkpoint {path}: {error}") from None


def load_checkpoint(path: str | os.PathLike[str], *, foreign: bool = False) -> Checkpoint:
    """Read a TKP1 file. With `foreign`, even our own config is mere text, and is not checked."""
    with reading(path) as file:
        step, config, outlines = tkp1.scan(file)
        foreign = foreign or not parsed(config, outlines)  # before anything is allocated
        checkpoint = Checkpoint(step, config, [x.allocated() for x in outlines], foreign=foreign)

        def read(chunk: _Chunk) -> None:
            if isinstance(chunk, bytes):
                file.seek(len(chunk), os.SEEK_CUR)
            elif file.readinto(chunk) != len(chunk):  # type: ignore[attr-defined]
                raise InputError("it was truncated while it was being read")

        file.seek(0)
        if _transfer(checkpoint, read) != config:
            raise InputError(
                "it does not match its checksum, so it is damaged; or another program has changed "
                "it, and then it must be read as foreign"
            )
    return checkpoint


def save_checkpoint(path: str | os.PathLike[str], checkpoint: Checkpoint | Continuation) -> None:
    """Write a checkpoint, or a whole continuation. The file is the old one until it is the new."""
    if not isinstance(checkpoint, Checkpoint):
        checkpoint = checkpoint_of(checkpoint)
    with atomic_file(_path_of(path)) as file:

        def write(chunk: _Chunk) -> None:
            # The advice sets the disk to work now, so the sync at the end has little left to do.
            if (size := file.write(chunk)) == tkp1.CHUNK:
                os.posix_fadvise(file.fileno(), file.tell() - size, size, os.POSIX_FADV_DONTNEED)

        config = _transfer(checkpoint, write)
        file.seek(tkp1.CONFIG_OFFSET)
        file.write(config.encode())


def opened(source: Source) -> Checkpoint:
    return source if isinstance(source, Checkpoint) else load_checkpoint(source)
