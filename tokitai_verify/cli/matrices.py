"""`tokitai-prove matmul`, `solve`, `det` and `rank`."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from tokitai_verify import functions
from tokitai_verify.algebra.arrays import to_npy
from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.exact import QQ, PadicDomain, domain_named
from tokitai_verify.cli.arguments import (
    Json,
    Mode,
    Numerics,
    Target,
    Threads,
    Timeout,
    check_destination,
)
from tokitai_verify.cli.console import Facts, Progress, ledger_facts, report
from tokitai_verify.eager import Engine
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.array_files import (
    read_matrix,
)
from tokitai_verify.frontend.matrix_market import matrix_market_text
from tokitai_verify.functions import multiplied, rank_of
from tokitai_verify.padic.array import Padic
from tokitai_verify.plan import Options
from tokitai_verify.provers.discharge import DEFAULT_TIMEOUT, Effort
from tokitai_verify.storage import atomic_file

File = Annotated[Path, typer.Argument(help="A .npy, .csv or Matrix Market (.mtx) file.")]
Ring = Annotated[
    str | None,
    typer.Option(help="GF(q), Zmod(n), ZZ, QQ, Zp(p, digits), Qp(p, digits), boolean, f64, ..."),
]
Result = Annotated[
    Path | None, typer.Option(help="A .npy, .csv or .mtx file. By default, CSV on standard output.")
]

SUFFIXES = (".npy", ".csv", ".mtx")


def _check_format(output: Path | None, domain: Domain | None) -> None:
    suffix = output.suffix.lower() if output else ".csv"
    written_out = domain == QQ or isinstance(domain, PadicDomain)
    if (suffix == ".npy" and domain and domain.dtype.kind == "O") or (
        suffix == ".mtx" and written_out
    ):
        raise InputError(f"a {suffix} file cannot hold {domain}; write a .csv")


def _csv(matrix: np.ndarray) -> str:
    return "".join(",".join(map(str, row)) + "\n" for row in matrix.tolist())


def _operand(job: Callable[..., Any], file: Path, domain: Domain | None) -> Any:
    if job is not rank_of or file.suffix.lower() != ".mtx":
        return read_matrix(file, domain)
    from tokitai_verify.sparse.matrix import Matrix

    return Matrix(file, domain=domain)


def computed(
    job: Callable[..., Any],
    files: Sequence[Path],
    name: str | None,
    output: Path | None,
    options: Options,
) -> Facts:
    sys.set_int_max_str_digits(0)
    domain, engine = domain_named(name) if name else None, Engine(options)
    _check_format(output, domain)
    operands: list[Any] = [_operand(job, file, domain) for file in files]
    # A CSV file of one row stands for a column where only a column fits.
    if len(files) == 2 and files[1].suffix.lower() == ".csv":
        a, b = operands
        operands[1] = b.T if a.ndim == 2 and len(b) == 1 != a.shape[1] else b
    found, certified = job(*operands, domain, engine), job is not multiplied
    drives = certified or bool(domain and not domain.storage)
    result = (
        np.array(found.tolist(), object)
        if isinstance(found, Padic)
        else np.asarray(found, domain and domain.dtype if job is not rank_of else None)
    )
    result = result.astype(np.uint8) if result.dtype.kind == "b" else result
    if result.ndim > 2 and not (output and output.suffix.lower() == ".npy"):
        raise InputError("a batch of matrices needs --output with a .npy file")
    table = result.reshape(-1, 1) if result.ndim < 2 else result
    if output:
        with atomic_file(output) as file:
            if output.suffix.lower() == ".npy":
                np.lib.format.write_array(file, to_npy(result), allow_pickle=False)
            else:
                file.write(
                    (_csv if output.suffix.lower() == ".csv" else matrix_market_text)(
                        table
                    ).encode()
                )
    facts: Facts = ledger_facts(engine.ledger) | {
        "domain": domain and str(domain),
        "shape": list(result.shape),
    }
    if facts["obligations"]:
        facts["claim"] = "every matrix product behind this result"
        facts["trusted"] += ["the exact drivers and the certificates' checkers"] * drives
    if certified:
        facts["certificate"] = "checked before the result was given"
    if output:
        return facts | {"written": str(output)}
    texts = np.asarray(np.frompyfunc(str, 1, 1)(result.astype(object)), object)
    return facts | {"result": texts.tolist(), "text": _csv(table)}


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
        check_destination(output, SUFFIXES, files)
        return computed(job, files, domain, output, options(Effort(timeout, progress=progress)))

    return report(command, as_json)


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
    options = partial(Options, target, numerics, threads, mode)
    return _on_matrices(functions.multiplied, [a, b], domain, output, options, timeout, as_json)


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
    options = partial(Options, target, numerics, threads, mode)
    return _on_matrices(functions.solution, [a, b], domain, output, options, timeout, as_json)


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
    options = partial(Options, target, numerics, threads, mode)
    return _on_matrices(functions.determinant, [a], domain, output, options, timeout, as_json)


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
    options = partial(Options, target, numerics, threads, mode)
    return _on_matrices(functions.rank_of, [a], domain, None, options, timeout, as_json)
