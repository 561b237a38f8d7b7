"""A Dask cluster on the loopback interface gives the verdicts that this machine does."""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial

import pytest
import scale
from support import ROOT
from test_pool import above, cached, dying, rules_file, verdicts

import tokitai_verify as tv
from tokitai_verify.compiling import reopened
from tokitai_verify.plan import Options
from tokitai_verify.provers import cluster, pool, solver
from tokitai_verify.provers.discharge import Counterexample, Effort, discharge
from tokitai_verify.rulebook.files import judged_files


@pytest.fixture(scope="module")
def running(request):
    with scale.loopback(2 if request.config.getoption("thorough") else 1) as found:
        yield found


@pytest.fixture
def effort(running, monkeypatch):
    monkeypatch.setattr(cluster, "_SECONDS_WITHOUT_WORKERS", 300)
    return Effort(cluster=running.scheduler_address)


def command(*words):
    line = [sys.executable, "-c", "from tokitai_verify.cli.main import main; exit(main())"]
    done = subprocess.run([*line, *map(str, words), "--json"], capture_output=True, cwd=ROOT)
    return done.returncode, json.loads(done.stdout)


def test_its_word_is_marked_and_never_cached(effort, own_cache):
    true = [above(1000 + gap) for gap in range(40)]
    entries = discharge(true, effort)
    assert [entry.claim for entry in entries] == [each.claim for each in true]
    assert all(entry.prover.endswith(" on a cluster") for entry in entries)
    assert not cached(1000, Effort())
    with pytest.raises(Counterexample, match=r"n \+ -1 is above"):
        discharge([*true[1:], above(-1), *map(above, range(-40, -1))], effort)


def test_rules_are_sent_with_the_modules_beside_them(effort, tmp_path):
    for factor, first in ((2, "proved"), (3, "refuted")):
        file = rules_file(tmp_path / str(factor), factor)
        # The worker must judge its copy, and not what lies at the client's path.
        file.write_text(f"{file.read_text()}open(__file__ + '.runs', 'a').write('.')\n")
        assert verdicts([file], effort) == [[first, "refuted", "proved"]]
        assert file.with_suffix(".py.runs").read_text() == "."
    ((_, found),) = judged_files([f"{file}:negated"], None, effort)[0]
    assert "on a cluster" in str(found)


@pytest.mark.parametrize("part", ["release", "z3"])
def test_a_worker_with_other_software_is_refused(part, effort, monkeypatch):
    other = cluster._installed(False) | {part: "another"}
    with pytest.raises(tv.UnprovedError, match=r"is refused: it has .*, and needs another"):
        cluster._call(other, b"a late worker never reads this")
    monkeypatch.setattr(cluster, "_installed", lambda with_lean: other)
    with pytest.raises(tv.UnprovedError, match=r"the worker at tcp://127.* needs another"):
        discharge([above(1)], replace(effort, afresh=True))


def test_rules_need_lean_on_the_workers(effort, monkeypatch):
    monkeypatch.setattr(cluster.lean, "NAME", "Lean 5")
    with pytest.raises(tv.UnprovedError, match=r"it has Lean 4.*, and needs Lean 5"):
        pool.spread(cached, [1], effort, self_contained=True)


def provers(gap, effort):
    return os.getpid(), discharge([above(gap)], effort)[0].prover


def test_a_job_that_may_read_files_stays_here_and_sends_its_queries(effort, own_cache):
    assert pool.spread(provers, [2000], effort) == [(os.getpid(), f"{solver.name()} on a cluster")]


@pytest.mark.thorough
def test_a_worker_that_is_killed_costs_a_retry(effort, tmp_path):
    file = rules_file(tmp_path)
    with file.open("a") as text:
        text.write(f"if __file__ != {str(file)!r}: {dying(tmp_path / 'once', 1)}\n")
    assert verdicts([file], effort) == [["proved", "refuted", "proved"]]
    assert (tmp_path / "once").read_text() == "..."
    calls = [partial(eval, dying(tmp_path / "always", 99))]
    with pytest.raises(tv.UnprovedError, match="workers of the cluster died on the same job"):
        list(cluster.completed(calls, effort.cluster, with_lean=False))


@pytest.mark.thorough
def test_a_proof_in_lean_goes_with_its_rule(effort):
    file = ROOT / "obligations/rules/reduce.py:a_sum_of_squares_is_not_negative"
    ((_, found),) = judged_files([file], None, replace(effort, timeout=60))[0]
    assert found.verdict == "proved" and "the user's proof" in str(found)


@pytest.mark.thorough
def test_a_program_has_the_same_ledger_though_a_worker_is_killed(effort, own_cache, tmp_path):
    plan = tmp_path / "layer.tkplan"
    here = tv.compile(f"{ROOT}/examples/programs.py:layer")
    here.save(plan)
    killer = scale.Killer()

    def progress(stage, done, total):
        if stage == "proving" and not killer.killed:
            killer.kill()

    there = reopened(plan, Options(effort=replace(effort, afresh=True, progress=progress))).ledger
    assert killer.killed and "the cluster's scheduler and workers" in str(there)
    assert [(e.claim, e.level) for e in there.entries] == [
        (e.claim, e.level) for e in here.ledger.entries
    ]
    assert "cluster" not in str(here.ledger)


@pytest.mark.thorough
def test_the_commands_take_a_cluster(effort, tmp_path, monkeypatch):
    given, pair = ("--cluster", effort.cluster), "examples/optimiser/{}.onnxtxt".format
    with pool.empty_cache():
        status, facts = command("check", pair("before"), *given)
        assert status == 0 and any("cluster" in each for each in facts["trusted"])
        assert command("equiv", pair("before"), pair("wrong"), *given)[0] == 1
        assert command("kernel", "examples/gemm/steps.py:naive", *given)[0] == 0
    status, facts = command("rule", "examples/rules.py", *given)
    assert status == 1 and [each["verdict"] for each in facts["rules"]] == ["proved", "refuted"]


@pytest.mark.thorough
def test_a_cluster_that_loses_its_workers_or_its_scheduler_gives_no_verdict(monkeypatch):
    monkeypatch.setattr(cluster, "_SECONDS_WITHOUT_WORKERS", 1)
    calls = [partial(abs, 1), *[partial(time.sleep, 2)] * 9]
    for lose, said in (("workers", "has had no workers"), ("scheduler", "was lost")):
        with scale.loopback(1) as found:
            results = cluster.completed(calls, found.scheduler_address, with_lean=False)
            next(results)
            found.scale(0) if lose == "workers" else found.close()
            with pytest.raises(tv.UnprovedError, match=said):
                list(results)
