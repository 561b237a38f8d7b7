"""Nothing is built, and so nothing runs, without evidence for every obligation."""

import sys
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from support import traced

import tokitai_verify as tv
from tokitai_verify import admission
from tokitai_verify.algebra.expr import Var
from tokitai_verify.checker.obligation import Obligation, Query
from tokitai_verify.provers import discharge, lean_install, solver, workers
from tokitai_verify.runtime import toolchain

PROGRAM = traced(lambda a: -a, a="N")


@pytest.fixture
def builds(monkeypatch):
    found = []
    monkeypatch.setattr(toolchain, "load", lambda *args: found.append(args))
    return found


@pytest.mark.parametrize(
    ("script", "phrase"),
    [
        ("import time; time.sleep(600)", "no answer within 1.5 s"),
        ("import os; os.abort()", "crashed"),
        ("print('nonsense')", "crashed"),
        ("""input(); print('{"answer": "unknown"}')""", "z3 answered: unknown"),
    ],
)
def test_a_prover_that_fails_refuses(script, phrase, builds, monkeypatch):
    monkeypatch.setattr(solver, "WORKER", (sys.executable, "-c", script))
    unseen = traced(lambda a: -a, a=(tv.Size("N", max=time.time_ns() % 2**39 + 2),))
    with pytest.raises(tv.UnprovedError, match=phrase):
        tv.compile(unseen, timeout=1.5)
    assert not builds


def test_the_first_false_obligation_is_reported_even_if_it_is_the_slowest(monkeypatch):
    false = [Obligation("bounds", f"claim {n}", Query((), Var("x") < n)) for n in range(16)]

    def decide(self, query, timeout):
        time.sleep(0.3 * (query is false[0].statement))
        return solver.Answer("refuted")

    monkeypatch.setattr(discharge, "cores", lambda: 2)
    monkeypatch.setattr(solver.Solver, "decide", decide)
    with pytest.raises(tv.RefutedError, match="claim 0"):
        discharge.discharge(false, discharge.Effort())


def test_the_real_z3_is_stopped_at_its_limit(builds):
    with pytest.raises(tv.UnprovedError, match="no answer within"):
        tv.compile(traced(lambda a: -a, a=(tv.Size("N", max=4321),)), timeout=1e-4)
    assert not builds


@pytest.mark.parametrize(
    "tamper",
    [
        lambda entries: entries[1:],
        lambda entries: entries[:-1],
        lambda entries: (replace(entries[0], key=entries[1].key), *entries[1:]),
        lambda entries: (replace(entries[0], level="tested"), *entries[1:]),
        lambda entries: (replace(entries[0], level="assumed"), *entries[1:]),
    ],
    ids=["first missing", "last missing", "swapped", "tested", "assumed"],
)
def test_a_ledger_that_lacks_an_entry_refuses(tamper, builds, monkeypatch):
    monkeypatch.setattr(admission, "discharge", lambda *args: tamper(discharge.discharge(*args)))
    with pytest.raises(tv.UnprovedError, match="no discharging entry"):
        tv.compile(PROGRAM)
    assert not builds


def test_an_empty_set_of_obligations_refuses(monkeypatch):
    derive = admission.derive
    monkeypatch.setattr(admission, "derive", lambda *args: replace(derive(*args), obligations=()))
    with pytest.raises(tv.UnprovedError, match="no obligations"):
        tv.compile(PROGRAM)


def test_the_release_record_stands_in_for_lean_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKITAI_CACHE", str(tmp_path))
    monkeypatch.setattr(lean_install, "find", lambda: None)
    with pytest.raises(tv.UnprovedError, match="TOKITAI_REQUIRE_LEAN=1 bars"):
        tv.compile(PROGRAM)
    monkeypatch.delenv("TOKITAI_REQUIRE_LEAN")
    plan = tv.compile(PROGRAM)
    assert "replayed at release" in str(plan.ledger) and "release record" in plan.ledger.trusted[-1]
    assert {entry.level for entry in plan.ledger.entries} == {"proved", "axiom"}
    assert plan.run({"a": np.ones(1, "f4")})["output"] == -1


def test_a_worker_is_used_again_unless_it_owes_an_answer(monkeypatch):
    late = """
import sys, time
for number, line in enumerate(sys.stdin):
    time.sleep(number == 1)
    print('{"answer": "unsat"}', flush=True)
"""
    monkeypatch.setattr(solver, "WORKER", (sys.executable, "-c", late))
    verdicts = []
    for timeout in (30, 0.1, 30):
        with closing(solver.Solver()) as worker:
            verdicts.append(worker.decide(Query((), Var("n") < 0), timeout).verdict)
            process = worker._process
    assert verdicts == ["proved", "z3 gave no answer within 0.1 s", "proved"]
    assert [each for each in workers._idle if each.args == solver.WORKER] == [process]


def test_a_query_that_loses_its_way_is_begun_again(monkeypatch):
    asked, ask = [], solver.Solver._ask

    def stalling(self, attempt, seconds):
        asked.append(attempt.check)
        return ask(self, attempt, seconds) if len(asked) > 2 else "unknown"

    monkeypatch.setattr(solver, "_RESTARTS", (0.0, 0.0))
    monkeypatch.setattr(solver.Solver, "_ask", stalling)
    goal = Obligation("bounds", "it rises", Query((), Var("n") < Var("n") + 1))
    assert discharge.discharge([goal], discharge.Effort(afresh=True))[0].level == "proved"
    assert ["random_seed" in check for check in asked] == [False, True, True]
