"""`equiv` on reported miscompiles, on optimised networks and on their mutants: `make equivalence`.

It fetches the models that `TOKITAI_MODELS` lacks, has each optimiser work on them, and writes
`artifacts/equivalence.json`. It fails if what is wrong is proved, or a right rewrite is refuted.
Run it on an idle machine.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any

import benchmark  # noqa: F401 (it clears what would slow NumPy)
import results
from equivalence_models import MODELS, OPTIMISERS, optimise, optimised
from equivalence_mutants import Change, mutants
from models import fetched

from tokitai_verify.provers import lean_install

REWRITES = Path(__file__).parent.parent / "tests/data/rewrites"
RANGES = {
    "minilm": {"input_ids": (0, 30521), "attention_mask": (0, 1), "token_type_ids": (0, 1)},
}
UNMUTATED = ("onnxscript",)
"""It takes the epsilon out of MiniLM's layer norms, so a mutant of that would have two faults."""
MOST_SECONDS = 600
AT_ONCE = 2
"""Of the mutants. Everything else is timed alone."""

COMMAND = "from tokitai_verify.cli.main import main; main()"
CALL = """
import json, sys, tokitai_verify as tv
result = tv.equiv(*sys.argv[1:3], numerics="real", ranges=json.loads(sys.argv[3]))
found = result.counterexample
print(json.dumps({
    "verdict": result.verdict,
    "conditions": result.conditions,
    "pieces": len(result.proved),
    "open": [f"{piece.second}: {piece.reason}" for piece in result.open] + list(result.notes),
    "accepted": len(result.accepted),
    "worst_ulps": round(result.worst_ulps, 2),
    "named": found and found.nodes,
}))
"""

Row = dict[str, Any]


def alone(script: str, *arguments: Any) -> Row:
    """In a new process, whose start is timed too. Its cache is empty, but Lean is installed."""
    lean = f"{lean_install.ensure().parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as cache:
        settings = {"TOKITAI_CACHE": cache, "PATH": lean, "PYTHONDONTWRITEBYTECODE": ""}
        command, start = [sys.executable, "-c", script, *map(str, arguments)], time.perf_counter()
        try:
            done = subprocess.run(
                command,
                env=os.environ | settings,
                capture_output=True,
                text=True,
                timeout=MOST_SECONDS,
            )
            row = json.loads(done.stdout)
        except subprocess.TimeoutExpired:
            row = {"verdict": "stopped"}
        except json.JSONDecodeError:
            row = {"verdict": "error", "error": done.stderr.strip().rpartition("\n")[2]}
        return row | {"seconds": round(time.perf_counter() - start, 2)}


def compared(model: str, a: Path, b: Path) -> Row:
    return alone(CALL, a, b, json.dumps(RANGES.get(model, {})))


def shown(name: str, row: Row) -> Row:
    print(name, json.dumps(row), flush=True)
    return row


def rewrite(case: Path, side: str) -> Row:
    numerics = json.loads((case / "case.json").read_text())["numerics"]
    files = case / "before.onnxtxt", case / f"{side}.onnxtxt"
    row = alone(COMMAND, "equiv", *files, "--numerics", numerics, "--json")
    return shown(f"{case.name} {side}", {key: row[key] for key in ("verdict", "seconds")})


def rewrites(count: int | None) -> Row:
    cases = sorted(path.parent for path in REWRITES.glob("*/case.json"))[:count]
    if not cases:
        sys.exit(f"there are no cases in {REWRITES}")
    return {case.name: {side: rewrite(case, side) for side in ("right", "wrong")} for case in cases}


def networks(folder: Path, models: Sequence[str], optimisers: Sequence[str]) -> Row:
    def row(model: str, name: str) -> Row:
        found = compared(model, folder / f"{model}.onnx", optimised(folder, model, name))
        return shown(f"{model} {name}", found)

    return {model: {name: row(model, name) for name in optimisers} for model in models}


def is_named(change: Change, named: Sequence[str | None] | None) -> bool:
    """B must be blamed at the changed node. For one that is gone, A may be blamed there instead."""
    a, b = (place or "" for place in named or (None, None))
    in_b = any(b.endswith(f" node {name!r}") for name in change.nodes)
    return in_b or (bool(change.dropped) and a.endswith(f" node {change.dropped!r}"))


def mutations(
    folder: Path, models: Sequence[str], optimisers: Sequence[str], count: int, seed: int
) -> Row:
    """Each mutant, of a network or of an optimised form of it, is compared with the network."""
    families: dict[str, list[Path]] = {}
    for model in models:
        forms = [optimised(folder, model, name) for name in optimisers if name not in UNMUTATED]
        plain = [folder / f"{model}.onnx"] * (len(forms) // 2)
        families.setdefault(model.split("_")[0], []).extend(plain + forms)
    stream, drawing = enumerate(mutants(list(families.values()), seed)), threading.Lock()

    def one(_: int) -> tuple[int, Row]:
        with drawing:  # each is as large as its network, so none is made before its turn
            number, mutant = next(stream)
        model, change = mutant.source.name.split(".")[0], mutant.change
        with tempfile.TemporaryDirectory() as scratch:
            (path := Path(scratch, "mutant.onnx")).write_bytes(mutant.data)
            found = compared(model, folder / f"{model}.onnx", path)
        row = {"of": mutant.source.stem, "kind": mutant.kind, "change": change.said}
        row |= {"at": change.dropped or change.nodes[0], "moved": float(f"{mutant.moved:.2g}")}
        row |= {key: found[key] for key in ("verdict", "error", "named", "seconds") if key in found}
        return number, shown(str(number), row | {"right": is_named(change, found.get("named"))})

    with ThreadPoolExecutor(AT_ONCE) as threads:
        rows = [row for _, row in sorted(threads.map(one, range(count)))]
    return {
        "seed": seed,
        "at_once": AT_ONCE,
        "verdicts": Counter(row["verdict"] for row in rows),
        "at_the_right_node": sum(row["right"] for row in rows),
        "mutants": rows,
    }


def faults(report: Row) -> list[str]:
    never = {"right": "refuted", "wrong": "proved"}
    cases = report["rewrites"].items()
    found = [
        f"{name} {side}" for name, c in cases for side in c if c[side]["verdict"] == never[side]
    ]
    rows = report["mutations"]["mutants"]
    return found + [row["change"] for row in rows if row["verdict"] == "proved"]


def headline(report: Row) -> Row:
    mutated, cases = report["mutations"], report["rewrites"].values()
    verdicts = Counter(mutated["verdicts"])
    return {
        "minilm_seconds": report["networks"]["minilm"]["ort_extended"]["seconds"],
        "minilm_proved": int(report["networks"]["minilm"]["ort_extended"]["verdict"] == "proved"),
        "mutants": verdicts.total(),
        "mutants_refuted": verdicts["refuted"],
        "mutants_at_the_right_node": mutated["at_the_right_node"],
        "mutants_proved": verdicts["proved"],
        "wrong_rewrites_refuted": sum(case["wrong"]["verdict"] == "refuted" for case in cases),
        "right_rewrites_proved": sum(case["right"]["verdict"] == "proved" for case in cases),
    }


def main() -> None:
    parser = results.parser(__doc__, "equivalence.json")
    parser.add_argument("--mutants", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments, folder = results.parsed(parser), results.MODELS
    chosen = (MODELS[:1], ["ort_extended"]) if arguments.quick else (MODELS, [*OPTIMISERS])
    fetched(*{model.split("_")[0] for model in chosen[0]})
    optimise(folder, *chosen)
    peers = ("onnxruntime", "onnxsim", "onnxscript", "z3-solver")
    count = 2 if arguments.quick else arguments.mutants
    report = {
        "machine": results.machine() | {name: metadata.version(name) for name in peers},
        "rewrites": rewrites(1 if arguments.quick else None),
        "networks": networks(folder, *chosen),
        "mutations": mutations(folder, *chosen, count, arguments.seed),
    }
    results.save(arguments.out, {"headline": headline(report)} | report)
    if wrong := faults(report):
        sys.exit(f"wrong verdicts: {'; '.join(wrong)}")


if __name__ == "__main__":
    main()
