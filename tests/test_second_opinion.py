"""cvc5 catches a wrong word of z3, and its silence is never taken for agreement."""

import sys
from importlib import metadata

import pytest

import tokitai_verify as tv
from tokitai_verify.algebra.expr import App, Var, equal
from tokitai_verify.checker.obligation import Obligation, Query
from tokitai_verify.provers import second_opinion, solver
from tokitai_verify.provers.discharge import Effort, discharge
from tokitai_verify.provers.second_opinion import opinions

N, ALONE = Var("n"), Effort(workers=1)
X, Y, Z = (Var(name, "f32") for name in "xyz")
A, B = Var("a", "i8"), Var("b", "i8")
WIDE = Var("w", "f64")
TRUE = Obligation("bounds", "it rises", Query((N > 0,), N + N > N))


def outcomes(*queries, seconds=20):
    found = opinions([Obligation("", "", query) for query in queries], ALONE, seconds)
    return [(each.outcome, each.detail) for each in found]


def test_a_wrong_unsat_is_caught(monkeypatch, own_cache):
    monkeypatch.setattr(solver.Solver, "decide", lambda *_, **__: solver.Answer("proved"))
    queries = [
        Query((), N + N > N),
        Query((N > 0, N < 0), N > 7),
        Query((), equal(X + Y, X), "machine"),
        Query((), equal(X * Y, X), "reals"),
        Query((), equal(A + B, A - B), "machine"),
    ]
    heard = {}
    lies = [Obligation("value", f"lie {n}", query) for n, query in enumerate(queries)]
    discharge([TRUE, *lies], Effort(transcript=heard))
    true, *found = opinions(heard.values(), ALONE, 20)
    assert (true.outcome, true.digest, true.claim) == ("agreed", TRUE.digest, "it rises")
    assert [each.outcome for each in found] == ["disagreed"] * 5
    assert found[1].detail == "its hypotheses never hold"


def test_a_cached_proof_is_in_the_transcript_too():
    discharge([TRUE], Effort())
    assert discharge([TRUE], Effort(transcript=(heard := {})))[0].cached
    assert heard == {TRUE.digest: TRUE}


def test_it_reads_every_theory():
    odd = App("convert_odd", (WIDE,), "f32")
    half = App("convert", (X,), "bf16")
    again = App("convert", (App("convert", (half,), "f32"),), "bf16")
    unsigned = App("cast", (N,), "u8")
    queries = [
        Query((), equal(X * (Y + Z), X * Y + X * Z), "reals"),
        Query((), equal(A - B + B, A), "machine"),
        Query((), equal(App("bit_and", (unsigned, unsigned), "u8"), unsigned), "machine"),
        Query((), equal(half, again), "machine"),
        Query((), equal(App("abs", (odd,), "f32"), abs_twice(odd)), "machine"),
    ]
    assert outcomes(*queries) == [("agreed", "")] * len(queries)


def abs_twice(x):
    return App("abs", (App("abs", (x,), x.type),), x.type)


@pytest.mark.parametrize(
    ("body", "detail"),
    [
        ("time.sleep(99)", "it was stopped"),
        ("sys.exit(1)", "it crashed"),
        ("""print('["sat", "unknown"]')""", "sat; unknown"),
        ("""print('["(error)", "unsat"]')""", "(error); unsat"),
        ("""print('["unsat"]')""", "unsat"),
    ],
)
def test_no_answer_is_not_agreement(body, detail, monkeypatch):
    monkeypatch.setattr(second_opinion, "_GRACE", 0.1 if "sleep" in body else 60)
    worker = (sys.executable, "-uSc", f"import sys, time\ninput()\n{body}")
    monkeypatch.setattr(second_opinion, "WORKER", worker)
    assert outcomes(TRUE.statement, seconds=0.01) == [("no answer", detail)]


def test_nothing_to_ask_and_nobody_to_ask_are_errors(monkeypatch):
    with pytest.raises(tv.UnprovedError, match="no query"):
        opinions([], ALONE)

    def missing(name):
        raise metadata.PackageNotFoundError

    monkeypatch.setattr(metadata, "version", missing)
    with pytest.raises(tv.UnprovedError, match=r"tokitai-verify\[cvc5\]"):
        opinions([TRUE], ALONE)
