"""`train`, `infer` and `serve`. Each imports what it needs, so that no other command waits."""

import csv
import io
import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from tokitai_verify.cli.arguments import Json, Target, Threads, Timeout, check_destination
from tokitai_verify.cli.console import FORMAT, Facts, Progress, ledger_facts, printable, report
from tokitai_verify.errors import ToolchainError
from tokitai_verify.plan import Options
from tokitai_verify.provers.discharge import DEFAULT_TIMEOUT, Effort
from tokitai_verify.storage import atomic_file

Data = Annotated[Path, typer.Argument(help="A .csv, .npz or SQLite (.sqlite, .db) file.")]
Model = Annotated[Path, typer.Argument(metavar="FILE.tkp1", help="A checkpoint of train.")]
Table = Annotated[str | None, typer.Option(help="The SQLite table, if there are several.")]
Ignore = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Leave a column out. Repeatable.")
]


def _options(target: str, threads: int | None, timeout: float, progress: Progress) -> Options:
    return Options(target, threads=threads, effort=Effort(timeout, progress=progress))


def _line(now: Facts) -> str:
    return (
        f"step {now['steps']}  loss {now['loss']:.4g}  {now['steps_a_second']:.4g} steps a second  "
        f"router entropy {now['entropy']:.3f}"
    )


def _summary(facts: Facts) -> str:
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
        "trained": facts.get("loss") is not None and _line(facts),
        "held out": " ".join(f"{k} {v:.4g}" for k, v in (facts.get("held_out") or {}).items()),
        "stopped": facts.get("stopped_by") and "the same command goes on from here",
        "checkpoint": facts.get("checkpoint"),
    }
    return "\n".join(f"{name:<13}{text}" for name, text in lines.items() if text)


def train(
    data: Data,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE.tkp1", help="By default DATA's name, here.")
    ] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="What to predict. Repeatable, for regression."),
    ] = None,
    ignore: Ignore = None,
    table: Table = None,
    task: Annotated[str | None, typer.Option(help="classification or regression.")] = None,
    preset: Annotated[str, typer.Option(help="nano, tiny or full.")] = "nano",
    steps: Annotated[int, typer.Option(min=1, help="In all, with those resumed.")] = 1000,
    batch_size: int = 64,
    rate: Annotated[float, typer.Option(help="AdamW's learning rate.")] = 1e-3,
    weight_decay: float = 0.01,
    held_out: Annotated[float, typer.Option(help="The share of rows to score on.")] = 0.2,
    seed: int = 0,
    save_every: Annotated[int, typer.Option(min=1, metavar="STEPS")] = 500,
    fresh: Annotated[bool, typer.Option("--fresh", help="Replace the checkpoint.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Only prove the step, and show its memory.")
    ] = False,
    target: Target = "cpu",
    threads: Threads = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    as_json: Json = False,
) -> int:
    """Train a mixture of experts, or go on from its checkpoint."""

    def show(now: Facts) -> None:
        if not as_json:
            print(_line(now), file=sys.stderr)

    def command(progress: Progress) -> Facts:
        from tokitai_verify.experts.data import to_learn
        from tokitai_verify.experts.fitting import Fit, Settings

        path = checkpoint or Path(f"{data.stem}.tkp1")
        check_destination(path, [".tkp1", ".tkp"], [data])
        options = _options(target, threads, timeout, progress)
        settings = Settings(preset, batch_size, rate, weight_decay, held_out, seed)
        resumed = path if path.exists() and not (fresh or check) else None
        examples = to_learn(data, table, label or (), ignore or (), task)
        fit = Fit(examples, settings, options, resumed)
        if check:
            facts = ledger_facts(fit.proved()) | fit.facts
        else:
            progress.stop()  # the trainer has a bar of its own
            trainer = fit.trainer()
            facts = ledger_facts(trainer.ledger) | fit.facts | {"checkpoint": str(path)}
            facts |= fit.run(trainer, steps, path, save_every, show)
            if signal := facts["stopped_by"]:
                facts["status"] = 128 + signal
            else:
                facts["held_out"] = fit.score(trainer)
        del facts["rewrites"]
        return facts | {"said": _summary(facts)}

    return report(command, as_json)


def _as_csv(answers: Facts, names: Sequence[str]) -> str:
    if "labels" in answers:
        heading = [names[0], "probability"]
        rows = zip(answers["labels"], map(max, answers["probabilities"]), strict=True)
    else:
        rows = answers["values"]
        heading = [*names] if len(names) == len(rows[0]) else [f"y{n}" for n in range(len(rows[0]))]
    cells = ([f"{x:.9g}" if isinstance(x, float) else x for x in row] for row in rows)
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([heading, *cells])
    return text.getvalue()


def infer(
    model: Model,
    data: Data,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="By default, standard output.")
    ] = None,
    ignore: Ignore = None,
    table: Table = None,
    target: Target = "cpu",
    threads: Threads = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    as_json: Json = False,
) -> int:
    """Predict each row of a file with a trained mixture, and score it if it has labels."""

    def command(progress: Progress) -> Facts:
        from tokitai_verify.experts.data import to_predict
        from tokitai_verify.experts.predictor import load_predictor

        check_destination(output, [".csv"], [data])
        predictor = load_predictor(model, _options(target, threads, timeout, progress))
        examples = to_predict(data, table, ignore or (), schema := predictor.card.schema)
        answers = predictor.answers(outputs := predictor(examples.x))
        facts = ledger_facts(predictor.plan.ledger) | {"rows": len(outputs)}
        facts["score"] = None if examples.y is None else predictor.score(outputs, examples.y)
        text = _as_csv(answers, schema.labels if schema.named else ["label"])
        if output:
            with atomic_file(output) as file:
                file.write(text.encode())
            return facts | {"written": str(output)}
        shown = printable(text, sys.stdout) if sys.stdout.isatty() else text
        return facts | {"text": shown, "result": answers}

    return report(command, as_json)


def serve(
    model: Model,
    host: Annotated[str, typer.Option(help="There is no authentication.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 9100,
    max_bytes: Annotated[int, typer.Option(min=1, help="Of a request's body.")] = 2**20,
    max_rows: Annotated[int, typer.Option(min=1, help="In a request.")] = 1024,
    target: Target = "cpu",
    threads: Threads = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    as_json: Json = False,
) -> int:
    """Answer POST /infer and GET /healthz with a trained mixture, until Ctrl-C."""
    from tokitai_verify.experts.predictor import load_predictor

    try:
        from tokitai_verify.experts import server
    except ImportError as error:
        raise ToolchainError(f"{error}; install Tokitai's extra [serve]") from error
    with server.listening(host, port) as socket:
        progress = Progress(quiet=as_json)
        try:
            predictor = load_predictor(model, _options(target, threads, timeout, progress))
        finally:
            progress.stop()
        address, port = socket.getsockname()[:2]
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        facts = {"format": FORMAT, "verdict": ledger_facts(predictor.plan.ledger)["verdict"]}
        print(json.dumps(facts | {"url": url}) if as_json else f"serving at {url}", flush=True)
        with suppress(KeyboardInterrupt):
            server.server_of(server.application(predictor, max_bytes, max_rows)).run([socket])
    return 0
