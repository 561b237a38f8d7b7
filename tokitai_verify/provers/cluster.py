"""Calls made on the workers of a Dask scheduler. This is the one module that imports Dask."""

import pickle
import threading
import time
import uuid
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, suppress
from functools import cache
from importlib import import_module
from typing import Any, TypeVar
from urllib.parse import urlsplit

from tokitai_verify.errors import InputError, UnprovedError
from tokitai_verify.provers import lean, lean_install, solver
from tokitai_verify.storage import code_digest, digest

Result = TypeVar("Result")
_SECONDS_TO_CONNECT = 5
_SECONDS_WITHOUT_WORKERS = 30
"""Enough for one that died to be started again."""
_GLANCE = 1
_ADVICE = "the scheduler and each worker need this very release of tokitai-verify[cluster]"
_one_at_a_time = threading.Lock()
"""A job runs users' files, which changes `sys.path`; and threads would share one core anyway."""


def checked_address(address: str) -> str:
    """With its scheme. Given no address, Dask would start a cluster of its own."""
    whole = address if "://" in address else f"tcp://{address}"
    with suppress(ValueError):
        parts = urlsplit(whole)
        is_bare = whole == f"{parts.scheme}://{parts.netloc}" and parts.username is None
        if is_bare and parts.scheme in ("tcp", "tls") and parts.hostname and parts.port:
            return whole
    raise InputError(f"a cluster's address is HOST:PORT, after tcp:// or tls://, not {address!r}")


@cache
def _installed(with_lean: bool) -> dict[str, str]:
    """Releases are told apart by their files, for a checkout changes under one version number."""
    release = digest(code_digest("."), lean.library_digest(lean.LIBRARY))
    found = {"release": f"Tokitai's code {release[:12]}", "z3": solver.name()}
    return found | ({"Lean": lean.NAME if lean_install.find() else "no Lean"} if with_lean else {})


def _shortfall(wanted: dict[str, str]) -> str:
    own = _installed("Lean" in wanted)
    return "; ".join(
        f"it has {own[part]}, and needs {wanted[part]}"
        for part in wanted
        if own[part] != wanted[part]
    )


def _call(wanted: dict[str, str], pickled: bytes) -> bytes:
    """A worker may join after the others were checked. It is checked before it reads a job."""
    if shortfall := _shortfall(wanted):
        raise UnprovedError(f"a worker of the cluster is refused: {shortfall}")
    with _one_at_a_time:
        return pickle.dumps(pickle.loads(pickled)())


def _greet(dask: Any, address: str) -> None:
    """Dask's client waits for ever on a port that accepts a call and then says nothing."""
    import asyncio

    async def greeted() -> None:
        options = dask.Security().get_connection_args("client")
        (await dask.comm.connect(address, _SECONDS_TO_CONNECT, **options)).abort()

    asyncio.run(asyncio.wait_for(greeted(), 1.2 * _SECONDS_TO_CONNECT))


def _await_workers(client: Any, address: str) -> None:
    deadline = time.monotonic() + _SECONDS_WITHOUT_WORKERS
    while not client.nthreads():
        if time.monotonic() > deadline:
            raise UnprovedError(
                f"the cluster at {address} has had no workers for {_SECONDS_WITHOUT_WORKERS} s"
            )
        time.sleep(_GLANCE / 10)


def _results(
    dask: Any, client: Any, address: str, calls: Sequence[object], wanted: dict[str, str]
) -> Generator[tuple[int, Any], None, None]:
    _await_workers(client, address)
    for worker, shortfall in client.run(_shortfall, wanted, on_error="return").items():
        if isinstance(shortfall, OSError):  # it has just died
            continue
        if isinstance(shortfall, Exception):
            shortfall = f"{shortfall!r}; {_ADVICE}"
        if shortfall:
            raise UnprovedError(f"the worker at {worker} is refused: {shortfall}")
    run = f"tokitai-{uuid.uuid4().hex}"
    pending = {
        client.submit(_call, wanted, pickle.dumps(call), key=(run, n), priority=-n): n
        for n, call in enumerate(calls)
    }
    while pending:
        try:
            for future in dask.wait([*pending], _GLANCE, "FIRST_COMPLETED").done:
                # A result that died with its worker is made again, which may take long.
                pickled = future.result(_GLANCE * 10)
                yield pending.pop(future), pickle.loads(pickled)
        except TimeoutError:
            _await_workers(client, address)


def completed(
    calls: Sequence[Callable[[], Result]], address: str, with_lean: bool
) -> Generator[tuple[int, Result], None, None]:
    """Each call's position and result, as it ends. Dask makes a call again if its worker dies."""
    try:
        dask = import_module("distributed")
    except ImportError:
        raise UnprovedError(
            "a cluster needs Dask; run `pip install 'tokitai-verify[cluster]'`"
        ) from None
    address, wanted = checked_address(address), _installed(False)
    try:
        _greet(dask, address)
        client = dask.Client(address, timeout=_SECONDS_TO_CONNECT)
    except Exception as error:  # whatever else listens there may say anything
        cause = str(error.__cause__ or error) or "what listens there does not greet as one"
        raise UnprovedError(f"no Dask scheduler answers at {address}: {cause}") from None
    with closing(client):
        try:
            wanted = wanted | ({"Lean": lean.NAME} if with_lean else {})
            yield from _results(dask, client, address, calls, wanted)
        except dask.KilledWorker as error:
            raise UnprovedError(
                f"{error.allowed_failures + 1} workers of the cluster died on the same job; "
                "it may need more memory"
            ) from None
        except (OSError, CancelledError, dask.client.ClosedClientError) as error:
            raise UnprovedError(f"the scheduler at {address} was lost: {error}") from None
        except (ImportError, RuntimeError) as error:
            raise UnprovedError(f"the cluster cannot read a job; {_ADVICE}: {error}") from None
