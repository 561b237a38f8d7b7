"""z3, in a worker process under a hard time limit."""

import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import metadata
from itertools import chain
from math import inf
from pathlib import Path
from typing import Any

from tokitai_verify.algebra.exact import domain_named
from tokitai_verify.algebra.expr import FALSE, Expr, Read, Var, walk
from tokitai_verify.algebra.types import INDEX, INTEGER
from tokitai_verify.checker.obligation import Query
from tokitai_verify.errors import UnprovedError
from tokitai_verify.provers import workers
from tokitai_verify.provers.printer import Printer, integer_in
from tokitai_verify.provers.smt import Attempt, attempts

WORKER = (sys.executable, "-P", str(Path(__file__).with_name("z3_worker.py")))

_RESTARTS = (6.0, 10.0)
"""Seconds for the first tries at a kernel's query. An easy one now and then loses its way."""
_SLICE = 0.2
"""Each attempt gets this many seconds, and four times as many in each later round."""
_SPARE = 0.05
"""With less time left than this, the limit has been reached."""
_WISH, _WISHES = 0.3, 1.0
"""The seconds that may go to one trait of a counterexample, and to all of them."""


@cache
def name() -> str:
    """The prover and its version, found without loading it."""
    try:
        return f"z3 {metadata.version('z3-solver')}"
    except metadata.PackageNotFoundError:
        raise UnprovedError("z3 is not installed; run `pip install z3-solver`") from None


@dataclass(frozen=True)
class Answer:
    verdict: str
    """`proved`, `refuted`, `vacuous`, or else the reason why there is no verdict."""
    values: dict[str, str] = field(default_factory=dict)
    elements: dict[tuple[str, tuple[int, ...]], Any] = field(default_factory=dict)
    """In the theories `machine` and `reals`, the number at each name and index that is read."""


def _refutation(query: Query, printer: Printer, model: dict[str, str]) -> Answer:
    values, elements = {}, {}
    leaves = (n for n in walk(*query.hypotheses, query.goal) if isinstance(n, Var | Read))
    types = {leaf.name: leaf.type for leaf in leaves}
    for leaf in printer.leaves:
        if not (probes := printer.probes(leaf)):
            continue
        number = printer.number(leaf.type, [model[probe] for probe in probes])
        if isinstance(leaf, Var):
            values[leaf.name] = str(number)
        if query.theory != "free" and (isinstance(leaf, Read) or leaf.type != INDEX):
            if leaf.type == INTEGER and types[leaf.name] != INTEGER:
                number = domain_named(types[leaf.name]).dtype.type(number)
            index = tuple(integer_in(model[printer.of(i)]) for i in leaf.parts)
            elements[leaf.name, index] = number
    return Answer("refuted", values, elements)


class Solver:
    """One worker, started when it is first needed."""

    def __init__(self) -> None:
        self._process: workers.Process | None = None
        self._owes = self._killed = False
        self._possible: set[tuple[str, tuple[Expr, ...]]] = set()
        self._deadline = 0.0

    def decide(self, query: Query, timeout: float, *, model: bool = True) -> Answer:
        """Finding a `model` that is worth showing can take longer than the verdict."""
        self._deadline = time.monotonic() + timeout
        try:
            verdict, attempt = self._search(query)
            if verdict == "sat":
                return self._counterexample(query, attempt) if model else Answer("refuted")
            if verdict == "unsat" and (verdict := self._hypotheses(query)) in ("sat", "unsat"):
                return Answer("proved" if verdict == "sat" else "vacuous")
        except TimeoutError:
            return Answer(f"z3 gave no answer within {timeout:g} s")
        except ChildProcessError:
            return Answer("z3 crashed or could not be started")
        return Answer(f"z3 answered: {verdict}")

    def _hypotheses(self, query: Query) -> str:
        """Whether they can hold. Many queries share theirs."""
        key = (query.theory, query.hypotheses)
        if not query.hypotheses or key in self._possible:
            return "sat"
        verdict, _ = self._search(replace(query, goal=FALSE))
        if verdict == "sat":
            self._possible.add(key)
        return verdict

    def _search(self, query: Query) -> tuple[str, Attempt]:
        """Whether the goal can fail. Attempts take turns, until one knows or all have given up."""
        waiting: Iterable[Attempt] = attempts(query)
        restarts = iter(_RESTARTS if query.theory == "free" else ())
        seconds, reason = next(restarts, _SLICE), "unknown"
        while True:
            slow, guessing = [], 0.0
            for attempt in waiting:
                if attempt.pins and guessing > seconds:
                    slow.append(attempt)
                    continue
                start = time.monotonic()
                verdict = self._ask(attempt, _SLICE if attempt.pins else seconds)
                taken = time.monotonic() - start
                if attempt.is_settled_by(verdict):
                    return verdict, attempt
                if verdict not in ("sat", "unsat"):
                    if self._left() < _SPARE:
                        raise TimeoutError
                    reason = verdict
                    slow += [attempt] if taken >= 0.9 * seconds and not attempt.pins else []
                guessing = guessing + taken if attempt.pins else 0.0
            if not slow:
                return reason, attempt
            if query.theory == "free":
                reseeded = f"(set-option :smt.random_seed {round(seconds) + 1})"
                slow = [replace(each, check=reseeded + each.check) for each in slow]
            waiting, seconds = slow, seconds * 4 if len(slow) > 1 else next(restarts, inf)

    def _counterexample(self, query: Query, attempt: Attempt) -> Answer:
        """It is easier to read, and can be replayed, at small sizes and plain values."""
        printer, stop = attempt.printer, time.monotonic() + _WISHES
        indices = (printer.of(i) for leaf in printer.leaves for i in leaf.parts)
        wishes = printer.wishes()
        terms = [*indices, *chain(*map(printer.probes, printer.leaves), *wishes)]
        model = self._values(terms)
        with suppress(TimeoutError, ChildProcessError):
            for forms in wishes:
                for form in forms:
                    wished = replace(attempt, pins=(*attempt.pins, form))
                    hopeful = model[form] != "true" and time.monotonic() < stop
                    if hopeful and self._ask(wished, _WISH) == "sat":
                        model = self._values(terms)
                    if model[form] == "true":
                        attempt = wished
                        break
        return _refutation(query, printer, model)

    def _left(self) -> float:
        return self._deadline - time.monotonic()

    def _ask(self, attempt: Attempt, seconds: float) -> str:
        text = attempt.printer.script((*attempt.facts, *attempt.pins))
        problem = f"{text.declarations}(assert {text.hypotheses})(assert (not {text.goal}))"
        # A worker that stops by itself need not be started again.
        soft = max(min(seconds, self._left() - _SPARE / 2), 0.001)
        return str(self._exchange({"problem": problem + attempt.check, "seconds": soft})["answer"])

    def _values(self, terms: list[str]) -> dict[str, str]:
        if "values" not in (reply := self._exchange({"terms": terms})):
            raise ChildProcessError
        return dict(zip(terms, reply["values"], strict=True))

    def _exchange(self, request: dict[str, Any]) -> Any:
        try:
            if self._process is None:
                self._process, self._killed = workers.take(WORKER), False
            self._owes = True
            reply = workers.exchange(self._process, request, self._left())
        except (OSError, ValueError) as error:
            self.close()
            raise error if isinstance(error, TimeoutError) else ChildProcessError from None
        self._owes = False
        return reply

    def interrupt(self) -> None:
        """End the query in progress, from another thread."""
        if process := self._process:
            self._killed = True
            process.kill()

    def close(self) -> None:
        if process := self._process:
            self._process = None
            # An answer that is still to come must never be taken for that of a later query.
            (workers.end if self._owes or self._killed else workers.give_back)(process)
