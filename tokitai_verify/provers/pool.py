"""Whole jobs, spread over this machine's processes or over a cluster.

`discharge` runs several z3 at once, but tracing, deriving, printing and replaying are Python, and
use one core. So a catalogue is shared out by the rule or by the kernel.
"""

import os
import pickle
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from tokitai_verify.checker.obligation import Obligation
from tokitai_verify.errors import TokitaiError
from tokitai_verify.provers import cluster, lean_install, processes
from tokitai_verify.provers.discharge import Effort, cores, unreported
from tokitai_verify.storage import work_folder

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class _Outcome:
    result: Any = None
    error: Exception | None = None
    transcript: dict[str, Obligation] | None = None


@contextmanager
def empty_cache() -> Iterator[None]:
    """Inside, this process and those that it starts find nothing in the cache but Lean itself."""
    before, lean = os.environ.get("TOKITAI_CACHE"), lean_install.prefix()
    with work_folder() as folder:
        os.environ["TOKITAI_CACHE"] = folder
        try:
            if lean.exists():
                lean_install.prefix().symlink_to(lean)
            yield
        finally:
            del os.environ["TOKITAI_CACHE"]
            os.environ.update({} if before is None else {"TOKITAI_CACHE": before})


def _portable(error: Exception) -> Exception:
    """A traceback does not survive pickling, and nor does every error."""
    story = "".join(traceback.format_exception(error))
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(repr(error))
    if not isinstance(copy, TokitaiError):
        copy.add_note(story)
    return copy


def _run(job: Callable[[Item, Effort], object], item: Item, effort: Effort) -> _Outcome:
    own = replace(effort, afresh=False, transcript=None if effort.transcript is None else {})
    try:
        with empty_cache() if effort.afresh else nullcontext():
            return _Outcome(job(item, own), transcript=own.transcript)
    except Exception as error:
        return _Outcome(error=_portable(error))


def _completed(
    job: Callable[[Item, Effort], object], items: Sequence[Item], effort: Effort, remote: bool
) -> Generator[tuple[int, _Outcome], None, None]:
    own = replace(
        effort,
        afresh=remote,  # so nothing that a cluster's worker did before bears on a verdict
        progress=unreported,
        workers=1 if remote or len(items) > 1 else effort.workers,
        cluster=None if remote else effort.cluster,
        transcript=None if effort.transcript is None else {},
    )
    calls = [partial(_run, job, item, own) for item in items]
    if remote and effort.cluster:
        yield from cluster.completed(calls, effort.cluster, with_lean=True)
        return
    with empty_cache() if effort.afresh else nullcontext():
        if (count := min(effort.workers or cores(), len(items))) > 1:
            yield from processes.completed(calls, count)
        else:
            yield from enumerate(call() for call in calls)


def spread(
    job: Callable[[Item, Effort], Result],
    items: Iterable[Item],
    effort: Effort,
    stage: str = "proving",
    *,
    self_contained: bool = False,
) -> list[Result]:
    """`job(item, effort)` for each item; or else the error of the first item that raises one.

    `job` is a top-level function, and items and results can be pickled. Items start in order, so
    the long ones should come first. One whose worker dies is begun again. Under `afresh` the jobs
    start from an empty cache.

    Jobs go to a cluster only if they are `self_contained`, and read no file of this machine's.
    Others stay here, and send it their queries.
    """
    listed, results = list(items), list[Result]()

    def counted(outcomes: Iterable[tuple[int, _Outcome]]) -> Iterator[tuple[int, _Outcome]]:
        effort.progress(stage, 0, len(listed))
        for done, each in enumerate(outcomes, 1):
            effort.progress(stage, done, len(listed))
            yield each

    remote = self_contained and bool(effort.cluster)
    with closing(_completed(job, listed, effort, remote)) as outcomes:
        for outcome in processes.in_order(counted(outcomes)):
            if outcome.error:
                raise outcome.error
            results.append(outcome.result)
            if effort.transcript is not None:
                effort.transcript.update(outcome.transcript or {})
    return results
