"""The same verdicts from one process, a pool and a cluster, whatever happens to a worker."""

import multiprocessing
import os
import pickle
import signal
import socket
import sys
from dataclasses import replace
from functools import partial, reduce

import pytest

import tokitai_verify as tv
from tokitai_verify.algebra.expr import Var, walk
from tokitai_verify.checker.obligation import Obligation, Query
from tokitai_verify.provers import cluster, processes
from tokitai_verify.provers.discharge import Counterexample, Effort, discharge
from tokitai_verify.provers.pool import spread
from tokitai_verify.rulebook.files import judged_files

N = Var("n")
RULES = """
import tokitai_verify as tv
from beside import factor

print("loaded")

@tv.rule(holds="i8")
def doubled(x):
    return x + x, factor * x

@tv.rule(holds="i8")
def commuted(x, y):
    return x - y, y - x

@tv.rule(holds="i8")
def negated(x):
    return -(-x), x
"""


def above(gap):
    return Obligation("bounds", f"n + {gap} is above n", Query((), N + gap > N))


def cached(gap, effort):
    return discharge([above(gap)], effort)[0].cached


def rules_file(folder, factor=2):
    folder.mkdir(exist_ok=True)
    (folder / "beside.py").write_text(f"factor = {factor}\n")
    (folder / "rules.py").write_text(RULES)
    return folder / "rules.py"


def verdicts(files, effort):
    return [[found.verdict for _, found in own] for own in judged_files(files, ["i8"], effort)]


def dying(marker, deaths):
    """Python that kills its process the first few times. A worker needs no import for it."""
    return (
        f"(f := open({str(marker)!r}, 'ab', 0)).write(b'.') and f.tell() <= {deaths} "
        f"and __import__('os').kill(__import__('os').getpid(), {int(signal.SIGKILL)})"
    )


def test_a_job_whose_process_dies_is_begun_again_but_not_for_ever(tmp_path):
    calls = [partial(eval, f"{dying(tmp_path / 'once', 1)} or 5"), partial(abs, -6)]
    assert list(processes.in_order(processes.completed(calls, 2))) == [5, 6]
    assert (tmp_path / "once").read_text() == ".."
    with pytest.raises(tv.UnprovedError, match=r"3 workers died on the same job.*status -9"):
        list(processes.completed([partial(eval, dying(tmp_path / "always", 9))], 1))
    assert not multiprocessing.active_children()


def test_results_come_in_order_and_as_soon_as_they_can():
    ordered = processes.in_order(arrivals := iter([(1, "b"), (0, "a"), (3, "d"), (2, "c")]))
    assert [next(ordered), next(ordered), next(arrivals)] == ["a", "b", (3, "d")]


def test_the_first_failure_is_raised_whole():
    with pytest.raises(Counterexample, match=r"n \+ 0 is above") as caught:
        spread(cached, [1, 0, -1], Effort(workers=1))
    assert caught.value.obligation == above(0) and "n" in caught.value.values


def test_afresh_finds_nothing_cached_and_leaves_the_cache_alone():
    before, effort = os.environ["TOKITAI_CACHE"], Effort(workers=1)
    assert spread(cached, [77, 77], effort)[1]
    assert spread(cached, [77, 77], replace(effort, afresh=True)) == [False, True]
    assert os.environ["TOKITAI_CACHE"] == before and cached(77, effort)


def test_a_pool_judges_rules_each_with_the_modules_beside_it(tmp_path, capfd):
    files = [rules_file(tmp_path / "right"), rules_file(tmp_path / "wrong", 3)]
    heard, seen = {}, []
    effort = Effort(workers=2, transcript=heard, progress=lambda *said: seen.append(said))
    assert verdicts(files, effort) == [
        ["proved", "refuted", "proved"],
        ["refuted", "refuted", "proved"],
    ]
    assert {each.claim.split()[0] for each in heard.values()} == {"doubled", "negated"}
    assert seen[-1] == ("judging", 6, 6) and capfd.readouterr().err == "loaded\n" * 2


@pytest.mark.thorough
def test_a_file_whose_rules_change_is_refused(tmp_path):
    file = rules_file(tmp_path)
    file.write_text(RULES + "import os\nif os.path.exists(m := __file__ + '~'): del doubled\n")
    file.write_text(file.read_text() + "open(m, 'w').close()\n")
    with pytest.raises(tv.InputError, match="defines other rules each time"):
        verdicts([file], Effort(workers=2))


def test_one_worker_runs_a_file_once(tmp_path):
    file = rules_file(tmp_path)
    file.write_text(f"{RULES}open(__file__ + '.runs', 'a').write('.')\n")
    assert verdicts([file], Effort(workers=1)) == [["proved", "refuted", "proved"]]
    assert file.with_suffix(".py.runs").read_text() == "."


def test_a_deep_query_can_be_sent():
    deep = Obligation("", "", Query((), reduce(lambda x, _: x * N, range(5000), N) < N))
    sent = pickle.loads(pickle.dumps(deep.statement))
    assert sum(1 for _ in walk(sent.goal)) == 5002


@pytest.mark.parametrize(
    "address",
    ["", "127.0.0.1", ":8786", "127.0.0.1:0", "127.0.0.1:99999", "inproc://127.0.0.1:1", "[::1"],
)
def test_a_bad_address_is_refused_before_anything_is_tried(address):
    with pytest.raises(tv.InputError, match="address is HOST:PORT"):
        Effort(cluster=address)


@pytest.mark.parametrize("workers", [0, -1, 257])
def test_a_bad_number_of_workers_is_refused(workers):
    with pytest.raises(tv.InputError, match="workers must be from 1 to 256"):
        Effort(workers=workers)


def test_without_dask_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(tv.UnprovedError, match=r"tokitai-verify\[cluster\]"):
        discharge([above(1)], Effort(afresh=True, cluster="127.0.0.1:1"))


@pytest.mark.parametrize("listens", [False, True])
def test_an_address_without_a_scheduler_gives_no_verdict(listens, monkeypatch):
    monkeypatch.setattr(cluster, "_SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        effort = Effort(afresh=True, cluster=f"127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(tv.UnprovedError, match="no Dask scheduler answers at tcp://127"):
            discharge([above(1)], effort)
