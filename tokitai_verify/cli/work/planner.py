"""Explaining a plan, and tuning it."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from tokitai_verify.cli.console import Facts
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.array_files import read_inputs
from tokitai_verify.frontend.programs import model_of
from tokitai_verify.graph.graph import Graph
from tokitai_verify.plan import Options, Plan
from tokitai_verify.planfile import is_saved_plan, read_plan
from tokitai_verify.producers import records
from tokitai_verify.producers.explaining import sizes_in
from tokitai_verify.producers.explanation import figure
from tokitai_verify.runtime.tasks import bytes_at, shape_at
from tokitai_verify.tuning import Kind, Trial, Tuner, keep

_MOST_MADE_UP = 2**32
"""Bytes of inputs."""


def parsed_sizes(arguments: Sequence[str]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for argument in arguments:
        name, _, value = argument.rpartition("=")
        if not (name and value.isdecimal() and len(value) < 20):
            raise InputError(f"a size is given as NAME=NUMBER, not as {argument!r}")
        if name in sizes:
            raise InputError(f"the size {name} is given twice")
        sizes[name] = int(value)
    return sizes


def explained(plan: Plan, sizes: Mapping[str, int], full: bool) -> Facts:
    found = plan.explain(sizes, full=full)
    verdict = "unknown" if plan.ledger.unproved else "proved"
    return {"verdict": verdict, **json.loads(found.to_json()), "said": str(found)}


def _inputs(graph: Graph, files: Sequence[str], given: Mapping[str, int]) -> dict[str, Any]:
    """Kernels take as long on any values, so those that no file holds are ones."""
    types = {label: graph.types[node.name] for label, node in graph.inputs.items()}
    inputs, sizes = read_inputs(files, types), sizes_in(graph, given)
    for label, array in inputs.items():
        for axis, length in zip(types[label].shape, array.shape, strict=False):
            for name in (name for name in axis.free if sizes.setdefault(name, length) != length):
                raise InputError(f"{name[1:]} is {sizes[name]}, but {length} in input {label!r}")
    if missing := [size.name for size in graph.given_sizes if size.var.name not in sizes]:
        wanted = " ".join(f"--size {name}=NUMBER" for name in missing)
        raise InputError(f"tuning needs the sizes of a call: give {wanted}, or --input")
    absent = {label: type for label, type in types.items() if label not in inputs}
    if (total := sum(bytes_at(type, sizes) for type in absent.values())) > _MOST_MADE_UP:
        raise InputError(f"these sizes need {total} bytes of inputs; past 4 GiB, give --input")
    return inputs | {k: np.ones(shape_at(t, sizes), t.domain.dtype) for k, t in absent.items()}


def _kind(kind: Kind, trials: Sequence[Trial]) -> Facts:
    key, title = asdict(kind.record), kind.product.title
    return {name: value for name, value in key.items() if name != "way"} | {
        "sizes": kind.extents._asdict(),
        "nodes": len(kind.nodes),
        "untuned": title(kind.untuned),
        "best": title(kind.best),
        "recorded": kind.best != kind.untuned,
        "trials": [
            {"way": title(t.way), "estimate": t.estimate, "ratio": t.ratio, "outcome": t.outcome}
            for t in trials
            if t.kind is kind
        ],
    }


def _lines(facts: Facts) -> list[str]:
    lines = [f"a call of the untuned plan takes {figure(facts['untuned_seconds'] * 1e9)}"]
    for kind in facts["products"]:
        sizes = " x ".join(map(str, kind["sizes"].values())).removesuffix(" x 1")
        count = f", {kind['nodes']} times" * (kind["nodes"] > 1)
        lines += ["", f"{kind['structure']}, {kind['domain']}, {sizes}{count}"]
        lines += [f"  {'':<42}estimate  measured", f"  {kind['untuned']:<42}{1:8.2f}{1:10.2f}"]
        for trial in kind["trials"]:
            ratio = f"{trial['ratio']:10.2f}" if trial["ratio"] else " " * 10
            lines.append(f"  {trial['way']:<42}{trial['estimate']:8.2f}{ratio}  {trial['outcome']}")
        if kind["recorded"]:
            lines.append(f"  recorded {kind['best']}: {kind['gain']:.2f} times as fast")
    if not facts["products"]:
        return [*lines, "it has no matrix product whose kernels could be tuned"]
    left = f"the budget left {facts['untried']} untried" if facts["untried"] else "none is left"
    tried = sum(len(kind["trials"]) for kind in facts["products"])
    return [*lines, "", f"{tried} candidates were tried; {left}. Records are in {facts['folder']}"]


def tuned(
    program: str, options: Options, files: Sequence[str], sizes: Mapping[str, int], budget: float
) -> Facts:
    if not 0 < budget < math.inf:
        raise InputError(f"the budget must be a positive number of seconds, not {budget}")
    model = read_plan(Path(program)).model if is_saved_plan(program) else model_of(program)
    tuner, progress = (
        Tuner(model, options, _inputs(model.graph, files, sizes)),
        options.effort.progress,
    )
    trials, start = list[Trial](), time.perf_counter()
    progress("tuning", 0, 0)
    for trial in tuner.trials(budget):
        keep(trial)
        trials.append(trial)
        progress("tuning", len(trials), len(trials) + len(tuner.waiting()))
    facts = {
        "verdict": "unknown" if tuner.untuned.ledger.unproved else "proved",
        "untuned_seconds": tuner.seconds,
        "products": [_kind(kind, trials) for kind in tuner.kinds],
        "untried": len(tuner.waiting()),
        "folder": str(records.folder()),
        "seconds": {"tuning": time.perf_counter() - start},
    }
    return facts | {"said": "\n".join(_lines(facts))}
