"""The commands and their arguments."""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import typer

from tokitai_verify import functions
from tokitai_verify.cli import experts, matrices, planner
from tokitai_verify.cli.arguments import (
    Json,
    OwnTarget,
    Target,
    Threads,
    Timeout,
    check_destination,
)
from tokitai_verify.cli.doctor import examine
from tokitai_verify.cli.equiv import destinations, facts_of, parsed_ranges
from tokitai_verify.cli.kernel import prove_kernel
from tokitai_verify.cli.ops import listing
from tokitai_verify.cli.report import Facts, Progress, ledger_facts, refuse, report
from tokitai_verify.cli.rule import judged_file
from tokitai_verify.compiling import built, proved, reopened
from tokitai_verify.equivalence.verdict import decided
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.array_files import read_inputs, split_argument, write_outputs
from tokitai_verify.plan import Options, Plan
from tokitai_verify.producers.choices import Policy
from tokitai_verify.producers.cost import weights_named
from tokitai_verify.provers.discharge import DEFAULT_TIMEOUT, Effort
from tokitai_verify.rulebook.checking import RULE_TIMEOUT
from tokitai_verify.signatures import signing_key

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

Program = Annotated[
    str, typer.Argument(help="A .onnx, .onnxtxt or .tkplan file, or file.py[:name].")
]
Numerics = Annotated[str, typer.Option(help="real (rounding may differ) or exact (bit for bit).")]
Mode = Annotated[str, typer.Option(help="fast, audited, checked, reference or research.")]
Weighing = Annotated[
    str, typer.Option(help="How the planner weighs costs: balanced, strict or permissive.")
]
Unproved = Annotated[
    bool, typer.Option("--allow-unproved", help="Take opaque ops, which are tested at best.")
]
Sizes = Annotated[
    list[str] | None, typer.Option("--size", metavar="NAME=NUMBER", help="A symbolic size's value.")
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input", metavar="NAME=FILE", help="A .npy, .npz, .safetensors, .csv or .mtx file."
    ),
]
Matrix = Annotated[Path, typer.Argument(help="A .npy, .csv or Matrix Market (.mtx) file.")]
Ring = Annotated[
    str | None,
    typer.Option(help="GF(q), Zmod(n), ZZ, QQ, Zp(p, digits), Qp(p, digits), boolean, f64, ..."),
]
Result = Annotated[
    Path | None, typer.Option(help="A .npy, .csv or .mtx file. By default, CSV on standard output.")
]


def _print_version(asked: bool) -> None:
    if asked:
        print(metadata.version("tokitai-verify"))
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Prove tensor programs, and run what was proved.

    Exit status: 0 proved, 1 refuted, 2 bad input, 3 unknown or no prover, 4 internal error.
    """


def _proved(
    program: str,
    target: str | None,
    settings: tuple[str, int | None, str],
    weights: str,
    timeout: float,
    progress: Progress,
    unproved: bool,
    trust: Path | None = None,
) -> Plan:
    effort = Effort(timeout, progress=progress)
    options = Options(
        "cpu" if target is None else target, *settings, effort, Policy(weights_named(weights))
    )
    options = replace(options, allow_unproved=unproved)
    return proved(program, options, keep_target=target is None, trust=trust)


@app.command()
def run(
    program: Program,
    inputs: Inputs = None,
    output: Annotated[Path | None, typer.Option(metavar="OUT.npz", help="Where to write.")] = None,
    trust: Annotated[
        Path | None,
        typer.Option(metavar="PUBKEY", help="Take this key's signature in place of the provers."),
    ] = None,
    target: OwnTarget = None,
    numerics: Numerics = "real",
    weights: Weighing = "balanced",
    mode: Mode = "reference",
    threads: Threads = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    unproved: Unproved = False,
    as_json: Json = False,
) -> int:
    """Prove a program, then run it on arrays from files."""

    def command(progress: Progress) -> Facts:
        check_destination(output, [".npz"])
        start = time.perf_counter()
        plan = _proved(
            program, target, (numerics, threads, mode), weights, timeout, progress, unproved, trust
        )
        files = [split_argument(argument, list(plan.inputs))[1] for argument in inputs or ()]
        check_destination(output, [".npz"], files)
        arrays = read_inputs(inputs or (), plan.inputs)
        built(plan)
        seconds = {"compile": time.perf_counter() - start}
        research, start = list(plan.ledger.runs[-1:]), time.perf_counter()
        results = plan.run(arrays)
        record = (
            plan.ledger.runs[-1] if plan.ledger.runs else {"seconds": time.perf_counter() - start}
        )
        if output:
            write_outputs(output, results)
        return (
            ledger_facts(plan.ledger)
            | dict(*research)
            | {
                "outputs": {name: f"{x.dtype}{list(x.shape)}" for name, x in results.items()},
                "cross_check": record.get("cross_check"),
                "written": output and str(output),
                "seconds": seconds | {"run": record["seconds"]},
            }
        )

    return report(command, as_json)


@app.command()
def check(
    program: Program,
    plan: Annotated[Path | None, typer.Option(metavar="FILE.tkplan", help="Save the plan.")] = None,
    emit: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the sources.")] = None,
    sign: Annotated[
        Path | None, typer.Option(metavar="KEY", help="Sign the saved plan with this Ed25519 key.")
    ] = None,
    target: OwnTarget = None,
    numerics: Numerics = "real",
    weights: Weighing = "balanced",
    mode: Mode = "reference",
    threads: Threads = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    unproved: Unproved = False,
    as_json: Json = False,
) -> int:
    """Prove a program without running it."""

    def command(progress: Progress) -> Facts:
        check_destination(plan, [".tkplan"])
        if sign and not plan:
            raise InputError("--sign needs --plan, the file to sign")
        if sign:
            signing_key(sign)  # a bad key is reported before the proofs, and not after
        found = _proved(
            program, target, (numerics, threads, mode), weights, timeout, progress, unproved
        )
        if mode == "research":
            built(found)
        if emit:
            found._emit(emit)
        if plan:
            found.save(plan, sign=sign)
        written = ", ".join(str(path) for path in (plan, emit) if path)
        facts = ledger_facts(found.ledger) | dict(*found.ledger.runs[-1:])
        return facts | {
            "written": written or None,
            "status": 0 if facts["verdict"] == "proved" else 3,
        }

    return report(command, as_json)


@app.command()
def explain(
    program: Program,
    sizes: Sizes = None,
    full: Annotated[bool, typer.Option("--full", help="Shorten nothing.")] = False,
    target: OwnTarget = None,
    numerics: Numerics = "real",
    weights: Weighing = "balanced",
    threads: Threads = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    unproved: Unproved = False,
    as_json: Json = False,
) -> int:
    """Prove a program, and show its forms, what the planner chose, and what it declined."""

    def command(progress: Progress) -> Facts:
        asked, settings = planner.parsed_sizes(sizes or ()), (numerics, threads, "fast")
        found = _proved(program, target, settings, weights, timeout, progress, unproved)
        return planner.explained(found, asked, full)

    return report(command, as_json)


@app.command()
def tune(
    program: Program,
    budget: Annotated[float, typer.Option(metavar="SECONDS", help="For the candidates.")] = 60,
    sizes: Sizes = None,
    inputs: Inputs = None,
    numerics: Numerics = "real",
    weights: Weighing = "balanced",
    threads: Threads = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    unproved: Unproved = False,
    as_json: Json = False,
) -> int:
    """Prove and time other kernels for a program's products, and record those that are faster."""

    def command(progress: Progress) -> Facts:
        policy, effort = Policy(weights_named(weights)), Effort(timeout, progress=progress)
        options = Options("cpu", numerics, threads, "fast", effort, policy, allow_unproved=unproved)
        asked = planner.parsed_sizes(sizes or ())
        return planner.tuned(program, options, inputs or (), asked, budget)

    return report(command, as_json)


@app.command()
def kernel(
    file: Annotated[str, typer.Argument(metavar="FILE.py[:name]")],
    plan: Annotated[Path | None, typer.Option(metavar="FILE.tkplan", help="Save the plan.")] = None,
    emit: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the sources.")] = None,
    target: Annotated[
        str | None, typer.Option(help="cpu, cuda or hip. By default cpu, or cuda for a GPU kernel.")
    ] = None,
    numerics: Numerics = "real",
    timeout: Timeout = DEFAULT_TIMEOUT,
    as_json: Json = False,
) -> int:
    """Prove a handwritten kernel or schedule against its specification, or show where it fails."""

    def command(progress: Progress) -> Facts:
        check_destination(plan, [".tkplan"])
        effort = Effort(timeout, progress=progress)
        options = Options("cpu" if target is None else target, numerics, effort=effort)
        return prove_kernel(file, options, target is None, plan, emit)

    return report(command, as_json)


@app.command()
def replay(
    plan: Annotated[Path, typer.Argument(metavar="FILE.tkplan")],
    timeout: Timeout = DEFAULT_TIMEOUT,
    as_json: Json = False,
) -> int:
    """Prove a saved plan again, with nothing taken from the cache."""

    def command(progress: Progress) -> Facts:
        effort = Effort(timeout, afresh=True, progress=progress)
        ledger = reopened(plan, Options(effort=effort), as_saved=True).ledger
        return ledger_facts(ledger) | {"status": 0 if ledger.entries else 3}

    return report(command, as_json)


@app.command()
def rule(
    file: Annotated[str, typer.Argument(metavar="FILE.py[:name]")],
    domains: Annotated[
        str | None,
        typer.Option(help="Claim the rules in just these, such as 'integers reals f32 ring'."),
    ] = None,
    timeout: Annotated[
        float, typer.Option(help="The limit on the search for each proof, in seconds.")
    ] = RULE_TIMEOUT,
    as_json: Json = False,
) -> int:
    """Prove or refute the rewrite rules in a file, in each domain."""
    return report(partial(judged_file, file, domains, timeout), as_json)


def _on_matrices(
    job: Callable[..., Any],
    files: list[Path],
    domain: str | None,
    output: Path | None,
    options: Callable[[Effort], Options],
    timeout: float,
    as_json: bool,
) -> int:
    def command(progress: Progress) -> Facts:
        check_destination(output, matrices.SUFFIXES, files)
        return matrices.computed(
            job, files, domain, output, options(Effort(timeout, progress=progress))
        )

    return report(command, as_json)


@app.command()
def matmul(
    a: Matrix,
    b: Matrix,
    domain: Ring = None,
    output: Result = None,
    target: Target = "cpu",
    numerics: Numerics = "real",
    mode: Mode = "reference",
    threads: Threads = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    as_json: Json = False,
) -> int:
    """Multiply two matrices in proved kernels."""
    options = partial(Options, target, numerics, threads, mode)
    return _on_matrices(functions.multiplied, [a, b], domain, output, options, timeout, as_json)


@app.command()
def solve(
    a: Matrix,
    b: Matrix,
    domain: Ring = None,
    output: Result = None,
    target: Target = "cpu",
    numerics: Numerics = "real",
    mode: Mode = "reference",
    threads: Threads = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    as_json: Json = False,
) -> int:
    """Solve A x = B exactly, and check the solution."""
    options = partial(Options, target, numerics, threads, mode)
    return _on_matrices(functions.solution, [a, b], domain, output, options, timeout, as_json)


@app.command()
def det(
    a: Matrix,
    domain: Ring = None,
    output: Result = None,
    target: Target = "cpu",
    numerics: Numerics = "real",
    mode: Mode = "reference",
    threads: Threads = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    as_json: Json = False,
) -> int:
    """Find an exact determinant, from a factorisation that is checked."""
    options = partial(Options, target, numerics, threads, mode)
    return _on_matrices(functions.determinant, [a], domain, output, options, timeout, as_json)


@app.command()
def rank(
    a: Matrix,
    domain: Ring = None,
    target: Target = "cpu",
    numerics: Numerics = "real",
    mode: Mode = "reference",
    threads: Threads = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    as_json: Json = False,
) -> int:
    """Find an exact rank, and check its certificate. A .mtx file stays sparse."""
    options = partial(Options, target, numerics, threads, mode)
    return _on_matrices(functions.rank_of, [a], domain, None, options, timeout, as_json)


@app.command()
def equiv(
    a: Program,
    b: Program,
    numerics: Numerics = "real",
    ranges: Annotated[
        list[str] | None,
        typer.Option(
            "--range", metavar="NAME=LOW:HIGH", help="What an input holds; or NAME=finite."
        ),
    ] = None,
    counterexample: Annotated[
        Path | None,
        typer.Option(metavar="FILE.npz", help="Write the input, and two subgraphs beside it."),
    ] = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    as_json: Json = False,
) -> int:
    """Prove that B is defined and equal wherever A is, or find an input at which it is not."""

    def command(progress: Progress) -> Facts:
        check_destination(counterexample, [".npz"])
        for path in destinations(counterexample) if counterexample else ():
            check_destination(path, [".npz", ".onnx"], [Path(a), Path(b)])
        effort = Effort(timeout, progress=progress)
        result = decided(a, b, numerics, parsed_ranges(ranges or ()), effort)
        return facts_of(result, counterexample)

    return report(command, as_json)


for _command in (experts.train, experts.infer, experts.serve):
    app.command()(_command)


@app.command()
def ops(
    name: Annotated[str | None, typer.Argument(help="Show just this op.")] = None,
    load: Annotated[
        list[Path] | None, typer.Option(metavar="FILE.py", help="Run a file that defines ops.")
    ] = None,
    as_json: Json = False,
) -> int:
    """List the ops, with those of the plug-ins."""
    return report(lambda progress: listing(name, load or ()), as_json)


@app.command()
def checkpoint(
    file: Annotated[Path, typer.Argument(help="A TKP1 checkpoint, ours or foreign.")],
    export: Annotated[
        Path | None, typer.Option(metavar="OUT.safetensors", help="Write its weights.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--everything", help="Export its m, v and grad too.")
    ] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Read it all, for its checksum.")
    ] = False,
    foreign: Annotated[bool, typer.Option("--foreign", help="Take its config as text.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="It always prints JSON.")] = True,
) -> int:
    """Summarise a checkpoint as JSON, and export it as safetensors."""

    def command(progress: Progress) -> Facts:
        from tokitai_verify.training.inspection import inspected

        check_destination(export, [".safetensors"], [file])
        if everything and not export:
            raise InputError("--everything needs --export, the file to write")
        return {"verdict": "unknown"} | inspected(file, foreign, verify, export, everything)

    return report(command, as_json)


@app.command()
def doctor(as_json: Json = False) -> int:
    """Show the provers, compiler, vector units and GPUs that are here, and try a small plan."""
    return report(lambda progress: examine(), as_json)


def main(arguments: Sequence[str] | None = None) -> int:
    given = list(sys.argv[1:] if arguments is None else arguments)
    try:
        return int(app(given or ["--help"], prog_name="tokitai-prove", standalone_mode=False) or 0)
    except typer.Abort:
        return 130
    except Exception as error:
        # Typer does not export the base class of its usage errors.
        if describe := getattr(error, "format_message", None):
            error = InputError(f"{describe()} (see tokitai-prove --help)")
        return refuse(error, "--json" in given)
