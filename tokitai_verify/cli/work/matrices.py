"""Reading matrices, computing on them, and writing the result."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import to_npy
from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.exact import QQ, PadicDomain, domain_named
from tokitai_verify.cli.console import Facts, ledger_facts
from tokitai_verify.eager import Engine
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.array_files import (
    read_matrix,
)
from tokitai_verify.frontend.matrix_market import MAX_ENTRIES, matrix_market_text
from tokitai_verify.functions import determinant, multiplied, rank_of, solution
from tokitai_verify.padic.array import Padic
from tokitai_verify.plan import Options
from tokitai_verify.storage import atomic_file

JOBS: dict[str, Callable[..., Any]] = {
    "matmul": multiplied,
    "solve": solution,
    "det": determinant,
    "rank": rank_of,
}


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
    if result.size > MAX_ENTRIES and not (output and output.suffix.lower() == ".npy"):
        raise InputError(f"as text, {list(result.shape)} is past the limit of 2^27 entries")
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
