"""The rules in files, judged on a pool of workers.

A rule holds a function, and cannot be sent. So a worker runs the file again; one on a cluster is
sent a copy, with the modules that it imports from its own folder and the proofs of its rules.
"""

import io
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from uuid import UUID, uuid4

from tokitai_verify.errors import InputError
from tokitai_verify.frontend.programs import defined_in, file_and_name
from tokitai_verify.frontend.siblings import sources_beside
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
_readings: dict[UUID, list[Rule]] = {}
"""So that no process runs a file twice. A pool's workers end with the call."""


def _read(file: str | Path) -> tuple[list[Rule], list[Path]]:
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
    return chosen, [path.absolute(), *sources_beside(path)]


def rules_in(file: str | Path) -> list[Rule]:
    """Those that its names hold, alone or in a list."""
    return _read(file)[0]


def _copies(folder: Path, sources: Sequence[Path], rules: Sequence[Rule]) -> dict[Path, bytes]:
    """All that a cluster's worker lacks, by its path from the folder."""
    found = {source: source.read_bytes() for source in sources}
    for rule in rules:
        found |= {path.absolute(): proof for path, proof in read_proofs(rule).items()}
    return {p.relative_to(folder): data for p, data in found.items() if p.is_relative_to(folder)}


@dataclass(frozen=True)
class _Batch:
    file: Path
    reading: UUID
    """It is shared by the batches of one file in one call."""
    copies: dict[Path, bytes]
    """Empty unless it is for a cluster."""
    rules: tuple[str, ...]
    """The name and place of each rule in the file."""
    part: slice
    domains: Sequence[str] | None


def _listed(rules: Sequence[Rule]) -> tuple[str, ...]:
    return tuple(f"{rule.name} {rule._span}" for rule in rules)


def _read_again(file: Path, batch: _Batch) -> list[Rule]:
    with redirect_stderr(io.StringIO()):  # what the file prints has been shown once
        rules = rules_in(file)
    if _listed(rules) != batch.rules:
        raise InputError(f"{file} defines other rules each time that it is run")
    return rules


def _judged_here(batch: _Batch, effort: Effort) -> list[RuleVerdict]:
    if batch.reading not in _readings:
        _readings[batch.reading] = _read_again(batch.file, batch)
    return judged(_readings[batch.reading][batch.part], batch.domains, effort)


def _judged_on_cluster(batch: _Batch, effort: Effort) -> list[RuleVerdict]:
    with work_folder() as folder:
        for path, data in batch.copies.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(data)
        try:
            rules = _read_again(Path(folder, batch.file.name), batch)
            return [*map(_from_cluster, judged(rules[batch.part], batch.domains, effort))]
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
    found = [(Path(file), uuid4(), *_read(file)) for file in files]
    total = sum(len(rules) for _, _, rules, _ in found)
    size = min(max(total // (_BATCHES_EACH * (effort.workers or cores())), _FEWEST), _MOST)
    batches = []
    for file, reading, rules, sources in found:
        copies = _copies(file.parent.absolute(), sources, rules) if effort.cluster else {}
        for start in range(0, len(rules), size):
            part = slice(start, start + size)
            batches.append(_Batch(file, reading, copies, _listed(rules), part, domains))

    def in_rules(stage: str, done: int, batches: int) -> None:
        effort.progress(stage, done * total // max(batches, 1), total)

    job = _judged_on_cluster if effort.cluster else _judged_here
    _readings.update({reading: rules for _, reading, rules, _ in found})
    try:
        judging = replace(effort, progress=in_rules)
        verdicts = chain(*spread(job, batches, judging, "judging", self_contained=True))
    finally:
        for _, reading, _, _ in found:
            del _readings[reading]
    return [[(rule, next(verdicts)) for rule in rules] for _, _, rules, _ in found]
