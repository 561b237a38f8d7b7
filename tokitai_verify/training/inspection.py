"""What a checkpoint holds: as a summary, and as safetensors."""

from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save

from tokitai_verify.errors import InputError
from tokitai_verify.storage import atomic_file
from tokitai_verify.training.checkpoint import Checkpoint, load_checkpoint, reading
from tokitai_verify.training.config import parsed
from tokitai_verify.training.tkp1 import VERSION, scan


def _amount(elements: int) -> dict[str, int]:
    return {"elements": elements, "bytes": 4 * elements}


def _summary(path: Path, foreign: bool) -> dict[str, Any]:
    """No vector is read, so the checksum is not checked."""
    with reading(path) as file:
        step, config, outlines = scan(file)
        ours, size = None if foreign else parsed(config, outlines), file.tell()
    shapes = ours.shapes if ours else {}
    parameters = [
        {"name": name, "shape": shapes.get(name), "step": own}
        | {kind: _amount(length) for kind, length in lengths.items()}
        for name, own, lengths in outlines
    ]
    elements = sum(sum(outline.lengths.values()) for outline in outlines)
    return {
        "version": VERSION,
        "step": step,
        "foreign": not ours,
        "config": config,
        "parameters": parameters,
        "total": {"parameters": len(outlines), **_amount(elements), "file_bytes": size},
    }


def _export(checkpoint: Checkpoint, path: Path, everything: bool) -> None:
    """Each weight has its record's name. With `everything`, so has each other vector, prefixed."""
    tensors: dict[str, np.ndarray] = {}
    for record in checkpoint.records:
        for kind, vector in record._vectors.items():
            if kind == "weight" or (everything and vector.size):
                name = record.name if kind == "weight" else f"{kind}:{record.name}"
                if name in tensors or name == "__metadata__":
                    raise InputError(f"cannot export {name!r:.80}: that name is already taken")
                tensors[name] = vector.reshape(checkpoint._shapes.get(record.name, vector.shape))
    try:
        data = save(tensors, {"step": str(checkpoint.step), "config": checkpoint.config})
    except SafetensorError as error:
        raise InputError(f"cannot export {path}: {error}") from None
    with atomic_file(path) as file:
        file.write(data)


def inspected(
    path: Path, foreign: bool, verify: bool, export: Path | None, everything: bool
) -> dict[str, Any]:
    found, whole = _summary(path, foreign), verify or export is not None
    if whole:
        checkpoint = load_checkpoint(path, foreign=foreign)
        if export:
            _export(checkpoint, export, everything)
    checksum = None if found["foreign"] else "matches" if whole else "not checked"
    return found | {"checksum": checksum, "written": export and str(export)}
