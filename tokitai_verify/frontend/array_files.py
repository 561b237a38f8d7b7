"""Inputs from files, and outputs to one."""

import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from tokitai_verify.algebra.arrays import from_npy, to_npy
from tokitai_verify.algebra.domains import Domain, TensorType
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.matrix_market import Entries, entries_in, read_matrix_market
from tokitai_verify.frontend.table import read_table
from tokitai_verify.room import no_memory
from tokitai_verify.storage import atomic_file

_ARCHIVES = (".npz", ".safetensors")
_LONGEST_NAME = 2**16 - 1 - len(".npy")
_TEXTS = {".csv": read_table, ".mtx": read_matrix_market}
T = TypeVar("T")


def read_arrays(path: Path) -> np.ndarray | dict[str, np.ndarray]:
    try:
        if path.suffix.lower() == ".safetensors":
            from safetensors.numpy import load_file

            return dict(load_file(path))
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except MemoryError:
        raise InputError(no_memory(f"the arrays that {path} declares")) from None
    except Exception as error:  # the readers' errors share no base class
        reason = "it is damaged, or holds Python objects" if "pickle" in str(error) else error
        raise InputError(f"{path} is not a readable {path.suffix} file: {reason}") from error


def _read_text(reader: Callable[[Path, Domain], T], path: Path, domain: Domain | None) -> T:
    if domain is None:
        raise InputError(f"say what {path} holds, as in --domain f64 or --domain 'GF(7)'")
    try:
        return reader(path, domain)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def read_entries(path: Path, domain: Domain | None) -> Entries:
    """Of a .mtx file, with no array of its whole shape."""
    if path.suffix.lower() != ".mtx":
        raise InputError(f"{path} is not a .mtx file")
    return _read_text(entries_in, path, domain)


def read_matrix(path: Path, domain: Domain | None) -> np.ndarray:
    """The one array of a .npy, .csv or .mtx file. Text is read in the domain."""
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    if (suffix := path.suffix.lower()) in _TEXTS:
        return _read_text(_TEXTS[suffix], path, domain)
    if suffix != ".npy" or not isinstance(array := read_arrays(path), np.ndarray):
        raise InputError(f"{path} is not a .npy, .csv or .mtx file")
    return from_npy(array, domain)


def _of_rank(path: Path, type: TensorType) -> np.ndarray:
    """A vector may be written as one row or one column."""
    table, rank = read_matrix(path, type.domain), len(type.shape)
    if rank == 2:
        return table
    if (rank == 1 and 1 in table.shape) or (rank == 0 and table.size == 1):
        return table.reshape([-1] * rank)
    rows, columns = table.shape
    raise InputError(f"{path} is a table of {rows} by {columns}, which does not make a {type}")


def split_argument(argument: str, labels: Sequence[str]) -> tuple[str | None, Path]:
    """`NAME=FILE` or `FILE`. Either part may itself hold an equals sign."""
    for label in sorted(labels, key=len, reverse=True):
        if argument.startswith(f"{label}="):
            return label, Path(argument.removeprefix(f"{label}=")).expanduser()
    if "=" in argument and not Path(argument).exists():
        name = argument.partition("=")[0]
        raise InputError(f"there is no input {name!r}; the program takes {', '.join(labels)}")
    return None, Path(argument)


def _from_file(
    label: str | None, path: Path, types: Mapping[str, TensorType]
) -> dict[str, np.ndarray]:
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    if suffix not in (".npy", *_TEXTS, *_ARCHIVES):
        raise InputError(f"{path} is not a .npy, .npz, .safetensors, .csv or .mtx file")
    label = label or (next(iter(types)) if len(types) == 1 else None)
    if label is None and suffix not in _ARCHIVES:
        raise InputError(f"say which input {path} is, as NAME={path}: {', '.join(types)}")
    content = _of_rank(path, types[label]) if label and suffix in _TEXTS else read_arrays(path)
    if isinstance(content, np.ndarray):
        return {label or path.stem: content}
    if label and len(content) == 1:
        return {label: next(iter(content.values()))}
    found = {name: content[name] for name in ([label] if label else types) if name in content}
    if not found:
        wanted = label or " or ".join(types)
        raise InputError(
            f"{path} has no array named {wanted}; it has {', '.join(content) or 'none'}"
        )
    return found


def read_inputs(arguments: Sequence[str], types: Mapping[str, TensorType]) -> dict[str, np.ndarray]:
    """An archive that is given without a name supplies every input that it has an array for."""
    inputs: dict[str, np.ndarray] = {}
    for argument in arguments:
        found = _from_file(*split_argument(argument, list(types)), types)
        if twice := found.keys() & inputs.keys():
            raise InputError(f"input {min(twice)!r} is given twice")
        inputs |= found
    return {label: from_npy(array, types[label].domain) for label, array in inputs.items()}


def write_outputs(path: Path, outputs: Mapping[str, np.ndarray]) -> None:
    for label in outputs:
        if "\0" in label or len(label.encode(errors="replace")) > _LONGEST_NAME:
            raise InputError(f"a .npz file cannot hold an output named {label[:80]!r}")
    # `np.savez` takes names as keywords, so it cannot write an output named "file".
    with atomic_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        for label, array in outputs.items():
            with archive.open(f"{label}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, to_npy(array), allow_pickle=False)
