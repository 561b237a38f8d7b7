"""`tokitai-prove matmul`, `solve`, `det` and `rank`."""

from pathlib import Path
from typing import Annotated

import typer

from tokitai_verify.cli.arguments import (
    Json,
    Mode,
    Numerics,
    Target,
    Threads,
    Timeout,
    check_destination,
    examples,
    one_of,
)
from tokitai_verify.cli.console import Facts, Progress, report
from tokitai_verify.defaults import DEFAULT_TIMEOUT

File = Annotated[Path, typer.Argument(help="A .npy, .csv or Matrix Market (.mtx) file.")]
Ring = Annotated[
    str | None,
    typer.Option(
        help="GF(q), Zmod(n), ZZ, QQ, Zp(p, digits), Qp(p, digits), boolean, f64, ...",
        autocompletion=one_of("ZZ", "QQ", "boolean", "f32", "f64", "i32", "i64"),
    ),
]
Result = Annotated[
    Path | None, typer.Option(help="A .npy, .csv or .mtx file. By default, CSV on standard output.")
]

SUFFIXES = (".npy", ".csv", ".mtx")


def _on_matrices(
    job: str,
    files: list[Path],
    domain: str | None,
    output: Path | None,
    settings: tuple[str, str, int | None, str],
    timeout: float,
    as_json: bool,
) -> int:
    def command(progress: Progress) -> Facts:
        from tokitai_verify.cli.work.matrices import JOBS, computed
        from tokitai_verify.plan import Options
        from tokitai_verify.provers.discharge import Effort

        check_destination(output, SUFFIXES, files)
        options = Options(*settings, Effort(timeout, progress=progress))
        return computed(JOBS[job], files, domain, output, options)

    return report(command, as_json)


@examples("matmul examples/arrays/a.csv examples/arrays/a.csv --domain 'GF(7)'", slow=True)
def matmul(
    a: File,
    b: File,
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
    settings = (target, numerics, threads, mode)
    return _on_matrices("matmul", [a, b], domain, output, settings, timeout, as_json)


@examples(
    "solve examples/arrays/a.csv examples/arrays/b.csv --domain QQ",
    "solve examples/arrays/a.csv examples/arrays/b.csv --domain 'Zp(7, 4)' --output x.csv",
    slow=True,
)
def solve(
    a: File,
    b: File,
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
    settings = (target, numerics, threads, mode)
    return _on_matrices("solve", [a, b], domain, output, settings, timeout, as_json)


@examples("det examples/arrays/a.csv --domain ZZ", slow=True)
def det(
    a: File,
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
    settings = (target, numerics, threads, mode)
    return _on_matrices("det", [a], domain, output, settings, timeout, as_json)


@examples("rank examples/arrays/a.csv --domain 'GF(2)'", slow=True)
def rank(
    a: File,
    domain: Ring = None,
    target: Target = "cpu",
    numerics: Numerics = "real",
    mode: Mode = "reference",
    threads: Threads = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    as_json: Json = False,
) -> int:
    """Find an exact rank, and check its certificate. A .mtx file stays sparse."""
    settings = (target, numerics, threads, mode)
    return _on_matrices("rank", [a], domain, None, settings, timeout, as_json)
