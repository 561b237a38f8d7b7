"""Solvers in processes. One takes longer to start than most proofs do, so it waits for more."""

import atexit
import json
import os
import select
import subprocess
import threading
from contextlib import suppress
from typing import Any

Process = subprocess.Popen[bytes]
_LINGER = 3.0
_idle: dict[Process, threading.Timer] = {}
"""Whoever removes one from here owns it."""


def take(command: tuple[str, ...]) -> Process:
    for process in [each for each in list(_idle) if each.args == command]:
        if timer := _idle.pop(process, None):
            timer.cancel()
            if process.poll() is None:
                return process
            end(process)
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)


def exchange(process: Process, request: dict[str, Any], timeout: float) -> Any:
    """A line of JSON each way. After an error the process may owe an answer, and must be ended."""
    assert process.stdin and process.stdout
    process.stdin.write(json.dumps(request).encode() + b"\n")
    process.stdin.flush()
    waiting = select.poll()
    waiting.register(process.stdout, select.POLLIN)
    if not waiting.poll(min(max(timeout, 0) * 1000, 2**31 - 1)):
        raise TimeoutError
    return json.loads(process.stdout.readline())


def give_back(process: Process) -> None:
    """It must have answered all that it was asked."""
    _idle[process] = timer = threading.Timer(_LINGER, _expire, [process])
    timer.daemon = True
    timer.start()


def end(process: Process) -> None:
    process.kill()
    with suppress(OSError):
        process.communicate()


def _expire(*processes: Process) -> None:
    for process in processes:
        if _idle.pop(process, None):
            end(process)


atexit.register(lambda: _expire(*list(_idle)))
os.register_at_fork(after_in_child=_idle.clear)
