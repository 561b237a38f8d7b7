"""Replay `proofs/`, and bind each theorem to its generated statement."""

import json
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from tokitai_verify.checker.statements import Statement, binding_file, catalogue, modules_of
from tokitai_verify.errors import UnprovedError
from tokitai_verify.provers import lean_install
from tokitai_verify.room import address_limit
from tokitai_verify.storage import PACKAGE, atomic_file, digest, work_folder

NAME = f"Lean {lean_install.VERSION}"
ALLOWED_AXIOMS = frozenset({"propext", "Classical.choice", "Quot.sound"})
RECORD_FORMAT = 1
_TIME_LIMIT = 600
_FRUGAL = {
    "LEAN_STACK_SIZE_KB": "32768",
    "LEAN_NUM_THREADS": "2",
    "MIMALLOC_ARENA_RESERVE": "64MiB",
    "MALLOC_ARENA_MAX": "1",
}
"""Lean reserves 1 GiB for each thread's stack and for its heap, all of which `ulimit -v` counts."""

# A wheel has the library inside the package, and a checkout has it beside the package.
LIBRARY = PACKAGE / "proofs" if (PACKAGE / "proofs").is_dir() else PACKAGE.parent / "proofs"


class Rejected(UnprovedError):
    """One of Lean's tools ran to its end, and failed."""

    def __init__(self, output: str) -> None:
        self.output = output
        super().__init__(f"Lean rejects the library of proofs:\n{output.strip()[-2000:]}")


def library_files(library: Path) -> list[Path]:
    return [
        library / "lakefile.toml",
        library / "Tokitai.lean",
        *sorted(library.glob("Tokitai/**/*.lean")),
    ]


@cache
def library_digest(library: Path) -> str:
    files = library_files(library)
    return digest(*(file.name for file in files), *(file.read_bytes() for file in files))


def run(command: list[str], folder: Path, lean: Path, **variables: str) -> str:
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("LEAN", "LAKE"))}
    environment |= _FRUGAL if address_limit() else {}
    environment |= {"PATH": f"{lean.parent}{os.pathsep}{os.environ.get('PATH', '')}", **variables}
    try:
        with subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                output = process.communicate(timeout=_TIME_LIMIT)[0]
            except BaseException:
                os.killpg(process.pid, signal.SIGKILL)
                raise
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnprovedError(f"Lean did not finish: {error}") from error
    if process.returncode and not ("--json" in command and '"severity":"error"' in output):
        raise Rejected(output)
    return output


@contextmanager
def scratch_copy(library: Path, files: Sequence[Path]) -> Iterator[Path]:
    """A folder with just these files of a Lake project, so that no earlier build is believed."""
    with work_folder() as name:
        for file in files:
            (copy := name / file.relative_to(library)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        yield Path(name)


def lake(lean: Path, folder: Path, *arguments: str) -> str:
    return run([str(lean.with_name("lake")), *arguments], folder, lean)


def replay(
    lean: Path, library: Path, statements: Sequence[Statement]
) -> dict[Statement, str | None]:
    """Build their modules afresh. Gives each statement the reason why it is not proved, or None."""
    with scratch_copy(library, library_files(library)) as folder:
        lake(lean, folder, "build", *modules_of(statements))
        return bind(lean, folder, statements)


def bind(lean: Path, folder: Path, statements: Sequence[Statement]) -> dict[Statement, str | None]:
    """The same, in a folder where the library is built."""
    source = binding_file(tuple(statements))
    (folder / "Binding.lean").write_text(source, encoding="utf-8")
    built = str(folder / ".lake/build/lib/lean")
    output = run([str(lean), "--json", "Binding.lean"], folder, lean, LEAN_PATH=built)
    messages = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    first_line = source.count("\n") - len(statements) + 1
    return {
        statement: fault_in(n, [m for m in messages if m["pos"]["line"] == first_line + n])
        for n, statement in enumerate(statements)
    }


def fault_in(number: int, messages: list[dict[str, str]]) -> str | None:
    if errors := [m["data"] for m in messages if m["severity"] == "error"]:
        return f"its theorem is missing, or states something else: {errors[0][:600]}"
    report = rf"'bound{number}' (?:depends on axioms: \[(.*)\]|does not depend on any axioms)"
    for message in messages:
        if found := re.fullmatch(report, message["data"].strip(), re.DOTALL):
            extra = set((found[1] or "").replace(",", " ").split()) - ALLOWED_AXIOMS
            return f"its proof relies on {', '.join(sorted(extra))}" if extra else None
    return "Lean did not list its axioms"


def _fingerprint(statement: Statement) -> str:
    return digest(statement.theorem, statement.text)


def _record(library: Path) -> dict[str, Any]:
    """What `replay.json` holds once each statement of the catalogue is proved from these files."""
    return {
        "format": RECORD_FORMAT,
        "prover": NAME,
        "library": library_digest(library),
        "statements": {_fingerprint(statement): statement.theorem for statement in catalogue()},
    }


def recorded(library: Path, statement: Statement) -> bool:
    """Whether the release record shows this very statement proved from these very files."""
    try:
        record = json.loads((library / "replay.json").read_bytes())
        head = (record["format"], record["prover"], record["library"])
        current = head == (RECORD_FORMAT, NAME, library_digest(library))
        return current and _fingerprint(statement) in record["statements"]
    except (OSError, ValueError, LookupError, TypeError):
        return False


def record_fault(library: Path) -> str | None:
    """Why the release record is not what a replay would write now. It may not vouch for more."""
    wanted = _record(library)
    try:
        record = json.loads((library / "replay.json").read_bytes())
        differing = [part for part in wanted if record[part] != wanted[part]]
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return "the release record is missing or damaged"
    return f"the release record is stale in its {' and '.join(differing)}" if differing else None


def release_record() -> str:
    """Replay every statement, and return the text of `proofs/replay.json`."""
    faults = replay(lean_install.ensure(), LIBRARY, catalogue())
    for statement, fault in faults.items():
        if fault:
            raise UnprovedError(f"{statement.theorem} is not proved: {fault}")
    return json.dumps(_record(LIBRARY), indent=1) + "\n"


def write_release_record() -> None:
    text = release_record()
    with atomic_file(LIBRARY / "replay.json") as file:
        file.write(text.encode())
