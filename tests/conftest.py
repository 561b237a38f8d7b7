"""Every run proves and builds from nothing, in a cache of its own. Only Lean itself is reused.

C is built with -Og, but in tests that are marked `optimised`, and under `--thorough`.
"""

import gc
import os
import shlex
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
import shim
from hypothesis import settings
from results import precompile_intrinsics
from support import needs

import tokitai_verify as tv
from tokitai_verify import eager
from tokitai_verify.checker.obligation import Obligation
from tokitai_verify.checker.statements import catalogue, modules_of
from tokitai_verify.gate import commands
from tokitai_verify.kernel.devices import DEVICES
from tokitai_verify.provers import lean, lean_install, solver, workers
from tokitai_verify.provers.discharge import Effort, discharge
from tokitai_verify.runtime import toolchain
from tokitai_verify.runtime.gpu import device, module
from tokitai_verify.source import isa

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def _quick_compiler(folder):
    """The same compiler, in a fifth of the time. Tests that are marked `optimised` pass it by."""
    text = f'#!/bin/sh\nexec {shlex.quote(toolchain.compiler())} "$@" -Og\n'
    if not (script := folder / "quick-cc").exists() or script.read_text() != text:
        script.write_text(text)
        script.chmod(0o755)
    os.environ |= {"TOKITAI_TEST_CC": toolchain.compiler(), "TOKITAI_TEST_QUICK_CC": str(script)}


def _reusing_builds(run):
    """The first replay of the whole library leaves its build, from which later ones start.

    Lake builds again whatever a test has changed.
    """

    def patched(command, folder, *rest, **variables):
        kept = Path(os.environ["TOKITAI_TEST_LEAN_BUILD"])
        builds = command[1] == "build" and (folder / "Tokitai.lean").exists()
        if builds and kept.exists():
            shutil.copytree(kept, folder / ".lake")
        output = run(command, folder, *rest, **variables)
        if builds and command[2:] == modules_of(catalogue()) and not kept.exists():
            with suppress(OSError):  # another run was first
                shutil.copytree(folder / ".lake", folder / "copy").rename(kept)
        return output

    return patched


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    thorough = item.config.getoption("thorough") or item.config.getoption("hardware")
    if item.get_closest_marker("thorough") and not thorough:
        pytest.skip("it runs with --thorough")
    real = thorough or item.get_closest_marker("optimised")
    os.environ["CC"] = os.environ["TOKITAI_TEST_CC" if real else "TOKITAI_TEST_QUICK_CC"]


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="all sweeps, with all C optimised")
    parser.addoption("--hardware", choices=[*DEVICES], help="a real GPU, in place of the shim")
    parser.addoption("--reuse", metavar="DIR", help="keep proofs and binaries there between runs")


def pytest_configure(config):
    lean.run = _reusing_builds(lean.run)
    workers._LINGER = 60.0  # z3 takes longer to start than most tests' proofs do
    if hasattr(config, "workerinput"):
        return
    # A GPU host seldom has Lean, so there the release record may serve.
    if not config.getoption("hardware"):
        os.environ["PATH"] = f"{os.environ['PATH']}{os.pathsep}{lean_install.ensure().parent}"
        os.environ["TOKITAI_REQUIRE_LEAN"] = "1"
    # The gate's own cache starts empty too, and so Lean's library is replayed once for both.
    gates = os.environ["TOKITAI_CACHE"] if commands.FOLDER in os.environ else None
    if not (cache := config.getoption("reuse") or gates):
        cache = tempfile.mkdtemp(prefix="tokitai-tests-")
        config.add_cleanup(lambda: shutil.rmtree(cache))
    os.environ["TOKITAI_CACHE"] = cache
    os.environ["TOKITAI_NO_INSTALL"] = "1"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # many tests start a Python of their own
    os.environ["NUMBA_OPT"] = "0"  # galois compiles for longer than it runs
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its threads spin, while every core has a worker
    os.environ["TOKITAI_TEST_LEAN_BUILD"] = f"{cache}/lake-{lean.library_digest(lean.LIBRARY)}"
    Path(cache).mkdir(exist_ok=True)
    _quick_compiler(Path(cache))
    with ThreadPoolExecutor() as beside:
        headers = beside.submit(precompile_intrinsics, Path(cache, "headers"), isa.available())
        # Replay the library once, before the workers start.
        discharge([Obligation("theorem", "", statement) for statement in catalogue()], Effort())
        os.environ["CPATH"] = headers.result()


def pytest_collection_finish():
    gc.freeze()  # or each full collection would go through every test and module


@pytest.fixture(scope="module")
def z3():
    worker = solver.Solver()
    yield worker
    worker.close()


def _chosen(request, monkeypatch):
    if isa.ISAS[request.param] not in isa.available():
        pytest.skip(f"this processor has no {request.param}")
    monkeypatch.setenv("TOKITAI_ISA", request.param)
    return isa.ISAS[request.param]


@pytest.fixture(params=["avx512", "avx2", "portable"])
def each_isa(request, monkeypatch):
    """Each width of vector."""
    return _chosen(request, monkeypatch)


@pytest.fixture(params=list(isa.ISAS))
def every_isa(request, monkeypatch):
    """Those with instructions for exact arithmetic too."""
    return _chosen(request, monkeypatch)


def _forget_devices():
    device._opened.clear()
    eager._engine.cache_clear()


@pytest.fixture
def shimmed(monkeypatch):
    """A device of each kind, played by `shim`."""
    needs("hipcc")  # for the real headers, which the stand-in for its runtime is built against
    environment = shim.install(Path(os.environ["TOKITAI_CACHE"], "shim"))
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.syspath_prepend(environment["PYTHONPATH"])
    # Each lane of each matrix instruction costs the shim a switch of threads.
    monkeypatch.setattr(module, "_TRIAL_SIZES", (20,))
    _forget_devices()
    yield
    _forget_devices()
    for name in ("pycuda", "pycuda.driver"):
        sys.modules.pop(name, None)


@pytest.fixture(params=list(DEVICES))
def gpu(request):
    """A target that has a device."""
    if not (hardware := request.config.getoption("hardware")):
        request.getfixturevalue("shimmed")
    elif hardware != request.param:
        pytest.skip(f"the hardware is {hardware}")
    return request.param


@pytest.fixture
def own_registry(monkeypatch):
    monkeypatch.setattr(tv.ops, "_entries", dict(tv.ops._entries))
    monkeypatch.setattr(tv.ops, "_broken", None)
    monkeypatch.setattr(tv.ops, "strict", False)


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """A cache that a test may damage. It starts with the proofs made so far."""
    cache = tmp_path / "cache"
    proofs = f"{os.environ['TOKITAI_CACHE']}/v1/proofs"
    shutil.copytree(proofs, cache / "v1/proofs", ignore=shutil.ignore_patterns(".*"))
    monkeypatch.setenv("TOKITAI_CACHE", str(cache))
    return cache
