"""Calls made in other processes of this machine, and made again if a process dies."""

import multiprocessing
import signal
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import TypeVar

from tokitai_verify.errors import UnprovedError

Result = TypeVar("Result")
TRIES = 3
_SECONDS_TO_LEAVE = 5


def _serve(line: Connection) -> None:
    # Ctrl-C is the parent's to handle. Leaving by an exception ends the provers of this process.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            line.send(line.recv()())


class _Worker:
    def __init__(self) -> None:
        # A fork would copy locks that other threads hold.
        context = multiprocessing.get_context("spawn")
        self.line, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(far_end,), daemon=True)
        self.process.start()
        far_end.close()

    def end(self) -> None:
        self.line.close()
        self.process.join(_SECONDS_TO_LEAVE)
        self.process.kill()
        self.process.join()


def in_order(results: Iterable[tuple[int, Result]]) -> Iterator[Result]:
    """Each as soon as all before it have come, so that every run meets the same failure first."""
    early, due = {}, 0
    for position, result in results:
        early[position] = result
        while due in early:
            yield early.pop(due)
            due += 1


def completed(
    calls: Sequence[Callable[[], Result]], count: int
) -> Generator[tuple[int, Result], None, None]:
    """Each call's position and result, as it ends. They start in order, and must not raise."""
    waiting, deaths = deque(range(len(calls))), Counter[int]()
    workers = [_Worker() for _ in range(count)]
    busy: dict[_Worker, int] = {}
    try:
        while waiting or busy:
            for worker in workers:
                if waiting and worker not in busy:
                    busy[worker] = waiting.popleft()
                    with suppress(ConnectionError):  # its death is seen below
                        worker.line.send(calls[busy[worker]])
            ready = wait([worker.line for worker in busy])
            worker = next(worker for worker in busy if worker.line in ready)
            position = busy.pop(worker)
            try:
                result = worker.line.recv()
            except (EOFError, OSError):
                worker.end()
                deaths[position] += 1
                if deaths[position] == TRIES:
                    raise UnprovedError(
                        f"{TRIES} workers died on the same job, the last with status "
                        f"{worker.process.exitcode}; it may need more memory, or fewer workers"
                    ) from None
                waiting.appendleft(position)
                workers[workers.index(worker)] = _Worker()
            else:
                yield position, result
    finally:
        for worker in workers:
            worker.line.close()
            if worker in busy:
                worker.process.terminate()
        for worker in workers:
            worker.end()
