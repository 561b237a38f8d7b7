"""Opaque ops: their evidence, and the guards at their boundary."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import assert_same_bits, rules, traced
from users_ops import X, by_reference, opaque, unproved

import tokitai_verify as tv
from tokitai_verify.cli.main import main
from tokitai_verify.planfile import write_plan

pytestmark = pytest.mark.usefixtures("own_registry")


@pytest.mark.parametrize(
    ("transform", "given", "message"),
    [
        (tv.grad, {}, "the op test.opaque has no vjp rule"),
        (lambda f: lambda x: tv.jvp(f, (x,), (x,)), {}, "the op test.opaque has no jvp rule"),
        (lambda f: lambda x: tv.vmap(f)(x[None]), {}, "the op test.opaque has no vmap rule"),
        (tv.grad, {"vjp": lambda *_: None}, "vjp rule of the op test.opaque must give 1"),
        (tv.grad, {"vjp": lambda xs, y, g: g[1:]}, r"test.opaque must give a f32\[5\]"),
    ],
)
def test_a_missing_rule_is_no_zero(transform, given, message):
    op = opaque(np.sort, **given)
    with pytest.raises(tv.InputError, match=message):
        traced(transform(lambda x: op(x).sum()), x=[5])


def test_an_opaque_op_runs_only_with_leave_and_says_so(tmp_path):
    op = opaque(np.sort, reference=lambda x: np.array(sorted(x), x.dtype))
    program = traced(lambda x: -op(-x), x="N")
    with pytest.raises(tv.UnprovedError, match=r"opaque<test.opaque> is tested at best"):
        tv.compile(program)
    with pytest.raises(tv.InputError, match=r"opaque<test.opaque> .* no kernel for cuda"):
        tv.compile(program, target="cuda", allow_unproved=True)
    plan = tv.compile(program, target="auto", mode="reference", allow_unproved=True)
    assert plan(X).tolist() == sorted(X, reverse=True)
    assert "negate twice" not in rules(plan) and "on the CPU" in plan.ledger.fallbacks[0]
    assert [e.level for e in plan.ledger.entries if e.kind == "opaque"] == ["tested"]
    assert "NOT PROVED" in str(plan.ledger) and "if the kernels" in plan.ledger.claim
    with pytest.raises(tv.InputError, match=r"opaque<test.opaque> cannot be saved"):
        plan.save(tmp_path / "p.tkplan")
    assert not [*tmp_path.iterdir()]


def test_explain_shows_the_fusion_that_an_opaque_op_cost():
    op = opaque(np.sort)
    said = str(tv.compile(traced(lambda x: -op(-x), x="N"), allow_unproved=True).explain({"N": 10}))
    assert "fuse with neg" in said
    assert "opaque<test.opaque> is a boundary, so a f32[N] is stored and read: " in said


def test_the_cross_check_compares_only_what_rests_on_exact_operands():
    op = opaque(np.sort, reference=lambda x: np.sort(x))
    program = traced(lambda x: (op(x), op(x * 0.1)), x="N")
    (plan := tv.compile(program, mode="reference", allow_unproved=True))(X)
    assert plan.ledger.runs[0]["cross_check"].items() >= {"compared": 5, "undecided": 5}.items()


def test_a_file_cannot_name_an_opaque_op(tmp_path):
    plan = tv.compile(traced(lambda x: -x, x="N"), target="reference")
    plan._model = traced(lambda x: opaque(np.negative)(x), x="N")._model
    graph = plan._model.graph
    write_plan(
        tmp_path / "p.tkplan",
        plan._model,
        "reference",
        None,
        replace(plan.ledger, program=graph.digest),
        {},
        None,
    )
    with pytest.raises(tv.InputError, match=r"not valid IR.*Opaque"):
        tv.load_plan(tmp_path / "p.tkplan")


def test_evidence_is_no_more_than_was_seen():
    assert unproved(opaque(np.sort, "a")).ledger.unproved[0].startswith("assumed: ")
    assert unproved(opaque(np.sort, "b", np.sort)).ledger.unproved[0].startswith("assumed: ")
    near = opaque(lambda x: x * np.float32(1 + 1e-6), "c", np.copy)
    assert unproved(near).ledger.unproved[0].startswith("tested: ")
    for op, numerics in ((near, "exact"), (opaque(np.sort, "d", np.copy), "real")):
        with pytest.raises(tv.RefutedError, match=f"corpus: the cpu kernel of the op {op.name} d"):
            unproved(op, numerics=numerics)
    with pytest.raises(tv.InputError, match=r"corpus of the op e is empty, .*ZeroDivision"):
        unproved(opaque(np.sort, "e", lambda x: 1 / 0))


def test_the_modes_check_each_result_of_an_opaque_op():
    op = opaque(lambda x: np.minimum(x, 99), reference=np.copy, invariant=lambda y, x: y < 50)
    assert unproved(op)([100]) == 99
    with pytest.raises(tv.RefutedError, match=r"test.opaque breaks its invariant"):
        unproved(op, mode="checked")([60])
    lenient = opaque(lambda x: np.minimum(x, 99), "test.lenient", np.copy)
    with pytest.raises(tv.RefutedError, match=r"test.lenient differs from its reference"):
        unproved(lenient, mode="reference")([100])


def test_a_missing_kernel_is_named():
    op = opaque(np.sort)
    for options in ({"mode": "reference"}, {"target": "reference"}):
        with pytest.raises(tv.InputError, match=r"the op test.opaque has no kernel for reference"):
            unproved(op, **options)(X)
    with pytest.raises(tv.InputError, match="the op t has no kernel for cpu"):
        unproved(tv.opaque("t", kernels={"reference": abs})(lambda x: (x.domain, x.shape)))


@pytest.mark.parametrize(
    ("kernel", "error", "message"),
    [
        (lambda x: x[1:], tv.RefutedError, r"must give GF\(7\)\[3\], and gives uint8\[2\]"),
        (lambda x: x.astype("i8"), tv.RefutedError, "and gives int64"),
        (lambda x: x.tolist(), tv.RefutedError, "and gives a list"),
        (lambda x: x + 4, tv.RefutedError, "and gives the element 7"),
        (lambda x: x.fill(0), tv.InputError, "failed: .*read-only"),
    ],
)
def test_the_boundary_is_guarded(kernel, error, message):
    with pytest.raises(error, match=f"the cpu kernel of the op test.opaque.*{message}"):
        unproved(opaque(kernel), tv.GF(7))([1, 2, 3])


def test_a_kernel_cannot_reach_its_callers_memory():
    def vandal(x):
        x.flags.writeable = True
        x += 1
        return x

    assert_same_bits(unproved(opaque(vandal))(given := X.copy()), X + 1)
    assert_same_bits(given, X)


def test_an_opaque_op_may_name_a_p_adic_domain():
    flip = tv.opaque("test.flip", kernels={"cpu": np.flip})(lambda x: (tv.Zp(5, 3), x.shape))
    assert unproved(flip, tv.Zp(5, 3))([1, 2, 124]).tolist() == [124, 2, 1]


def test_complex_values_cross_the_boundary():
    fft = opaque(np.fft.fft, reference=lambda z: np.fft.ifft(z.conj()).conj() * len(z))
    z = (X + 1j * X[::-1]).astype("c8")
    np.testing.assert_allclose(
        by_reference(lambda x: fft(x * 2), z, domain=tv.c64), np.fft.fft(2 * z), 1e-5
    )


def test_equiv_takes_an_opaque_op_for_an_unknown_function():
    op = opaque(np.sort, reference=np.sort)

    def verdict(a, b, domain=tv.i32):
        return tv.equiv(traced(a, domain, x=[4]), traced(b, domain, x=[4])).verdict

    assert verdict(lambda x: op(x + x), lambda x: op(x * 2)) == "proved"
    assert verdict(lambda x: op(x), lambda x: op(x[::-1])) == "unknown"
    assert verdict(lambda x: x + 0, lambda x: x + op(x) * 0) == "unknown"
    assert verdict(lambda x: op(x), lambda x: x + 0, tv.f32) == "refuted"
    # Twice the largest f32 is a real number, and no operand that the kernel could be given.
    assert verdict(lambda x: op(x * 2), lambda x: op(x) * 2, tv.f32) == "unknown"


def test_the_command_line_calls_it_unknown(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    Path("p.py").write_text(
        "import numpy as np, tokitai_verify as tv\n"
        "kernels = {'cpu': np.sort, 'reference': lambda x: -np.sort(-x)[::-1]}\n"
        "op = tv.opaque('test.sort', kernels=kernels)(lambda x: (x.domain, x.shape))\n"
        "p = tv.program(lambda x: -op(-x), x=tv.f32['N'])\n"
    )
    run = "run p.py --input x=x.npy"
    for line, status in (
        (run, 3),
        ("check p.py --allow-unproved", 3),
        (f"{run} --allow-unproved", 0),
    ):
        tv.ops._entries.pop("test.sort", None)
        assert main([*line.split(), "--json"]) == status
        assert (facts := json.loads(capsys.readouterr().out))["verdict"] == "unknown"
    assert "tested: the cpu kernel of test.sort" in facts["unproved"][0]


def test_an_opaque_op_in_a_rule_alone_keeps_a_plan_from_being_saved(tmp_path):
    twice = opaque(lambda x: x + x)
    rules = {"jvp": lambda xs, y, ts: twice(ts[0]), "vjp": lambda xs, y, g: g + g}
    double = tv.op("test.double", **rules)(lambda x: x + x)
    plan = tv.compile(tv.vjp(tv.program(double, x=tv.f32[2])), target="reference")
    with pytest.raises(tv.InputError, match=r"opaque<test\.opaque> cannot be saved"):
        plan.save(tmp_path / "never.tkplan")


def test_emitted_source_assumes_its_opaque_ops():
    plan = tv.compile(tv.program(opaque(np.sort), x=tv.f32["N"]), allow_unproved=True)
    assert "So are the opaque ops" in " ".join(
        plan._sources()["kernels.c"].replace("//", "").split()
    )
