"""Long graphs, large constants and many kernels."""

import io
import sys
import time
import tracemalloc

import numpy as np
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from support import assert_same_bits, traced

import tokitai_verify as tv
from tokitai_verify import compiling, progress
from tokitai_verify.plan import Options
from tokitai_verify.planfile import read_plan
from tokitai_verify.provers.discharge import Effort
from tokitai_verify.runtime import build, probes


def test_a_chain_is_deeper_than_pythons_stack(tmp_path):
    def chain(a):
        for _ in range(3001):
            a = -a
        return a

    plan = tv.compile(traced(chain, a="N"), target="reference")
    plan.save(tmp_path / "p.tkplan")
    again = tv.compile(tmp_path / "p.tkplan", target="reference")
    assert again.run({"a": [1, -2]})["output"].tolist() == [-1, 2]


def peak_of(job):
    tracemalloc.start()
    try:
        return job(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_saving_copies_no_weights_and_opening_holds_them_once(tmp_path):
    weights, key = np.arange(2**23, dtype=np.int64), Ed25519PrivateKey.generate()
    pem, forms = serialization.Encoding.PEM, serialization
    private, public, path = (tmp_path / name for name in ("key", "key.pub", "p.tkplan"))
    private.write_bytes(key.private_bytes(pem, forms.PrivateFormat.PKCS8, forms.NoEncryption()))
    public.write_bytes(key.public_key().public_bytes(pem, forms.PublicFormat.SubjectPublicKeyInfo))
    plan = tv.compile(traced(lambda a: a + weights, tv.i64, a=(2**23,)))
    assert peak_of(lambda: plan.save(path, sign=private))[1] < 0.6 * weights.nbytes
    saved, peak = peak_of(lambda: read_plan(path, public))
    assert saved.signer and peak < 1.1 * weights.nbytes
    assert_same_bits(*saved.model.constants.values(), weights)


def test_kernels_are_built_in_parts_and_instructions_are_tested_once(monkeypatch):
    program = traced(lambda a: (a * a, a - 5, -a), tv.i32, a="N")
    monkeypatch.setattr(build, "_LEAST", 1)
    monkeypatch.setattr(build, "cores", lambda: 3)
    heard = []
    effort = Effort(progress=lambda *said: heard.append(said))
    plan = compiling.built(compiling.proved(program, Options(effort=effort)))
    assert [x.tolist() for x in plan.run({"a": [3]}).values()] == [[9], [-2], [-3]]
    stages = [*dict.fromkeys(stage for stage, _, _ in heard)]
    assert stages == ["planning", "checking", "proving", "compiling"]
    total = len(plan._admitted.derivation.kernels)
    counts = [done for stage, done, of in heard if (stage, of) == ("compiling", total)]
    assert counts == sorted({0, *counts, total}) and len(counts) == 4
    assert len(plan._sources()) == 1
    monkeypatch.setattr(probes, "_test", None)
    assert tv.compile(traced(lambda a: a - 6, tv.i32, a="N")).run({"a": [3]})["output"] == -3


@pytest.mark.parametrize("terminal", [True, False])
def test_a_slow_compilation_shows_a_bar_on_a_terminal_alone(terminal, monkeypatch):
    class Screen(io.StringIO):
        def isatty(self):
            return terminal

    def slowly(model, options):
        options.effort.progress("proving", 3, 7)
        deadline = time.monotonic() + (20 if terminal else 0.1)
        while "proving 3/7" not in screen.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
        return planned(model, options)

    planned = compiling.planned
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen := Screen())
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    monkeypatch.setattr(compiling, "planned", slowly)
    tv.compile(traced(lambda a: -a, a="N"), target="reference")
    assert "proving 3/7" in screen.getvalue() if terminal else not screen.getvalue()
