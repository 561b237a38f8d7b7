"""Concurrent processes, a kill in mid-write and a corrupt entry never give a wrong result."""

import signal
import subprocess
import sys

import pytest
from support import traced

import tokitai_verify as tv
from tokitai_verify.storage import Shelf, atomic_file

JOB = """
import numpy as np, tokitai_verify as tv
for sign in (1, -1):
    plan = tv.compile(tv.program(lambda a: a * 3 + sign, a=tv.i32["N"]))
    got = plan.run({"a": np.arange(99, dtype="i4")})["output"]
    assert got.tolist() == [3 * n + sign for n in range(99)]
print(sum(not entry.cached for entry in plan.ledger.entries))
"""
DIE = """
import os, pathlib, signal
rename = pathlib.Path.replace
def die(self, target):
    if target.parent.name == {shelf!r}:
        os.truncate(self, self.stat().st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)
    return rename(self, target)
pathlib.Path.replace = die
"""


def job(prelude=""):
    return subprocess.run([sys.executable, "-c", prelude + JOB], capture_output=True, text=True)


def test_concurrent_processes(own_cache):
    jobs = [
        subprocess.Popen([sys.executable, "-c", JOB], stdout=subprocess.DEVNULL) for _ in range(3)
    ]
    assert [each.wait() for each in jobs] == [0, 0, 0]
    assert not list(own_cache.rglob("*.partial"))


def test_a_kill_in_mid_write(own_cache):
    for shelf in ("plans", "binaries"):
        assert job(DIE.format(shelf=shelf)).returncode == -signal.SIGKILL
    assert job().returncode == 0


def test_a_second_process_proves_and_builds_nothing_and_survives_damage(own_cache):
    assert job().returncode == 0
    forbid = (
        "from tokitai_verify.runtime import toolchain; from tokitai_verify.producers import planner"
        "; toolchain._build = planner.plan = 0"
    )
    second = job(forbid)
    assert second.stdout == "0\n", second.stderr
    for name in ("plans", "binaries"):
        files = sorted((own_cache / "v1" / name).iterdir())
        contents = [file.read_bytes() for file in files]
        for file, other in zip(files, contents[1:] + contents[:1], strict=True):
            file.write_bytes(other)
    assert job().returncode == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: b"X" + data[1:],
        lambda data: data + b"\0",
    ],
)
def test_a_damaged_entry_is_absent(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKITAI_CACHE", str(tmp_path))
    shelf = Shelf("proofs")
    shelf.put("key", b"evidence")
    assert shelf.get("key") == b"evidence"
    (shelf.folder / "key").write_bytes(damage((shelf.folder / "key").read_bytes()))
    assert shelf.get("key") is None


def test_a_cache_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TOKITAI_CACHE", str(tmp_path / "file"))
    with pytest.raises(tv.ToolchainError, match="set TOKITAI_CACHE"):
        tv.compile(traced(lambda a: -a, a="N"))


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (path := tmp_path / "kept").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_file(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [p.read_text() for p in tmp_path.iterdir()] == ["old"]
