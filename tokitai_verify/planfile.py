"""The `.tkplan` format. Reading one builds data alone: nothing is unpickled, run or believed."""

import hashlib
import io
import json
import math
import os
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from tokitai_verify import signatures
from tokitai_verify.algebra.arrays import array_digest, from_npy, to_npy
from tokitai_verify.algebra.codec import decode, encode
from tokitai_verify.algebra.domains import NUMERICS
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.checker.proposal import STORED_CLASSES, Proposal
from tokitai_verify.errors import InputError
from tokitai_verify.graph.graph import Graph, Model
from tokitai_verify.graph.leaves import Constant
from tokitai_verify.kernel.devices import DEVICES
from tokitai_verify.ledger import Ledger
from tokitai_verify.listing import SOURCES
from tokitai_verify.room import no_memory
from tokitai_verify.runtime.memory import block
from tokitai_verify.source.isa import ISAS
from tokitai_verify.storage import atomic_file, code_digest, digest

FORMAT = 3
_TARGETS = {1: ("cpu", "reference")} | dict.fromkeys((2, 3), ("cpu", "reference", *DEVICES, "auto"))
"""For each format that is read. Each adds statements and ops; 2 adds these, and signatures."""
MAX_TEXT_BYTES = 2**27
_NPY_HEADER_BYTES, _PIECE = 4096, 2**20
_MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Saved:
    path: Path
    model: Model
    target: str
    numerics: str
    proposal: Proposal | None
    """None for a plan whose target is the reference."""
    sources: dict[str, bytes]
    claims: Counter[tuple[str, str, str]]
    ledger: dict[str, Any]
    """`ledger.json`, as it stands."""
    writer: str
    signer: str | None = None
    """The key that was asked for, and that signed it."""

    @property
    def by_this_code(self) -> bool:
        """The file's own word. Another release may derive other obligations, or other text."""
        return self.writer == code_digest(".")

    def check_copies(self, sources: dict[str, str], ledger: Ledger) -> None:
        """The stored source and ledger are for people to read, and nothing relies on them.

        If this very code wrote the file, they must be what it has just derived again, or the file
        would show its readers one thing and run another.
        """
        if not self.by_this_code:
            return
        for name in SOURCES.values():
            if self.sources.get(name, b"") != sources.get(name, "").encode():
                raise InputError(f"{self.path} was edited: {name} is not the source of its kernels")
        derived = Counter((entry.kind, entry.claim, entry.span) for entry in ledger.entries)
        if self.claims != derived:
            raise InputError(f"{self.path} was edited: ledger.json does not list its obligations")


def write_plan(
    path: Path,
    model: Model,
    target: str,
    proposal: Proposal | None,
    ledger: Ledger,
    sources: dict[str, str],
    key: Any = None,
) -> None:
    settings = {"target": target, "numerics": ledger.numerics, "writer": code_digest(".")}
    members = {
        "plan.json": json.dumps(settings, indent=1).encode(),
        "graph.json": encode(model.graph),
        "ledger.json": ledger.to_json().encode(),
    }
    if proposal:
        members["proposal.json"] = encode(proposal)
        members |= {name: text.encode() for name, text in sources.items()}
    if max(map(len, members.values())) > MAX_TEXT_BYTES:
        raise InputError(f"cannot save {path}: a member would be over {MAX_TEXT_BYTES} bytes")
    arrays = {f"constants/{name}.npy": array for name, array in model.constants.items()}
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in members.items()}
    for name, array in arrays.items():
        _write_array((state := hashlib.sha256()).update, array)
        digests[name] = state.hexdigest()
    manifest = json.dumps({"format": FORMAT, "members": digests}, indent=1).encode()
    with atomic_file(path) as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = signatures.BLANK if key else b""
            for name, content in {_MANIFEST: manifest, **members}.items():
                archive.writestr(_entry(name), content, zipfile.ZIP_DEFLATED)
            for name, array in arrays.items():
                with archive.open(_entry(name), "w", force_zip64=array.nbytes > 2**30) as member:
                    _write_array(member.write, array)
        if key:
            signatures.sign(file, key)


def _entry(name: str) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name)
    entry.external_attr = 0o644 << 16
    return entry


def _write_array(write: Callable[[bytes], object], array: np.ndarray) -> None:
    """To anything but a file, NumPy writes a piece at a time."""
    np.lib.format.write_array(SimpleNamespace(write=write), to_npy(array), allow_pickle=False)


def _array_in(data: np.ndarray) -> np.ndarray:
    """The array that these bytes of a .npy file hold, where it lies."""
    head, npy = io.BytesIO(data[:_NPY_HEADER_BYTES].tobytes()), np.lib.format
    first = npy.read_magic(head) == (1, 0)
    shape, fortran, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(
        head
    )
    return np.frombuffer(data[head.tell() :].data, dtype).reshape(
        shape, order="F" if fortran else "C"
    )


def _member(archive: zipfile.ZipFile, name: str, limit: int = MAX_TEXT_BYTES) -> np.ndarray:
    """Its bytes, aligned, and at no time held twice."""
    if (size := archive.getinfo(name).file_size) > limit:
        raise InputError(f"{name} is larger than its limit of {limit} bytes")
    data = block(size).bytes
    with archive.open(name) as member:
        for piece in (data[start : start + _PIECE] for start in range(0, size, _PIECE)):
            piece[:] = np.frombuffer(member.read(len(piece)), np.uint8, len(piece))
    return data


class _Archive:
    def __init__(self, archive: zipfile.ZipFile, signed: bytes | None) -> None:
        """`signed` is the manifest that a trusted key has signed, if one was asked for."""
        self.archive = archive
        manifest = json.loads(_member(archive, _MANIFEST).tobytes() if signed is None else signed)
        self.format = manifest["format"]
        if self.format not in [*_TARGETS]:
            raise InputError(f"it has format {self.format!r}, and this release reads 1 to {FORMAT}")
        self.unread: dict[str, str] = dict(manifest["members"])
        names = sorted(entry.filename for entry in archive.infolist() if not entry.is_dir())
        if names != sorted([*self.unread, _MANIFEST]) or len(manifest) != 2:
            raise InputError("it was edited: its members are not those of its manifest")

    def _checked(self, name: str, limit: int) -> np.ndarray:
        data = _member(self.archive, name, limit)
        if hashlib.sha256(data.data).hexdigest() != self.unread.pop(name):
            raise InputError(f"it was edited or damaged: {name} does not match the manifest")
        return data

    def read(self, name: str) -> bytes:
        return self._checked(name, MAX_TEXT_BYTES).tobytes()

    def constants(self, graph: Graph) -> dict[str, np.ndarray]:
        found = {}
        for node in graph.nodes:
            if isinstance(node.op, Constant) and (name := node.op.digest) not in found:
                type = graph.types[node.name]
                size = type.domain.dtype.itemsize * math.prod(evaluate(n, {}) for n in type.shape)
                data = self._checked(f"constants/{name}.npy", size + _NPY_HEADER_BYTES)
                found[name] = from_npy(_array_in(data), type.domain)
                if array_digest(found[name]) != name:
                    raise InputError(f"it was edited: the constant {node.name} is another array")
        return found


def _read(path: Path, archive: _Archive) -> Saved:
    settings: Any = json.loads(archive.read("plan.json"))
    ledger: Any = json.loads(archive.read("ledger.json"))
    program, numerics = archive.read("graph.json"), settings["numerics"]
    if (ledger["program"], ledger["numerics"]) != (digest(program), numerics):
        raise InputError("it was edited: its ledger is that of another program or numerics")
    graph, proposal, sources = decode(program, Graph, STORED_CLASSES), None, {}
    if (target := settings["target"]) != "reference":
        proposal = decode(archive.read("proposal.json"), Proposal, STORED_CLASSES)
        sources = {name: archive.read(name) for name in SOURCES.values() if name in archive.unread}
    model = Model(graph, archive.constants(graph))
    known = target in _TARGETS[archive.format] and numerics in NUMERICS
    if archive.unread or not known or (proposal and proposal.isa not in ISAS):
        raise InputError(
            "it was edited: it holds members or settings that its format does not have"
        )
    claims = Counter((entry["kind"], entry["claim"], entry["span"]) for entry in ledger["entries"])
    writer = settings["writer"]
    return Saved(path, model, target, numerics, proposal, sources, claims, ledger, writer)


def _signed(path: Path, trust: signatures.KeyFile) -> tuple[str, bytes]:
    """The signer, and the manifest from the very bytes whose signature is checked."""
    signer = signatures.signer(data := path.read_bytes(), trust)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return signer, _member(archive, _MANIFEST).tobytes()


def is_saved_plan(program: Any) -> bool:
    return isinstance(program, str | os.PathLike) and Path(program).suffix.lower() == ".tkplan"


def read_plan(path: Path, trust: signatures.KeyFile | None = None) -> Saved:
    """With `trust`, each member must match the signed manifest, even if the file has changed."""
    try:
        signer, manifest = (None, None) if trust is None else _signed(path, trust)
        with zipfile.ZipFile(path) as archive:
            return replace(_read(path, _Archive(archive, manifest)), signer=signer)
    except InputError as error:
        raise InputError(f"cannot open {path}: {error}") from error
    except MemoryError:
        raise InputError(no_memory(f"the plan {path}")) from None
    except OSError as error:
        raise InputError(f"cannot open {path}: {error.strerror or error}") from error
    except (
        *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError),
        *(ValueError, TypeError, LookupError),
    ) as error:
        raise InputError(
            f"cannot open {path}: it is damaged, or is not a plan ({error})"
        ) from error
