"""`train`, `infer` and `serve`."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from tokitai_verify.cli.arguments import (
    Json,
    Target,
    Threads,
    Timeout,
    check_destination,
    examples,
    one_of,
)
from tokitai_verify.cli.console import FORMAT, Facts, Progress, ledger_facts, printable, report
from tokitai_verify.defaults import DEFAULT_TIMEOUT
from tokitai_verify.errors import ToolchainError

Data = Annotated[Path, typer.Argument(help="A .csv, .npz or SQLite (.sqlite, .db) file.")]
Model = Annotated[Path, typer.Argument(metavar="FILE.tkp1", help="A checkpoint of train.")]
Table = Annotated[str | None, typer.Option(help="The SQLite table, if there are several.")]
Ignore = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Leave a column out. Repeatable.")
]


@examples("train examples/arrays/rings.csv --label ring --steps 200", slow=True)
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
    task: Annotated[
        str | None,
        typer.Option(
            help="classification or regression.",
            autocompletion=one_of("classification", "regression"),
        ),
    ] = None,
    preset: Annotated[
        str, typer.Option(help="nano, tiny or full.", autocompletion=one_of("nano", "tiny", "full"))
    ] = "nano",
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
    from tokitai_verify.cli.work.experts import options_of, step_line, summary

    def show(now: Facts) -> None:
        if not as_json:
            print(step_line(now), file=sys.stderr)

    def command(progress: Progress) -> Facts:
        from tokitai_verify.experts.data import to_learn
        from tokitai_verify.experts.fitting import Fit, Settings

        path = checkpoint or Path(f"{data.stem}.tkp1")
        check_destination(path, [".tkp1", ".tkp"], [data])
        options = options_of(target, threads, timeout, progress)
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
        return facts | {"said": summary(facts)}

    return report(command, as_json)


@examples(
    "train examples/arrays/rings.csv --label ring --steps 200",
    "infer rings.tkp1 examples/arrays/rings.csv --output predicted.csv",
    slow=True,
)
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
        from tokitai_verify.cli.work.experts import as_csv, options_of
        from tokitai_verify.experts.data import to_predict
        from tokitai_verify.experts.predictor import load_predictor
        from tokitai_verify.storage import atomic_file

        check_destination(output, [".csv"], [data])
        predictor = load_predictor(model, options_of(target, threads, timeout, progress))
        examples = to_predict(data, table, ignore or (), schema := predictor.card.schema)
        answers = predictor.answers(outputs := predictor(examples.x))
        facts = ledger_facts(predictor.plan.ledger) | {"rows": len(outputs)}
        facts["score"] = None if examples.y is None else predictor.score(outputs, examples.y)
        text = as_csv(answers, schema.labels if schema.named else ["label"])
        if output:
            with atomic_file(output) as file:
                file.write(text.encode())
            return facts | {"written": str(output)}
        shown = printable(text, sys.stdout) if sys.stdout.isatty() else text
        return facts | {"text": shown, "result": answers}

    return report(command, as_json)


@examples(
    "train examples/arrays/rings.csv --label ring --steps 200",
    "serve rings.tkp1 --port 0  # until Ctrl-C",
    slow=True,
)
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
    from tokitai_verify.cli.work.experts import options_of
    from tokitai_verify.experts.predictor import load_predictor

    try:
        from tokitai_verify.experts import server
    except ImportError as error:
        raise ToolchainError(f"{error}; install Tokitai's extra [serve]") from error
    with server.listening(host, port) as socket:
        progress = Progress(quiet=as_json)
        try:
            predictor = load_predictor(model, options_of(target, threads, timeout, progress))
        finally:
            progress.stop()
        address, port = socket.getsockname()[:2]
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        facts = {"format": FORMAT, "verdict": ledger_facts(predictor.plan.ledger)["verdict"]}
        print(json.dumps(facts | {"url": url}) if as_json else f"serving at {url}", flush=True)
        with suppress(KeyboardInterrupt):
            server.server_of(server.application(predictor, max_bytes, max_rows)).run([socket])
    return 0
