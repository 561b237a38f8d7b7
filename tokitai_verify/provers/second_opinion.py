"""cvc5's opinion of what z3 has proved. It discharges nothing: it can only cast doubt."""

import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Literal

from tokitai_verify.checker.obligation import Obligation, Query
from tokitai_verify.errors import UnprovedError
from tokitai_verify.provers import workers
from tokitai_verify.provers.discharge import Effort
from tokitai_verify.provers.pool import spread
from tokitai_verify.provers.smt import attempts

WORKER = (sys.executable, "-P", str(Path(__file__).with_name("cvc5_worker.py")))
Outcome = Literal["agreed", "disagreed", "no answer"]
_GRACE = 2.0
"""The seconds past its own limits after which cvc5 is killed. They cover its start too."""
_BATCH = 16


@dataclass(frozen=True)
class Opinion:
    digest: str
    """The obligation's."""
    kind: str
    claim: str
    outcome: Outcome
    detail: str
    """What cvc5 said, unless it agreed."""
    seconds: float


def name() -> str:
    """The solver and its version, found without loading it."""
    try:
        return f"cvc5 {metadata.version('cvc5')}"
    except metadata.PackageNotFoundError:
        raise UnprovedError(
            "cvc5 is not installed; run `pip install 'tokitai-verify[cvc5]'`"
        ) from None


def _printed(script: str, seconds: float) -> list[str]:
    process = workers.take(WORKER)
    try:
        request = {"script": script, "seconds": seconds}
        said: list[str] = workers.exchange(process, request, 2 * seconds + _GRACE)
    except BaseException as error:
        workers.end(process)
        if not isinstance(error, OSError | ValueError):
            raise
        return ["it was stopped" if isinstance(error, TimeoutError) else "it crashed"]
    workers.give_back(process)
    return said


def _scripts(query: Query) -> Iterator[tuple[str, bool]]:
    """The encodings that z3 is given, in that order, and whether each says all that is known."""
    seen = set()
    for attempt in attempts(query):
        spelled = (str(attempt.printer.script(attempt.facts)), attempt.refutes)
        if not attempt.pins and spelled not in seen:
            seen.add(spelled)
            yield spelled


def _judged(query: Query, seconds: float) -> tuple[Outcome, str]:
    said: list[str] = []
    for script, refutes in _scripts(query):
        match said := _printed(script, seconds):
            case ["unsat", _]:
                return "disagreed", "its hypotheses never hold"
            case [hypotheses, "unsat"] if hypotheses.startswith(("sat", "unknown")):
                return "agreed", ""
            case [_, "sat"] if refutes:
                return "disagreed", "it has a counterexample"
    return "no answer", "; ".join(said)[:300]


def _opinions(batch: tuple[list[Obligation], float], effort: Effort) -> list[Opinion]:
    (obligations, seconds), found = batch, []
    for each in obligations:
        assert isinstance(each.statement, Query)
        start = time.perf_counter()
        outcome, detail = _judged(each.statement, seconds)
        taken = round(time.perf_counter() - start, 4)
        found.append(Opinion(each.digest, each.kind, each.claim, outcome, detail, taken))
    return found


def opinions(
    obligations: Iterable[Obligation], effort: Effort, seconds: float = 1.0
) -> list[Opinion]:
    """One for each of z3's obligations, such as those of a transcript.

    `seconds` limits each check. cvc5 runs on this machine, so it is a check on a cluster too.
    """
    name()
    if not (listed := list(obligations)):
        raise UnprovedError("there is no query to put to cvc5")
    batches = [(listed[n : n + _BATCH], seconds) for n in range(0, len(listed), _BATCH)]
    return [each for found in spread(_opinions, batches, effort, "asking cvc5") for each in found]
