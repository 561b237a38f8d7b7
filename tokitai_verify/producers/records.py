"""Tuning records: which way was measured to be fastest, for one kind of product on one machine.

They are no evidence, and lie apart from it. A record only names one of the planner's own ways,
which is then proved like any other. So whatever a file holds, it can cost nothing but speed.
"""

import json
import math
import platform
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from itertools import islice
from pathlib import Path

from tokitai_verify.algebra.types import MAX_SIZE
from tokitai_verify.producers.products import Product
from tokitai_verify.source.isa import Isa
from tokitai_verify.storage import atomic_file, cache_root, digest, writing_cache

FORMAT = 1
_MOST_BYTES, _MOST_FILES = 2**14, 2**12


@dataclass(frozen=True)
class Record:
    structure: str
    shape: tuple[int, ...]
    """The classes of the rows, terms, columns and matrices."""
    domain: str
    layout: str
    hardware: str
    weights: str
    way: str = ""
    gain: float = 1.0
    """The untuned program's time over the tuned one's."""

    @property
    def path(self) -> Path:
        key = self.structure, str(self.shape), self.domain, self.layout, self.hardware, self.weights
        return folder() / f"{digest(*key)[:32]}.json"

    def save(self) -> None:
        """Each has a file of its own, so writers need no lock."""
        with writing_cache():
            folder().mkdir(parents=True, exist_ok=True)
        with atomic_file(self.path) as file:
            file.write(json.dumps({"format": FORMAT} | asdict(self), indent=1).encode() + b"\n")

    def forget(self) -> None:
        with writing_cache():
            self.path.unlink(missing_ok=True)


def folder() -> Path:
    return cache_root() / "tuning"


def class_of(length: int) -> int:
    """The nearest power of two."""
    return 1 << max((4 * length // 3).bit_length() - 1, 0)


def bounds_of(power: int) -> tuple[int, int]:
    """The least length of a class, and that of the next."""
    return -(-3 * power // 4), -(-3 * power // 2)


@cache
def _processor() -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open() as file:
        lines = (line.partition(":") for line in islice(file, 32))
        found = {name.strip(): value.strip() for name, _, value in lines}
        if names := [
            *filter(None, map(found.get, ("model name", "cpu family", "model", "CPU part")))
        ]:
            return " ".join(names)
    return platform.processor() or platform.machine()


def hardware(isa: Isa, threads: int) -> str:
    return f"{_processor()}, {isa.name}, {threads} thread{'s' * (threads > 1)}"


def read(path: Path) -> Record | None:
    """Nothing, unless the file is a whole record of this format."""
    with suppress(OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        if path.is_file() and path.stat().st_size <= _MOST_BYTES:
            fields = json.loads(path.read_bytes())
            version, shape, gain = map(fields.pop, ("format", "shape", "gain"))
            classes = all(type(n) is int and n == class_of(n) <= MAX_SIZE for n in shape)
            named = all(isinstance(value, str) for value in fields.values())
            measured = type(gain) is float and math.isfinite(gain)
            if version == FORMAT and classes and len(shape) == 4 and named and measured:
                return Record(shape=tuple(shape), gain=gain, **fields)
    return None


def stored(isa: Isa, threads: int, weights: str, domains: Iterable[str]) -> tuple[Record, ...]:
    """Those that were made here, for these domains. The greatest gain comes first."""
    try:
        paths = sorted(islice(folder().glob("*.json"), _MOST_FILES))
    except OSError:
        return ()
    records, wanted = filter(None, map(read, paths)), set(domains)
    ours = (r for r in records if (r.hardware, r.weights) == (hardware(isa, threads), weights))
    return tuple(sorted((r for r in ours if r.domain in wanted), key=lambda r: -r.gain))


def records_for(product: Product, records: Iterable[Record]) -> list[Record]:
    if not isinstance(product.unit, Isa):
        return []
    key = product.structure, product.domain.name, product.layout
    return [record for record in records if (record.structure, record.domain, record.layout) == key]
