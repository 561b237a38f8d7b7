"""The options of a mixture of experts, and the text of its progress and answers."""

import csv
import io
from collections.abc import Sequence

from tokitai_verify.cli.console import Facts, Progress
from tokitai_verify.plan import Options
from tokitai_verify.provers.discharge import Effort


def options_of(target: str, threads: int | None, timeout: float, progress: Progress) -> Options:
    return Options(target, threads=threads, effort=Effort(timeout, progress=progress))


def step_line(now: Facts) -> str:
    return (
        f"step {now['steps']}  loss {now['loss']:.4g}  {now['steps_a_second']:.4g} steps a second  "
        f"router entropy {now['entropy']:.3f}"
    )


def summary(facts: Facts) -> str:
    proofs, rows = sum(row["count"] for row in facts["obligations"]), facts["rows"]
    memory = (f"{size / 2**20:,.0f} MiB on the {place}" for place, size in facts["memory"].items())
    lines = {
        "proved": f"the step, in {proofs} obligations" if proofs else "nothing",
        "model": f"{facts['preset']}, {facts['parameters']:,} parameters, {facts['inputs']} inputs "
        f"and {facts['outputs']} outputs",
        "task": f"{facts['task']} of {', '.join(map(repr, facts['label']))}",
        "rows": f"{rows['training']} to train on, {rows['held_out']} held out",
        "memory": ", ".join(memory),
        "resumed": facts.get("resumed_at") and f"at step {facts['resumed_at']}",
        "trained": facts.get("loss") is not None and step_line(facts),
        "held out": " ".join(f"{k} {v:.4g}" for k, v in (facts.get("held_out") or {}).items()),
        "stopped": facts.get("stopped_by") and "the same command goes on from here",
        "checkpoint": facts.get("checkpoint"),
    }
    return "\n".join(f"{name:<13}{text}" for name, text in lines.items() if text)


def as_csv(answers: Facts, names: Sequence[str]) -> str:
    if "labels" in answers:
        heading = [names[0], "probability"]
        rows = zip(answers["labels"], map(max, answers["probabilities"]), strict=True)
    else:
        rows = answers["values"]
        heading = [*names] if len(names) == len(rows[0]) else [f"y{n}" for n in range(len(rows[0]))]
    cells = ([f"{x:.9g}" if isinstance(x, float) else x for x in row] for row in rows)
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([heading, *cells])
    return text.getvalue()
