"""Find evidence for obligations: in the cache, or by running the provers."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

from tokitai_verify.checker.obligation import Obligation, Query
from tokitai_verify.checker.statements import Statement, catalogue
from tokitai_verify.defaults import DEFAULT_TIMEOUT
from tokitai_verify.errors import InputError, RefutedError, TokitaiError, UnprovedError
from tokitai_verify.ledger import ON_CLUSTER, RELEASE_RECORD, Entry
from tokitai_verify.provers import cluster, finite, lean, lean_install, solver
from tokitai_verify.provers.processes import in_order
from tokitai_verify.storage import Shelf, code_digest, digest

MAX_WORKERS = 256
_USUAL_SOLVERS = 8
"""One Python process cannot keep more of them busy."""
_BATCH = 32
"""Queries in one task of a cluster. Most take less time than a task does to arrive."""


def unreported(stage: str, done: int, total: int) -> None:
    """Progress that nobody follows."""


@dataclass(frozen=True)
class Effort:
    """How to look for evidence."""

    timeout: float = DEFAULT_TIMEOUT
    """The hard limit on each z3 query, in seconds."""
    afresh: bool = False
    """Whether to ignore what the cache holds."""
    installs: bool = True
    """Whether Lean may be installed if it is missing."""
    progress: Callable[[str, int, int], None] = unreported
    workers: int | None = None
    """The most provers to run at once on this machine. By default, one for each core."""
    cluster: str | None = None
    """The address of a Dask scheduler, whose workers then prove instead."""
    transcript: dict[str, Obligation] | None = field(default=None, compare=False)
    """If given, it gains each obligation that rests on z3's word, by digest."""

    def __post_init__(self) -> None:
        if self.workers is not None and not 1 <= self.workers <= MAX_WORKERS:
            raise InputError(f"workers must be from 1 to {MAX_WORKERS}, not {self.workers}")
        if self.cluster is not None:
            cluster.checked_address(self.cluster)


class Counterexample(RefutedError):
    """z3 found values at which an obligation is false."""

    def __init__(self, obligation: Obligation, values: dict[str, str]) -> None:
        self.obligation, self.values = obligation, values
        shown = ", ".join(f"{_readable(name)} = {value}" for name, value in sorted(values.items()))
        super().__init__(f"refuted: {_describe(obligation)}" + (f"\n  at {shown}" if shown else ""))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Counterexample, (self.obligation, self.values)


def _readable(name: str) -> str:
    return f"cell[{name[1:]}]" if name[1:].isdigit() and name[0] == "@" else name.lstrip("@$~")


def _describe(obligation: Obligation) -> str:
    where = f" (at {obligation.span})" if obligation.span else ""
    return f"[{obligation.kind}] {obligation.claim}{where}"


def _about(obligation: Obligation, error: TokitaiError) -> TokitaiError:
    """A report marks the obligation that an error names."""
    vars(error)["obligation"] = obligation
    return error


def _unproved(obligation: Obligation, reason: str) -> TokitaiError:
    return _about(obligation, UnprovedError(f"not proved: {_describe(obligation)}\n  {reason}"))


def _require_proved(obligation: Obligation, answer: solver.Answer) -> None:
    if answer.verdict == "refuted":
        raise Counterexample(obligation, answer.values)
    if answer.verdict == "vacuous":
        problem = f"vacuous, for its hypotheses never hold: {_describe(obligation)}"
        raise _about(obligation, RefutedError(problem))
    if answer.verdict != "proved":
        raise _unproved(obligation, answer.verdict)


def _timed(worker: solver.Solver, query: Query, timeout: float) -> tuple[solver.Answer, float]:
    start = time.perf_counter()
    answer = finite.decide(query) if query.theory == "finite" else worker.decide(query, timeout)
    return answer, round(time.perf_counter() - start, 4)


def _answers(queries: Sequence[Query], timeout: float) -> list[tuple[solver.Answer, float]]:
    """What a cluster's worker does. It stops after the first that is not proved."""
    found = []
    with closing(solver.Solver()) as worker:
        for query in queries:
            found.append(_timed(worker, query, timeout))
            if found[-1][0].verdict != "proved":
                break
    return found


def key_of(obligation: Obligation, prover: str) -> str:
    """Binds a statement to the definitions that give it meaning, and to a prover's version."""
    if isinstance(obligation.statement, Query):
        meanings = ("reference",) if prover.startswith(finite.NAME) else ("algebra",)
        return digest(obligation.digest, prover, code_digest("provers", *meanings))
    return digest(
        obligation.digest, prover, code_digest("provers"), lean.library_digest(lean.LIBRARY)
    )


def provers_of(obligation: Obligation) -> tuple[str, ...]:
    """The provers whose word discharges this obligation. Only the first one's is cached."""
    if isinstance(obligation.statement, Query):
        name = finite.NAME if obligation.statement.theory == "finite" else solver.name()
        return name, name + ON_CLUSTER
    return (
        (lean.NAME,)
        if os.environ.get("TOKITAI_REQUIRE_LEAN") == "1"
        else (lean.NAME, RELEASE_RECORD)
    )


def cores() -> int:
    """The number of processors that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Session:
    def __init__(self, effort: Effort, total: int) -> None:
        self.effort, self.total, self.shelf = effort, total, Shelf("proofs")
        self.entries: dict[str, Entry] = {}
        self.stopped = threading.Event()
        self.working: dict[solver.Solver, int] = {}
        self.failures: dict[int, TokitaiError] = {}

    def enter(self, found: Obligation, prover: str, seconds: float, cached: bool = False) -> None:
        level = "axiom" if prover == RELEASE_RECORD else "proved"
        self.entries[found.digest] = Entry(
            key_of(found, prover),
            found.kind,
            found.claim,
            found.span,
            level,
            prover,
            seconds,
            cached,
        )
        self.effort.progress("proving", len(self.entries), self.total)

    def remember(self, obligation: Obligation, prover: str, seconds: float) -> None:
        self.shelf.put(key_of(obligation, prover), f"{seconds:.4f}".encode())

    def recall(self, obligation: Obligation) -> bool:
        prover = provers_of(obligation)[0]
        if not self.effort.afresh and (seconds := self.shelf.get(key_of(obligation, prover))):
            self.enter(obligation, prover, float(seconds), cached=True)
        return obligation.digest in self.entries

    def work(self, worker: solver.Solver, queue: list[tuple[int, Obligation, Query]]) -> None:
        """After a failure only earlier queries go on, so the same one is reported on every run."""
        while not self.stopped.is_set():
            try:
                position, obligation, query = queue.pop()
            except IndexError:
                return
            self.working[worker] = position
            try:
                self.decide(worker, obligation, query)
            except TokitaiError as error:
                vars(error)["obligation"] = obligation
                self.failures[position] = error
                self.stopped.set()
                for other, later in list(self.working.items()):
                    if later > position:
                        other.interrupt()

    def decide(self, worker: solver.Solver, obligation: Obligation, query: Query) -> None:
        answer, seconds = _timed(worker, query, self.effort.timeout)
        _require_proved(obligation, answer)
        self.remember(obligation, prover := provers_of(obligation)[0], seconds)
        self.enter(obligation, prover, seconds)

    def ask_cluster(self, address: str, queue: list[tuple[int, Obligation, Query]]) -> None:
        """Its word is not kept: a later run would rest on workers that it had never named."""
        batches = [queue[start : start + _BATCH] for start in range(0, len(queue), _BATCH)]
        calls = [partial(_answers, [q for *_, q in each], self.effort.timeout) for each in batches]
        with closing(cluster.completed(calls, address, with_lean=False)) as results:
            for batch, answers in zip(batches, in_order(results), strict=True):
                for (_, obligation, _), (answer, seconds) in zip(batch, answers, strict=True):
                    _require_proved(obligation, answer)
                    self.enter(obligation, provers_of(obligation)[1], seconds)

    def ask_lean(self, wanted: dict[Statement, Obligation]) -> None:
        try:
            program = lean_install.ensure(self.effort.installs)
        except UnprovedError as error:
            for statement, obligation in wanted.items():
                if RELEASE_RECORD not in provers_of(obligation):
                    raise UnprovedError(
                        f"{error}; TOKITAI_REQUIRE_LEAN=1 bars the release record"
                    ) from error
                if not lean.recorded(lean.LIBRARY, statement):
                    raise UnprovedError(
                        f"{error}; the release record does not cover {statement.theorem}"
                    ) from error
                self.enter(obligation, RELEASE_RECORD, 0.0)
            return
        start = time.perf_counter()
        parts = {statement.modules for statement in wanted}
        alongside = (statement for statement in catalogue() if statement.modules in parts)
        faults = lean.replay(program, lean.LIBRARY, list(dict.fromkeys([*wanted, *alongside])))
        seconds = round((time.perf_counter() - start) / len(faults), 4)
        for statement, fault in faults.items():
            if fault is None:
                self.remember(Obligation("", "", statement), lean.NAME, seconds)
        for statement, obligation in wanted.items():
            if fault := faults[statement]:
                raise _unproved(obligation, fault)
            self.enter(obligation, lean.NAME, seconds)


class Oracle:
    """z3, for a producer that searches. What it proves is cached, so the checker need not wait."""

    def __init__(self, timeout: float) -> None:
        self.timeout, self._worker, self._shelf = timeout, solver.Solver(), Shelf("proofs")

    def ask(
        self, query: Query, timeout: float | None = None, *, model: bool = True
    ) -> solver.Answer:
        key, start = key_of(Obligation("", "", query), solver.name()), time.perf_counter()
        if self._shelf.get(key):
            return solver.Answer("proved")
        answer = self._worker.decide(query, min(self.timeout, timeout or self.timeout), model=model)
        if answer.verdict == "proved":
            self._shelf.put(key, f"{time.perf_counter() - start:.4f}".encode())
        return answer

    def close(self) -> None:
        self._worker.close()


def discharge(obligations: Sequence[Obligation], effort: Effort) -> tuple[Entry, ...]:
    """An entry for every obligation, or else the error for the first one that fails."""
    session = _Session(effort, len({obligation.digest for obligation in obligations}))
    missing = [obligation for obligation in obligations if not session.recall(obligation)]
    queue = [(n, o, o.statement) for n, o in enumerate(missing) if isinstance(o.statement, Query)]
    if effort.cluster and queue:
        session.ask_cluster(effort.cluster, queue)
        queue = []
    queue.reverse()
    wanted = {o.statement: o for o in missing if isinstance(o.statement, Statement)}
    most = effort.workers or min(cores(), _USUAL_SOLVERS)
    workers = [solver.Solver() for _ in range(min(most, (len(queue) + 7) // 8))]
    if missing:
        with ThreadPoolExecutor(len(workers) + 1) as threads:
            try:
                tasks = [threads.submit(session.work, worker, queue) for worker in workers]
                if wanted:
                    session.ask_lean(wanted)
                for task in tasks:
                    task.result()
            except BaseException:
                session.stopped.set()
                for worker in workers:
                    worker.interrupt()
                raise
            finally:
                threads.shutdown()
                for worker in workers:
                    worker.close()
    if session.failures:
        raise session.failures[min(session.failures)]
    if effort.transcript is not None:
        for each in obligations:
            if isinstance(each.statement, Query) and each.statement.theory != "finite":
                effort.transcript.setdefault(each.digest, replace(each, kernel=None))
    return tuple(session.entries[obligation.digest] for obligation in obligations)
