"""What is said of a kernel that was not admitted.

An obligation may fail because a witness is wrong, so a kernel is refuted only by a run that goes
wrong, or by a false obligation that no witness enters.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from textwrap import shorten
from typing import Any

from tokitai_verify.algebra.expr import Expr, Var
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.text import text
from tokitai_verify.checker.block import checker_for
from tokitai_verify.checker.obligation import Obligation
from tokitai_verify.checker.state import Place, State
from tokitai_verify.errors import RefutedError, TokitaiError, UnprovedError
from tokitai_verify.handwritten.blame import Blame, Blamed
from tokitai_verify.handwritten.replay import Replay, Run
from tokitai_verify.handwritten.specification import Specification
from tokitai_verify.handwritten.witnesses import Inference
from tokitai_verify.kernel import ir
from tokitai_verify.plan import Options
from tokitai_verify.provers.discharge import Counterexample, discharge
from tokitai_verify.reference.interpreter import Overlap, Unwritten

_WITHOUT_WITNESSES = ("bounds", "arithmetic", "alignment")
_CLAIMS = {
    "race": "each cell here belongs to one iteration or thread",
    "initialised": "each cell that is read here has been written",
    "bounds": "each access here is in bounds",
    "arithmetic": "no part of an index here overflows, or divides a negative number",
    "barrier": "a barrier parts each two threads' accesses to a cell",
}
_ADVICE = "a witness can be stated with `holds` or `owner`: see docs/kernels.md"
_OTHER_OPERATIONS = (
    "could not show that each element is made by the specification's own operations, in its order"
)
_ROUNDING = (
    "small integers agree, but under numerics='exact' so must the rounding: "
    "a sum ascends from 0, and in a matrix product each term enters it by tv.fma"
)


class KernelFault(RefutedError):
    def __init__(self, message: str, facts: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.facts = facts or {}
        """The place and the values, for `--json`."""


def _listed(values: Mapping[str, int]) -> str:
    return ", ".join(f"{name.removeprefix('$')} = {value}" for name, value in values.items())


def _placed(kernel: ir.Kernel) -> list[tuple[Obligation, ir.Statement | None]]:
    """The kernel's obligations, each with the statement that gave rise to it."""
    checker, places = checker_for(kernel), dict[int, ir.Statement]()
    follow = checker.statement

    def statement(own: ir.Statement, place: Place, state: State) -> State:
        first, after = len(checker.found), follow(own, place, state)
        for n in range(first, len(checker.found)):
            places.setdefault(n, own)
        return after

    checker.statement = statement  # type: ignore[method-assign,assignment]
    return [(obligation, places.get(n)) for n, obligation in enumerate(checker.run())]


class Verdict:
    def __init__(
        self, inference: Inference, wanted: Specification, options: Options, line: int
    ) -> None:
        """`line` is that of the kernel's `def`."""
        self.inference, self.sketch, self.wanted = inference, inference.sketch, wanted
        self.options, self.line = options, line
        self.replay = Replay(self.sketch, wanted, options.numerics)

    @cached_property
    def placed(self) -> list[tuple[Obligation, ir.Statement | None]]:
        return _placed(self.inference.kernel)

    def of(self, failure: TokitaiError) -> TokitaiError:
        self.options.effort.progress("replaying", 0, 0)
        suspected = self.sizes(failure) if isinstance(failure, Counterexample) else None
        if run := self.replay.search(suspected):
            return self.replayed(run)
        if not isinstance(failure, Counterexample):
            return UnprovedError(
                f"{self.sketch.file}:{self.line}: {self.sketch.said(str(failure))}"
            )
        safety = [
            obligation
            for obligation, statement in self.placed
            if obligation.kind in _WITHOUT_WITNESSES
            or (obligation.kind == "divergence" and isinstance(statement, ir.Barrier))
        ]
        try:
            discharge(safety, self.options.effort)
        except Counterexample as unsafe:
            self.replay.refill()
            if run := self.replay.at(sizes := self.replay.nearest(self.sizes(unsafe))):
                return self.replayed(self.replay.shrunk(run))
            if sizes not in self.replay.passed:
                return self.too_large(unsafe, sizes)
            failure = unsafe
        return self.unknown(failure)

    def sizes(self, found: Counterexample) -> dict[str, int]:
        own: Mapping[str, Expr] = self.wanted.sizes
        named = ((own[name], x) for name, x in self.numbers(found).items() if name in own)
        return {size.name: value for size, value in named if isinstance(size, Var)}

    def numbers(self, found: Counterexample) -> dict[str, int]:
        """The grid's counters are not among z3's variables, for they are sums of those."""
        spelled = ((name, x.strip("()").replace(" ", "")) for name, x in found.values.items())
        numbers = {name: int(x) for name, x in spelled if x.lstrip("-").isdigit()}
        for n, loop in enumerate(self.sketch.grid):
            numbers[loop.var] = numbers.get(f"start{n}", 0) + numbers.get(f"step{n}", 0)
        return numbers

    def statement(self, obligation: Obligation) -> ir.Statement | None:
        found = next((x for each, x in self.placed if each.digest == obligation.digest), None)
        return found if found and self.sketch.knows(found) else None

    def refuted(
        self,
        what: str,
        blamed: Blamed | None,
        sizes: Mapping[str, int],
        threads: Sequence[int] = (),
        notes: Sequence[str] = (),
    ) -> KernelFault:
        sketch, counters = self.sketch, blamed.counters if blamed else {}
        line = sketch.origin(blamed.statement).line if blamed else self.line
        indices = sketch.variables(blamed.statement, counters) if blamed else {}
        threads = threads or [x for name, x in counters.items() if name == ir.THREAD.name]
        who = " and ".join(f"thread {thread}" for thread in threads)
        where = "; ".join(filter(None, (_listed(sizes), _listed(indices), who)))
        lines = [f"refuted: {sketch.file}:{line}: {what}"]
        lines += [f"  {sketch.origin(blamed.statement).text}"] if blamed else []
        lines += filter(None, (where and f"at {where}", blamed and blamed.why, *notes))
        facts = {"file": sketch.file, "line": line, "fault": what, "threads": [*threads]}
        named = {name[1:]: value for name, value in sizes.items()}
        return KernelFault("\n  ".join(lines), facts | {"sizes": named, "indices": indices})

    def replayed(self, run: Run) -> KernelFault:
        sizes = {name: evaluate(size, run.sizes) for name, size in self.wanted.sizes.items()}
        blame, sketch, last = Blame(self.inference, run, sizes), self.sketch, len(run.steps) - 1
        if run.wrong:
            cell, got, expected = run.wrong
            out = sketch.names[self.wanted.stages.output.name]
            what = f"{out}{[*cell]} is {got!s}, and the specification gives {expected!s}"
            return self.refuted(what, blame.wrong(cell), run.sizes, notes=[_ROUNDING] * run.rounds)
        fault = run.fault
        assert fault is not None
        # The IR's counters run from 0 by 1, so its indices would not read as the user's.
        what = sketch.said(re.sub(r".* (divides|overflows)", r"an index \1", str(fault)))
        if isinstance(fault, Unwritten):
            return self.refuted(what, blame.unwritten(fault.cell), run.sizes)
        if isinstance(fault, Overlap):
            stores = [
                blame.at(x.step, x.thread)
                for x in blame.writers(fault.buffer, fault.cell, last + 1, 0)
            ]
            other = f"the other is at {self.place(stores[-1])}"
            return self.refuted(what, stores[0], run.sizes, notes=[other])
        thread, threads, notes = next(iter(fault.threads), 0), [*fault.threads], []
        if " races " in str(fault) and (rival := blame.rival(fault.buffer, fault.cell, thread)):
            threads = [thread, rival.counters[ir.THREAD.name]]
            what = what.replace("with others", f"with thread {threads[1]}")
            other = f"thread {threads[1]} {rival.why} it at {self.place(rival)}"
            notes = [f"{other}, with no barrier between"]
        return self.refuted(what, blame.at(last, thread), run.sizes, threads, notes)

    def place(self, blamed: Blamed) -> str:
        own = _listed(self.sketch.variables(blamed.statement, blamed.counters))
        return self.sketch.at(blamed.statement) + f" ({own})" * bool(own)

    def claim(self, obligation: Obligation) -> str:
        own = obligation.claim.removeprefix(f"{self.inference.kernel.name}: ")
        return _CLAIMS.get(obligation.kind) or self.sketch.said(own)

    def too_large(self, found: Counterexample, sizes: Mapping[str, int]) -> KernelFault:
        statement, kind = self.statement(found.obligation), found.obligation.kind
        bits = 32 if self.sketch.device else 64
        what = {
            "bounds": "an access is out of bounds",
            "arithmetic": f"an index overflows {bits} bits, or a negative one is divided",
            "alignment": "a slice is not aligned to its width",
            "divergence": "only some threads of a block reach this barrier",
        }[kind]
        blamed = Blamed(statement, self.numbers(found)) if statement else None
        note = "z3 found this, whatever the witnesses; it is too large to replay"
        return self.refuted(what, blamed, sizes, notes=[note])

    def definition(self) -> Iterator[str]:
        stages = self.wanted.stages
        yield "the specification is"
        for scan in stages.scans:
            said = f"{scan.name}: acc = {text(scan.init)}; for each k, acc = {text(scan.step)}"
            yield "  " + shorten(self.sketch.said(said), 200)
        said = f"out[{', '.join(stages.axes)}] = {text(stages.result)}"
        yield "  " + shorten(self.sketch.said(said), 200)

    def unknown(self, failure: Counterexample) -> UnprovedError:
        sketch, statement = self.sketch, self.statement(failure.obligation)
        what = f"could not show that {self.claim(failure.obligation)}"
        lines = [f"{what} [{failure.obligation.kind}]"]
        out = self.inference.stages.output.name
        stores = [site.store for site in self.inference.sites if site.store.buffer == out]
        if failure.obligation.kind == "result" and stores:
            statement, lines = stores[-1], [_OTHER_OPERATIONS]
        if gap := next(iter(self.inference.gaps), None):
            statement, lines = self.inference.gaps[gap], [f"could not infer {gap}"]
        lines += [f"  {sketch.origin(statement).text}"] if statement else []
        lines += self.definition()
        count, sizes = len(self.replay.passed), self.replay.nearest(self.sizes(failure))
        if sizes not in self.replay.passed:
            lines.append(f"the proof fails at {_listed(sizes)}, which is too large to replay")
        tried = f"{count} choice{'s' * (count != 1)} of sizes"
        lines += [f"no fault showed at {tried}, so the kernel may be right", _ADVICE]
        line = sketch.origin(statement).line if statement else self.line
        return UnprovedError(f"{sketch.file}:{line}: " + "\n  ".join(lines))
