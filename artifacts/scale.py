"""Judge the catalogue of rules afresh on one and two workers, of a pool and of a Dask cluster.

One and two workers take turns, and the best time of each counts: a machine's speed drifts by more
than a speed-up can bear. Then two run once more, with one killed a third of the way through. Every
run must give each rule the fates that it claims, or the exit status is 1. The cluster is on the
loopback interface, and its start is not timed. Run it on an idle machine with two cores or more.
"""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from contextlib import contextmanager, nullcontext

import results
import rules

from tokitai_verify.provers import lean_install
from tokitai_verify.provers.discharge import Effort
from tokitai_verify.rulebook.files import judged_files

QUICK = ("compare", "logic", "selection")
_ROUNDS = 2
_SECONDS_INTO_A_JOB = 0.2


@contextmanager
def loopback(count):
    """A cluster that only this machine can reach."""
    import dask
    from distributed import LocalCluster

    # On a busy machine a killed worker takes long to start again, and Dask would give it up.
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10m"}),
        LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            host="127.0.0.1",
            protocol="tcp://",
            dashboard_address=None,
            worker_dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


class Killer:
    """As a run's progress, it kills one of this process's workers, of either kind."""

    def __init__(self):
        self.timer, self.killed = None, False

    def __call__(self, stage, done, total):
        if not self.timer and 3 * done >= total > done:
            self.timer = threading.Timer(_SECONDS_INTO_A_JOB, self.kill)
            self.timer.start()
        if self.timer and done == total:
            self.timer.cancel()

    def kill(self):
        os.kill(multiprocessing.active_children()[0].pid, signal.SIGKILL)
        self.killed = True


def run(files, how, workers, kills):
    """The run's row, and each rule's verdict."""
    with loopback(workers) if how == "dask" else nullcontext() as cluster:
        killer, start = Killer(), time.perf_counter()
        effort = Effort(
            rules.TIMEOUT,
            afresh=True,
            progress=killer if kills else Effort.progress,
            workers=workers,
            cluster=cluster and cluster.scheduler_address,
        )
        judged = zip(files, judged_files(files, None, effort), strict=True)
        seconds = round(time.perf_counter() - start, 1)
    verdicts = {f"{file.stem}.{rule.name}": found for file, own in judged for rule, found in own}
    return {"how": how, "workers": workers, "killed": killer.killed, "seconds": seconds}, verdicts


def best(runs):
    """One row for each way of running, with its best time and its slowest."""
    ways = {}
    for each in runs:
        ways.setdefault((each["how"], each["workers"], each["killed"]), []).append(each)
    least = {way: min(each["seconds"] for each in rounds) for way, rounds in ways.items()}
    return [
        rounds[0]
        | {"seconds": least[way], "slowest": max(each["seconds"] for each in rounds)}
        | {"speedup": round(least[way[0], 1, False] / least[way], 2)}
        | {"same_verdicts": all(each["same_verdicts"] for each in rounds)}
        for way, rounds in ways.items()
    ]


def main():
    arguments = results.parsed(results.parser(__doc__, "scale.json"))
    files = [file for file in rules.files() if not arguments.quick or file.stem in QUICK]
    lean_install.ensure()
    runs, first, faults = [], None, []
    turns = [(1, False), (2, False)] * (1 if arguments.quick else _ROUNDS)
    for how in ("pool", "dask"):
        for workers, kills in [*turns, (2, True)]:
            row, verdicts = run(files, how, workers, kills)
            first = first or verdicts
            own = [
                f"{name}: {fault}\n{verdict}"
                for name, verdict in verdicts.items()
                if (fault := rules.fault(name, verdict))
                or (fault := "it differs" * (rules.fates(verdict) != rules.fates(first[name])))
            ]
            runs.append(row | {"same_verdicts": not own})
            faults += own + ["the run ended before a worker was killed"] * (kills != row["killed"])
            print(runs[-1], file=sys.stderr, flush=True)
    for fault in faults:
        print(f"FAULT: {fault}", file=sys.stderr)
    runs = best(runs)
    twice = (row for row in runs if row["workers"] == 2 and not row["killed"])
    report = {
        "machine": results.machine(),
        "headline": {row["how"]: row["speedup"] for row in twice}
        | {"differing": sum(not row["same_verdicts"] for row in runs)}
        | {"killed": sum(row["killed"] for row in runs)},
        "rules": len(first),
        "obligations": sum(f.obligations for each in first.values() for f in each.domains.values()),
        "runs": runs,
    }
    results.save(arguments.out, report)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
