"""Every run proves and builds from nothing, in a cache of its own. Only Lean itself is reused."""

import os
import shutil
import tempfile

import pytest
from hypothesis import settings

from tokitai_verify.checker.obligation import Obligation
from tokitai_verify.checker.statements import catalogue
from tokitai_verify.provers import lean_install
from tokitai_verify.provers.discharge import Effort, discharge
from tokitai_verify.source import isa

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        return
    os.environ["PATH"] = f"{os.environ['PATH']}{os.pathsep}{lean_install.ensure().parent}"
    os.environ["TOKITAI_CACHE"] = cache = tempfile.mkdtemp(prefix="tokitai-tests-")
    os.environ["TOKITAI_NO_INSTALL"] = os.environ["TOKITAI_REQUIRE_LEAN"] = "1"
    config.add_cleanup(lambda: shutil.rmtree(cache))
    # Replay the library once, before the workers start.
    discharge([Obligation("theorem", "", statement) for statement in catalogue()], Effort())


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


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """A cache that a test may damage. It starts with the proofs made so far."""
    cache = tmp_path / "cache"
    proofs = f"{os.environ['TOKITAI_CACHE']}/v1/proofs"
    shutil.copytree(proofs, cache / "v1/proofs", ignore=shutil.ignore_patterns(".*"))
    monkeypatch.setenv("TOKITAI_CACHE", str(cache))
    return cache
