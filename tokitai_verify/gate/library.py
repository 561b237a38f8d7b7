"""The audit of a Lake project: all of it is replayed, and nothing that is cached is believed."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from tokitai_verify.checker.statements import Statement, catalogue
from tokitai_verify.errors import InputError, UnprovedError
from tokitai_verify.gate.declarations import Environment, environments
from tokitai_verify.gate.findings import Finding
from tokitai_verify.provers import lean, lean_install

BUILD, KERNEL, AXIOMS, RECORD = "lake build", "leanchecker", "axioms", "replay.json"
MAX_FILES, MAX_BYTES = 10_000, 2**30
_LAKEFILES = ("lakefile.toml", "lakefile.lean")
_LEANS_OWN = ("Init", "Std", "Lean", "Lake")
_SHOWN = 10
_LONGEST_CAUSE = 1200


def _judged(check: str, name: str, causes: Sequence[str]) -> Finding:
    distinct = list(dict.fromkeys(causes))
    more = [f"and {len(distinct) - _SHOWN} more"] * (len(distinct) > _SHOWN)
    return Finding(
        check, name, "failed" if causes else "passed", "; ".join(distinct[:_SHOWN] + more)
    )


def _project_files(library: Path) -> list[Path]:
    """Hidden folders hold builds and history. With `lean-toolchain`, elan would choose the Lean."""
    found = []
    for folder, folders, names in os.walk(library, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [Path(folder, name) for name in sorted(names) if not name.startswith(".")]
        if len(found) > MAX_FILES:
            raise InputError(f"{library.name} has over {MAX_FILES} files")
    if sum(file.stat().st_size for file in found) > MAX_BYTES:
        raise InputError(f"{library.name} has over {MAX_BYTES} bytes, and all would be copied")
    return [file for file in found if file != library / "lean-toolchain"]


def _require_our_lean(library: Path) -> None:
    """Another Lean would also build the project's dependencies again, over the user's builds."""
    if (file := library / "lean-toolchain").exists():
        wanted = file.read_text(encoding="utf-8-sig", errors="replace").strip()
        if wanted.rpartition(":")[2].removeprefix("v") != lean_install.VERSION:
            raise UnprovedError(f"lean-toolchain asks for {wanted[:80]!r}, and this is {lean.NAME}")


def _complaint(rejected: lean.Rejected, folder: Path) -> str:
    """From the first error on, without the scratch folder's name."""
    text = rejected.output.replace(f"{folder.resolve()}/", "").replace(f"{folder}/", "")
    text = text[max(text.find("error: "), 0) :].removeprefix("error: ")
    first = re.split(r"^(?:error: |warning: |[✖⚠✔] )", text, flags=re.MULTILINE)[0].strip()
    if stray := re.match(
        r"(?:unknown target|unknown package|invalid \w+ specifier) .(.*?)[`':]", first
    ):
        return f"{stray[1]} belongs to no library or executable of the lakefile"
    return first[:_LONGEST_CAUSE]


def _build(program: Path, folder: Path, sources: Sequence[str]) -> tuple[dict[str, str], str]:
    """Each module's source, and what Lean said of them."""
    targets = [f"{source}:olean" for source in sources]
    log = lean.lake(program, folder, "build", "--keep-toolchain", *targets)
    built = lean.lake(program, folder, "query", "--quiet", *targets).splitlines()[-len(targets) :]
    modules = {}
    for source, line in zip(sources, built, strict=True):
        parts = Path(line.rpartition("/lib/lean/")[2]).with_suffix("").parts
        if parts[0] in _LEANS_OWN:
            raise InputError(f"{source} would take the place of Lean's own {parts[0]}")
        modules[".".join(part if part.isidentifier() else f"«{part}»" for part in parts)] = source
    return modules, log


def _kernel_faults(program: Path, folder: Path, modules: Mapping[str, str]) -> list[str]:
    """A file can switch the kernel off for itself. `leanchecker` puts each declaration to it."""
    try:
        lean.lake(program, folder, "env", str(program.with_name("leanchecker")), *modules)
    except lean.Rejected as rejected:
        return [" ".join(_complaint(rejected, folder).split())]
    return []


def _examples_with_sorry(log: str, found: Sequence[Environment], own: set[str]) -> Iterator[str]:
    for file, line in re.findall(r"^warning: (.+?):(\d+):\d+: declaration uses .sorry", log, re.M):
        if file in own and not any(each.covers(file, int(line)) for each in found):
            yield f"sorry in an example, {file}:{line}"


def _theorems(
    check: str,
    found: Sequence[Environment],
    bindings: Mapping[Statement, str | None],
    kernel: Sequence[str],
) -> Iterator[Finding]:
    causes, digests, bound = defaultdict[str, list[str]](list), dict[str, str](), set()
    for environment in found:
        faults = list(environment.faults())
        for number, theorem in enumerate(environment.declarations):
            if theorem.citable:
                causes[theorem.name] += [cause for cause, above in faults if number in above]
                own = environment.digest(number)
                if digests.setdefault(theorem.name, own) != own:
                    causes[theorem.name].append("two modules give this name different statements")
    for statement, fault in bindings.items():
        bound.add(name := f"Tokitai.{statement.theorem}")
        if name not in digests:
            causes[name] = ["the compiler relies on this theorem, and the library does not have it"]
        elif fault and not causes[name]:
            causes[name].append(f"it does not bind to the compiler's statement: {fault}")
    for name in sorted(causes):
        finding = _judged(check, name, causes[name])
        if kernel and not causes[name]:
            finding = Finding(check, name, "unknown", "leanchecker rejects the project")
        shows = ("bound",) * (name in bound and finding.outcome == "passed")
        yield replace(finding, digest=digests.get(name, ""), shows=shows)


def _audit(check: str, library: Path, ours: bool) -> Iterator[Finding]:
    if not any((library / name).is_file() for name in _LAKEFILES):
        raise InputError(f"{library.name} is not a Lake project: it has no lakefile")
    files = _project_files(library)
    sources = [str(file.relative_to(library)) for file in files if file.suffix == ".lean"]
    if not (sources := [source for source in sources if source not in _LAKEFILES]):
        raise InputError(f"{library.name} has no Lean file, so nothing would be shown of it")
    _require_our_lean(library)
    program = lean_install.ensure()
    with lean.scratch_copy(library, files) as folder, ThreadPoolExecutor() as threads:
        if (packages := library / ".lake/packages").is_dir():
            (folder / ".lake").mkdir()
            (folder / ".lake/packages").symlink_to(packages.resolve())
        try:
            modules, log = _build(program, folder, sources)
            checking = threads.submit(_kernel_faults, program, folder, modules)
            binding = threads.submit(lean.bind, program, folder, catalogue()) if ours else None
            found = environments(program, folder, modules)
            bindings, kernel = binding.result() if binding else {}, checking.result()
        except lean.Rejected as rejected:
            yield _judged(check, BUILD, [_complaint(rejected, folder)])
            return
    if not (theorems := list(_theorems(check, found, bindings, kernel))):
        raise InputError(f"{library.name} has no theorem, so nothing would be shown of it")
    axioms = [cause for environment in found for cause, _ in environment.faults()]
    yield _judged(check, BUILD, [])
    yield _judged(check, KERNEL, kernel)
    yield _judged(check, AXIOMS, [*axioms, *_examples_with_sorry(log, found, set(sources))])
    yield from theorems
    if ours:
        stale = lean.record_fault(library)
        yield _judged(check, RECORD, [f"{stale}; run `make record`"] if stale else [])


def audit_library(check: str, library: Path, *, ours: bool) -> list[Finding]:
    """A finding for each stage, and one for each public theorem. The first has all the time.

    The compiler's own library must also prove each of its statements, and have a current record.
    """
    start = time.perf_counter()
    try:
        first, *others = _audit(check, library, ours)
    except InputError as error:
        first, others = _judged(check, BUILD, [str(error)]), []
    except OSError as error:
        name, why = Path(error.filename or library).name, error.strerror or "it is no plain file"
        first, others = _judged(check, BUILD, [f"cannot read {name}: {why}"]), []
    except UnprovedError as error:
        first, others = Finding(check, BUILD, "unknown", str(error)), []
    return [replace(first, seconds=round(time.perf_counter() - start, 2)), *others]
