"""The ranges that `equiv` is given, and what it says and writes of its verdict."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tokitai_verify.cli.console import Facts
from tokitai_verify.equivalence.counterexample import Counterexample
from tokitai_verify.equivalence.verdict import Equivalence
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.array_files import write_outputs
from tokitai_verify.storage import atomic_file

_STATUS = {"proved": 0, "refuted": 1, "unknown": 3}


def _number(text: str) -> int | float:
    try:
        return int(text)
    except ValueError:
        return float(text)


def parsed_ranges(arguments: Sequence[str]) -> dict[str, Any]:
    ranges: dict[str, Any] = {}
    for argument in arguments:
        label, _, text = argument.rpartition("=")
        if label in ranges:
            raise InputError(f"the range of {label!r} is given twice")
        try:
            low, high = (0, 0) if text == "finite" else map(_number, text.split(":"))
        except ValueError:
            label = ""
        if not label:
            raise InputError(f"a range is NAME=LOW:HIGH or NAME=finite, not {argument!r}")
        ranges[label] = text if text == "finite" else (low, high)
    return ranges


def destinations(path: Path) -> list[Path]:
    """For the input, each subgraph, and the subgraphs' inputs."""
    return [path, *(path.with_suffix(end) for end in (".a.onnx", ".b.onnx", ".subgraphs.npz"))]


def _write(found: Counterexample, path: Path) -> list[Path]:
    paths = destinations(path)
    write_outputs(path, found.inputs)
    if found.subgraphs is None:
        return [path]
    for model, each in zip(found.subgraphs, paths[1:3], strict=True):
        with atomic_file(each) as file:
            file.write(model.SerializeToString())
    write_outputs(paths[3], found.subgraph_inputs)
    return paths


def _for_json(number: Any) -> Any:
    """JSON has no NaN or infinity, and its readers round long integers."""
    return number if math.isfinite(number) and abs(number) <= 2**53 else str(number)


def _counterexample(found: Counterexample) -> Facts:
    names = ("reason", "output", "element", "count", "nodes", "sizes", "evidence", "origin")
    return {name: getattr(found, name) for name in names} | {
        "values": found.values and [*map(_for_json, found.values)],
        "inputs": {label: f"{x.dtype}{list(x.shape)}" for label, x in found.inputs.items()},
    }


def facts_of(result: Equivalence, path: Path | None) -> Facts:
    found, counts = result.counterexample, Counter((e.kind, e.prover) for e in result.entries)
    written = [*map(str, _write(found, path))] if found and path else []
    tested = ("cases", "skipped", "compared", "undefined", "undecided")
    return {
        "verdict": result.verdict,
        "numerics": result.numerics,
        "claim": result.claim,
        "conditions": result.conditions,
        "counterexample": found and _counterexample(found),
        "proved": [{"first": piece.first, "second": piece.second} for piece in result.proved],
        "open": [*map(asdict, result.open)],
        "notes": result.notes,
        "accepted": [*map(asdict, result.accepted)],
        "worst_ulps": result.worst_ulps,
        "testing": {name: getattr(result.testing, name) for name in tested},
        "obligations": [{"kind": k, "prover": p, "count": n} for (k, p), n in counts.items()],
        "trusted": result.trusted,
        "written": written,
        "status": _STATUS[result.verdict],
        "said": str(result) + f"\n  {'written':<11}{', '.join(written)}" * bool(written),
    }
