"""The bytes of a TKP1 file. What its config means is for `checkpoint.py`."""

import os
import struct
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import BinaryIO, NamedTuple

import numpy as np

from tokitai_verify.algebra.arrays import in_domain
from tokitai_verify.algebra.domains import f32
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.lengths import whole
from tokitai_verify.training.values import U32, utf8

MAGIC, VERSION = b"TKP1", 1
MAX_RECORDS = 2**18
CONFIG_OFFSET = 20
CHUNK = 2**22
_SMALLEST_RECORD = 21
_VECTORS = ("weight", "m", "v", "grad")


def _nothing() -> np.ndarray:
    return np.empty(0, np.float32)


@dataclass(frozen=True, eq=False)
class Record:
    """One parameter of a checkpoint. Its vectors are flat, and may be of any lengths."""

    name: str
    weight: np.ndarray
    _: KW_ONLY
    m: np.ndarray = field(default_factory=_nothing)
    v: np.ndarray = field(default_factory=_nothing)
    step: int = 0
    grad: np.ndarray | None = None

    def __post_init__(self) -> None:
        utf8(self.name, "a record's name")
        vars(self).update(step=whole(self.step, f"the step of {self.name}", 0, U32))
        for kind in _VECTORS[: 3 if self.grad is None else 4]:
            vector = in_domain(getattr(self, kind), f32, what := f"the {kind} of {self.name}")
            whole(vector.size, f"the length of {what}", 0, U32)
            vars(self)[kind] = vector.reshape(-1)

    @property
    def _vectors(self) -> dict[str, np.ndarray]:
        return {kind: vector for kind in _VECTORS if (vector := getattr(self, kind)) is not None}

    @property
    def _outline(self) -> "Outline":
        return Outline(self.name, self.step, {k: x.size for k, x in self._vectors.items()})


class Outline(NamedTuple):
    """A record, with the lengths of its vectors in place of their elements."""

    name: str
    step: int
    lengths: dict[str, int]

    def allocated(self) -> Record:
        vectors = {kind: np.empty(length, np.float32) for kind, length in self.lengths.items()}
        return Record(self.name, step=self.step, **vectors)


class _Scanner:
    """No length is believed until the file is seen to have room for it."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.left = file, os.fstat(file.fileno()).st_size

    def claim(self, size: int, what: str) -> None:
        if size > self.left:
            raise InputError(
                f"it is truncated or damaged: {what:.200} needs {size} bytes from byte "
                f"{self.file.tell()}, past the file's end, which is {self.left} bytes on"
            )
        self.left -= size

    def number(self, what: str, size: int = 4) -> int:
        self.claim(size, what)
        return int.from_bytes(self.file.read(size), "little")

    def text(self, what: str) -> str:
        self.claim(length := self.number(f"the length of {what}"), what)
        try:
            return self.file.read(length).decode()
        except UnicodeDecodeError as error:
            raise InputError(f"{what} is not UTF-8, at its byte {error.start}") from None

    def vector(self, what: str) -> int:
        self.claim(4 * (length := self.number(f"the length of {what}")), what)
        self.file.seek(4 * length, os.SEEK_CUR)
        return length

    def record(self, number: int) -> Outline:
        name = self.text(f"the name of parameter {number}")
        shown = repr(name[:80])
        lengths = {kind: self.vector(f"the {kind} of {shown}") for kind in _VECTORS[:3]}
        step = self.number(f"the step of {shown}")
        if (has_grad := self.number(f"the has_grad of {shown}", 1)) > 1:
            raise InputError(f"the has_grad of {shown} is {has_grad}, and must be 0 or 1")
        if has_grad:
            lengths["grad"] = self.vector(f"the grad of {shown}")
        return Outline(name, step, lengths)


def scan(file: BinaryIO) -> tuple[int, str, list[Outline]]:
    """The step, the config and the records' outlines. No vector is read."""
    scanner = _Scanner(file)
    if (magic := scanner.number("the magic").to_bytes(4, "little")) != MAGIC:
        raise InputError(f"its magic is {magic!r}, and a checkpoint's is {MAGIC!r}")
    if (version := scanner.number("the version")) != VERSION:
        raise InputError(f"its version is {version}, and only version {VERSION} can be read")
    step, count = scanner.number("the step"), scanner.number("the count of parameters")
    config = scanner.text("the config")
    if count * _SMALLEST_RECORD > scanner.left:
        scanner.claim(count * _SMALLEST_RECORD, f"a list of {count} parameters")
    whole(count, "the count of parameters", 0, MAX_RECORDS)
    outlines = [scanner.record(number) for number in range(count)]
    if scanner.left:
        raise InputError(f"{scanner.left} bytes follow its last parameter")
    return step, config, outlines


def chunks(step: int, config: str, records: Sequence[Record]) -> Iterator[bytes | memoryview]:
    """The file from first to last. What is not `bytes` is part of a vector's own memory."""

    def counted(text: str) -> bytes:
        return struct.pack("<I", whole(len(data := text.encode()), "a text's bytes", 0, U32)) + data

    def vector(elements: np.ndarray) -> Iterator[bytes | memoryview]:
        yield struct.pack("<I", elements.size)
        data = elements.view(np.uint8).data
        yield from (data[start : start + CHUNK] for start in range(0, len(data), CHUNK))

    yield MAGIC + struct.pack("<III", VERSION, step, len(records)) + counted(config)
    for record in records:
        yield counted(record.name)
        for elements in (record.weight, record.m, record.v):
            yield from vector(elements)
        yield struct.pack("<I?", record.step, record.grad is not None)
        if record.grad is not None:
            yield from vector(record.grad)
