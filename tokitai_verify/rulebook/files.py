"""The rules in files, judged on a pool of workers.

A rule holds a function, and cannot be sent. So a worker runs the file again; one on a cluster is
sent a copy, with the modules that it imports from its own folder and the proofs of its rules.
"""

import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from tokitai_verify.errors import InputError
from tokitai_verify.frontend.programs import defined_in, file_and_name
from tokitai_verify.ledger import ON_CLUSTER
from tokitai_verify.provers.discharge import Effort, cores
from tokitai_verify.provers.pool import spread
from tokitai_verify.rulebook.checking import judged
from tokitai_verify.rulebook.language import Rule
from tokitai_verify.rulebook.proof_files import read_proofs
from tokitai_verify.rulebook.verdicts import RuleVerdict
from tokitai_verify.storage import work_folder

_FEWEST, _MOST = 2, 8
"""Rules in a batch. They share Lean's start, which takes longer than most proofs."""
_BATCHES_EACH = 4
"""With this many for each worker, none waits long for the last."""
_PACKAGE = __name__.split(".")[0]


def rules_in(file: str | Path) -> list[Rule]:
    """Those that its names hold, alone or in a list."""
    path, name = file_and_name(Path(file))
    if path.suffix.lower() != ".py":
        raise InputError(f"{path} is not a file of rules: give a file.py[:name]")
    found: dict[Rule, set[str]] = {}
    for key, value in defined_in(path).items():
        for each in value if isinstance(value, list | tuple) else [value]:
            if isinstance(each, Rule):
                found.setdefault(each, {each.name}).add(key)
    if not found:
        raise InputError(f"{path} defines no @tv.rule")
    if not (chosen := [rule for rule, names in found.items() if not name or name in names]):
        raise InputError(f"{path} has no rule {name}; it has {', '.join(r.name for r in found)}")
    return chosen


def _modules_beside(file: Path) -> dict[str, Path]:
    """The loaded modules that were found because their folder is the file's."""
    folder, found = file.parent.absolute(), {}
    for name, module in list(sys.modules.items()):
        source = Path(str(getattr(module, "__dict__", {}).get("__file__")))
        own = folder.joinpath(*name.split("."))
        if source in (Path(f"{own}.py"), own / "__init__.py") and name.split(".")[0] != _PACKAGE:
            found[name] = source
    return found


@contextmanager
def _loaded(file: Path) -> Iterator[list[Rule]]:
    """Its modules are forgotten afterwards, since the next file may have others of those names."""
    before = set(sys.modules)
    try:
        yield rules_in(file)
    finally:
        for name in _modules_beside(file).keys() - before:
            del sys.modules[name]


def _copies(file: Path, rules: Sequence[Rule]) -> dict[Path, bytes]:
    """All that a worker lacks, by its path from the file's folder."""
    path, folder = file_and_name(file)[0].absolute(), file.parent.absolute()
    found = {each: each.read_bytes() for each in (path, *_modules_beside(file).values())}
    for rule in rules:
        if rule._proof_file.absolute().is_relative_to(folder):
            found |= {each.absolute(): source for each, source in read_proofs(rule).items()}
    return {each.relative_to(folder): data for each, data in found.items()}


@dataclass(frozen=True)
class _Batch:
    file: Path
    copies: dict[Path, bytes]
    """Empty if the worker can read the file itself."""
    rules: tuple[str, ...]
    """The name and place of each rule in the file."""
    part: slice
    domains: Sequence[str] | None


def _listed(rules: Sequence[Rule]) -> tuple[str, ...]:
    return tuple(f"{rule.name} {rule._span}" for rule in rules)


def _judged_batch(batch: _Batch, effort: Effort) -> list[RuleVerdict]:
    if batch.copies:
        return _judged_copy(batch, effort)
    # What the file prints has been shown once.
    with redirect_stderr(io.StringIO()), _loaded(batch.file) as rules:
        if _listed(rules) != batch.rules:
            raise InputError(f"{batch.file} defines other rules each time that it is run")
        return judged(rules[batch.part], batch.domains, effort)


def _judged_copy(batch: _Batch, effort: Effort) -> list[RuleVerdict]:
    with work_folder() as folder:
        for path, data in batch.copies.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(data)
        try:
            here = replace(batch, file=Path(folder, batch.file.name), copies={})
            return [*map(_from_cluster, _judged_batch(here, effort))]
        except InputError as error:
            said = str(error).replace(folder, str(batch.file.parent))
            raise InputError(f"on a worker of the cluster: {said}") from None


def _from_cluster(verdict: RuleVerdict) -> RuleVerdict:
    domains = {
        name: replace(found, provers=tuple(prover + ON_CLUSTER for prover in found.provers))
        for name, found in verdict.domains.items()
    }
    return replace(verdict, domains=domains)


def judged_files(
    files: Sequence[str | Path], domains: Sequence[str] | None, effort: Effort
) -> list[list[tuple[Rule, RuleVerdict]]]:
    """For each `file.py[:name]`, its rules with their verdicts."""
    found = []
    for file in map(Path, files):
        with _loaded(file) as rules:
            found.append((file, rules, _copies(file, rules) if effort.cluster else {}))
    total = sum(len(rules) for _, rules, _ in found)
    size = min(max(total // (_BATCHES_EACH * (effort.workers or cores())), _FEWEST), _MOST)
    batches = [
        _Batch(file, copies, _listed(rules), slice(start, start + size), domains)
        for file, rules, copies in found
        for start in range(0, len(rules), size)
    ]

    def in_rules(stage: str, done: int, batches: int) -> None:
        effort.progress(stage, done * total // max(batches, 1), total)

    judging = replace(effort, progress=in_rules)
    verdicts = chain.from_iterable(spread(_judged_batch, batches, judging, "judging"))
    return [[(rule, next(verdicts)) for rule in rules] for _, rules, _ in found]
