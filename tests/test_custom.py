"""The registry, and ops that users define: by other ops, by stages, or opaquely."""

import json
import runpy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, assert_same_bits, rules, traced

import tokitai_verify as tv
from tokitai_verify.algebra.expr import Var
from tokitai_verify.checker.proposal import STORED_CLASSES, Rewrite
from tokitai_verify.cli.main import main
from tokitai_verify.graph.graph import Node
from tokitai_verify.graph.pointwise import Neg
from tokitai_verify.graph.staged import Reindex, Require
from tokitai_verify.plan import Options, Plan
from tokitai_verify.planfile import write_plan
from tokitai_verify.producers import planner

X = np.array([3, -1, 4, 1, -5], "f4")


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(tv.ops, "_entries", dict(tv.ops._entries))
    monkeypatch.setattr(tv.ops, "_broken", None)
    monkeypatch.setattr(tv.ops, "strict", False)


def by_reference(function, *arrays, domain=tv.f32, mode="fast"):
    types = {name: domain[np.shape(x)] for name, x in zip("xyz", arrays, strict=False)}
    return tv.compile(tv.program(function, **types), target="reference", mode=mode)(*arrays)


def opaque(cpu, name="test.opaque", reference=None, **options):
    kernels = {"cpu": cpu} | ({"reference": reference} if reference else {})
    return tv.opaque(name, kernels=kernels, **options)(lambda x: (x.domain, x.shape))


def unproved(op, domain=tv.f32, **options):
    return tv.compile(traced(lambda x: op(x), domain, x="N"), allow_unproved=True, **options)


def test_built_in_and_users_ops_are_listed_together():
    scale = tv.op("test.scale", locality="pointwise")(lambda x, y, *, by=2: x * by + y)
    assert tv.ops["test.scale"] is scale and "test.scale" in tv.ops and "scale" not in tv.ops
    assert (scale.kind, scale.arity, scale.attributes) == ("defined", 2, ("by",))
    total = tv.ops["sum"]
    assert (total.kind, total.attributes) == ("built in", ("axis", "keep"))
    assert total.rules == ("jvp", "vjp", "vmap") and tv.ops["concat"].arity is None
    stored = {kind.__name__.lower() for kind in STORED_CLASSES if hasattr(kind, "locality")}
    assert {*tv.ops} == stored | {"test.scale"}
    with pytest.raises(tv.InputError, match=r"no op 'test.scales'; there is test\.scale"):
        tv.ops["test.scales"]


def test_a_name_is_replaced_with_a_warning_and_old_programs_keep_their_meaning():
    old = opaque(np.negative)
    plan = unproved(old)
    with pytest.warns(UserWarning, match=r"test.opaque is registered again") as caught:
        new = opaque(np.abs)
    assert caught[0].filename == __file__ and tv.ops["test.opaque"] is new
    assert_same_bits(plan(X), -X)
    both = traced(lambda x: (old(x), new(x), old(x)), x="N")
    assert_same_bits([*tv.compile(both, allow_unproved=True)(X).values()], [-X, abs(X), -X])
    tv.ops.strict = True
    with pytest.raises(tv.InputError, match=r"test.opaque is registered already"):
        opaque(np.negative)
    assert tv.ops["test.opaque"] is new


def test_of_threads_that_race_for_each_name_one_wins():
    def register(n):
        try:
            return tv.op(f"test.op{n // 8}")(lambda x: x).name in [*tv.ops]
        except tv.InputError:
            return False

    tv.ops.strict = True
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(register, range(160))) == 20


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: tv.op("matmul")(lambda x: x), "matmul is built in"),
        (lambda: tv.op(lambda x: x), "an op's name is"),
        (lambda: tv.op("a*/b"), "an op's name is"),
        (lambda: tv.op("t")(lambda *xs: xs[0]), "must name each operand"),
        (lambda: tv.op("t", laws=None)(max), "names its operands"),
        (lambda: tv.op("t", vjp=3)(lambda x: x), "needs a function as its vjp"),
        (lambda: tv.op("t", laws=["commutative"])(lambda x: x), "cannot declare the law"),
        (lambda: tv.op("t", locality="near"), "locality is one of"),
        (lambda: tv.opaque("t", kernels={"cuda": abs}), "only what is proved runs on a GPU"),
        (lambda: opaque(None), "needs a function as its cpu"),
        (lambda: opaque(abs, tolerance=np.nan), "a tolerance is"),
    ],
)
def test_a_bad_declaration_is_refused(declare, message):
    with pytest.raises(tv.InputError, match=message):
        declare()


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: tv.op("t")(lambda x: x)(x, by=2), "the op t: .*'by'"),
        (lambda x: tv.op("t")(lambda x: (x, x))(x), "the op t: it must return one"),
        (lambda x: tv.op("t", locality="pointwise")(lambda x: x - x.max())(x), "and uses max"),
        (lambda x: tv.op("t", requires=lambda x: {"it is flat": x.ndim > 1})(abs)(x), "is flat"),
        (lambda x: tv.op("t", vjp=lambda *_: x)(lambda y: x * y)(x + 1), "but its operands"),
        (lambda x: tv.opaque("t", kernels={"cpu": abs})(lambda x: x)(x), "a domain and a shape"),
        (
            lambda x: tv.opaque("t", kernels={"cpu": abs})(lambda x, *, k: (tv.f32, 1))(x, k=[1]),
            "attribute k must be",
        ),
        (lambda x: tv.stage(5, lambda i: x[i + 1]), "may run from 1 to 5, off axis 0"),
        (lambda x: tv.stage(5, lambda i: x[3 - i]), "may run from -1 to 3"),
        (lambda x: tv.stage(5, lambda i: x[i, i]), "a subscript for each axis"),
        (lambda x: tv.stage(5, lambda i: x[i] * x), "needs a subscript"),
        (lambda x: tv.stage(5, lambda i: x), "not a whole tensor"),
        (lambda x: tv.stage(5, lambda i: x[i].sum()), "works on elements"),
        (lambda x: tv.stage(5, lambda i: x[4 // (i + 1)]), "use tv.take"),
        (lambda x: tv.stage((5, 5), lambda i, j: x[i // (j + 1)]), "is no subscript"),
        (lambda x: tv.stage(5, lambda i: tv.stage(5, lambda k: x[i] * x[k])), "do not nest"),
        (lambda x: tv.stage((5, 5), lambda i: x[i]), "2 indices"),
    ],
)
def test_a_bad_use_is_refused_where_it_is_written(use, message):
    with pytest.raises(tv.InputError, match=rf"test_custom.py:\d+: .*{message}"):
        traced(use, x=[5])


def test_plug_ins_load_and_a_broken_one_is_named(tmp_path, monkeypatch, capsys):
    (tmp_path / "good_ops.py").write_text(
        "import tokitai_verify as tv\ntv.op('good.twice')(lambda x: x + x)\ntv.ops['sum']\n"
        "tv.op('good.mine')(lambda x: x)"
    )
    (tmp_path / "bad_ops.py").write_text("1 / 0")
    (info := tmp_path / "some-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: some\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[tokitai_verify.ops]\nbad = bad_ops\ngood = good_ops\n")
    monkeypatch.syspath_prepend(tmp_path)
    broken = r"the plug-in bad \(bad_ops\) is broken: ZeroDivisionError"
    mine = tv.op("good.mine")(lambda x: -x)
    with pytest.warns(UserWarning, match=f"{broken}|good.mine is registered again") as caught:
        assert_same_bits(by_reference(lambda x: tv.ops["good.twice"](x), X), 2 * X)
    assert len(caught) == 2 and tv.ops["good.mine"] is mine
    with pytest.raises(tv.InputError, match=f"no op 'bad.op'; {broken}"):
        tv.ops["bad.op"]
    assert main(["ops", "--json", "--load", str(ROOT / "examples/custom/solve.py")]) == 2
    facts = json.loads(capsys.readouterr().out)
    kinds = {row["name"]: row["kind"] for row in facts["ops"]}
    assert [kinds[n] for n in ("add", "good.twice", "examples.solve")] == [
        *("built in", "defined", "opaque")
    ]
    tv.ops._broken, tv.ops.strict = None, True
    with pytest.raises(tv.InputError, match=broken):
        len(tv.ops)


@pytest.mark.parametrize(
    ("shape", "formula"),
    [
        ((5, 3), lambda x: lambda i, j: x[(i - 2 * j) % 5]),
        ((5, 5), lambda x: lambda i, j: x[i * j % 5] - x[-i + 4]),
        ((7,), lambda x: lambda i: x[(i - 3) // 2 + 2] * np.arange(4, dtype="f4")[i % 4]),
        ((2, 0), lambda x: lambda i, j: x[i + j + 100]),
        ((), lambda x: lambda: x[2]),
    ],
)
def test_a_stage_is_its_formula(shape, formula):
    expected = np.array([formula(X)(*at) for at in np.ndindex(shape)], "f4").reshape(shape)
    assert_same_bits(by_reference(lambda x: tv.stage(shape, formula(x)), X), expected)


def test_an_index_is_a_value_too():
    def formula(x):
        return tv.stage((5, 5), lambda i, j: tv.where(j <= i, tv.take(x, i * j % 5), -x[j]))

    i, j = np.indices((5, 5))
    assert_same_bits(by_reference(formula, X), np.where(j <= i, X[i * j % 5], -X[j]))


def smoothing():
    @tv.op(
        "test.smooth",
        locality="reduction",
        requires=lambda x, *, width: {"the length is odd": x.shape[0] % 2 == 1},
        invariant=lambda result, x, *, width: len(result) == len(x) - width + 1,
    )
    def smooth(x, *, width):
        return tv.stage((x.shape[0] - width + 1, width), lambda i, k: x[i + k] * 0.5).sum(1)

    return traced(lambda x: tv.relu(smooth(x, width=2)), x="N")


def check_smoothing(plan):
    assert plan(X).tolist() == [1, 1.5, 2.5, 0]
    with pytest.raises(tv.InputError, match=r"the op test.smooth requires that the length is odd"):
        plan(X[:4])


def test_a_defined_op_is_proved_and_fused_with_its_neighbours():
    check_smoothing(plan := tv.compile(smoothing(), mode="reference"))
    assert len(plan._admitted.derivation.variants) == 1 and "fuse epilogue" in rules(plan)
    assert plan.ledger.runs[0]["invariants"][-1].endswith("that of test.smooth")
    assert not plan.ledger.unproved


def test_a_defined_op_runs_on_a_gpu(gpu):
    check_smoothing(tv.compile(smoothing(), target=gpu))


def test_a_saved_plan_needs_no_plug_in(monkeypatch):
    """The sample is `smoothing()`."""
    monkeypatch.setenv("TOKITAI_ISA", "portable")
    check_smoothing(tv.load_plan(ROOT / "tests/data/format-3-stages.tkplan"))
    assert tv.ops._broken is None and "test.smooth" not in tv.ops


def test_a_rewrite_cannot_read_off_an_axis():
    """The definitions agree wherever the read is inside, so only its condition refutes this."""
    program = traced(lambda x: -x, x="N")
    (x, negated), shape = program._model.graph.nodes, (Var("$N"),)
    nodes = (
        Node("a", Reindex(shape, (Var("i0") + 1,)), (x.name,), ""),
        Node("b", Neg(), (x.name,), ""),
    )
    proposal = tv.compile(program)._proposal
    launches = (replace(proposal.launches[0], node="b"),)

    def admit(nodes):
        rewrite = Rewrite("wrong", negated.name, nodes, "b", (negated.name, "b"))
        return Plan(
            program._model, replace(proposal, rewrites=(rewrite,), launches=launches), Options()
        )

    assert_same_bits(admit(nodes[1:])(X), -X)
    with pytest.raises(tv.RefutedError, match="meets what reindex"):
        admit(nodes)
    with pytest.raises(tv.InputError, match="not a condition on the sizes"):
        Require(Var("i0", "bool"), "").infer([])


@pytest.mark.parametrize("after", [lambda y: y, lambda y: y.sum()])
def test_an_invariant_is_tested_in_the_checked_mode(after):
    half = tv.op("test.half", invariant=lambda result, x: result <= x)(lambda x: x / 2)
    by_reference(lambda x: after(half(x)), X)
    by_reference(lambda x: after(half(x)), abs(X), mode="checked")
    with pytest.raises(tv.RefutedError, match=r"the op test.half breaks its invariant"):
        by_reference(lambda x: after(half(x)), X, mode="checked")


def test_laws_are_proved_or_refuted():
    mirror = tv.op("test.mirror", laws=["involution", "additive"])(
        lambda x: tv.stage(x.shape, lambda i: x[x.shape[0] - 1 - i])
    )
    assert tv.check_laws(mirror, tv.i32["N"]) == {"involution": "proved", "additive": "proved"}
    with pytest.raises(tv.RefutedError, match=r"the op test.minus is not commutative"):
        tv.check_laws(tv.op("test.minus", laws=["commutative"])(lambda x, y: x - y), tv.i32[3])
    ordered = opaque(np.sort, reference=np.sort, laws=["idempotent"])
    assert tv.check_laws(ordered, tv.i32["N"]) == {"idempotent": "tested"}


def test_stages_are_differentiated_and_batched():
    def total(x):
        return tv.stage((4, 3), lambda i, k: x[(i + k) // 2] * x[i + 1]).sum()

    i, k = np.indices((4, 3))
    expected = np.zeros(5, "f4")
    np.add.at(expected, np.stack([(i + k) // 2, i + 1]), X[np.stack([i + 1, (i + k) // 2])])
    found = by_reference(lambda x: tv.vmap(tv.grad(total))(x), np.stack([X, 2 * X]))
    assert found.tolist() == [expected.tolist(), (2 * expected).tolist()]


def test_a_users_rules_are_used_in_place_of_the_body():
    used = []

    def backwards(operands, result, cotangent, *, by):
        used.append(by)
        return cotangent * operands[0] * (2 * by)

    square = tv.op("test.square", vjp=backwards)(lambda x, *, by: x * x * by)
    gradient = tv.grad(lambda x: square(x, by=3).sum())
    assert_same_bits(by_reference(gradient, X), 6 * X)
    assert used == [3]
    assert_same_bits(by_reference(lambda x: tv.jvp(gradient, (x,), (x,))[1], X), 6 * X)
    assert_same_bits(
        by_reference(lambda x: tv.reduce(lambda a, b: a + square(b, by=1), x, 0), X), X @ X
    )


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


@pytest.mark.parametrize(
    ("name", "said"), [("ntt", "obligations discharged"), ("solve", "NOT PROVED")]
)
def test_the_examples_run(name, said, capsys):
    runpy.run_path(ROOT / f"examples/custom/{name}.py", run_name="__main__")
    assert said in capsys.readouterr().out


def test_the_ntt_is_the_transform_and_stores_each_stage():
    ntt, p, n = runpy.run_path(ROOT / "examples/custom/ntt.py")["ntt"], 7681, 256
    root, x = pow(17, (p - 1) // n, p), np.random.default_rng(0).integers(0, p, n)
    program = tv.program(lambda x: ntt(x, root=root), x=tv.GF(p)[n])
    powers = np.array([pow(root, k, p) for k in range(n)])[np.outer(*[np.arange(n)] * 2) % n]
    assert tv.compile(program, target="reference")(x).tolist() == (powers @ x % p).tolist()
    fused = planner.plan(program._model.graph, "real", None).rewrites
    reads = [sum(isinstance(op, Reindex) for op in r.nodes[0].op.members) for r in fused if r.nodes]
    assert reads == [2] * 8


def test_an_opaque_op_in_a_rule_alone_keeps_a_plan_from_being_saved(tmp_path):
    twice = opaque(lambda x: x + x)
    rules = {"jvp": lambda xs, y, ts: twice(ts[0]), "vjp": lambda xs, y, g: g + g}
    double = tv.op("test.double", **rules)(lambda x: x + x)
    plan = tv.compile(tv.vjp(tv.program(double, x=tv.f32[2])), target="reference")
    with pytest.raises(tv.InputError, match=r"opaque<test\.opaque> cannot be saved"):
        plan.save(tmp_path / "never.tkplan")


def test_a_rule_must_take_the_attributes():
    with pytest.raises(tv.InputError, match=r"the vjp of the op test\.scaled must take.*'by'"):
        tv.op("test.scaled", vjp=lambda xs, y, g: g)(lambda x, *, by=1: x * by)


def test_emitted_source_assumes_its_opaque_ops():
    plan = tv.compile(tv.program(opaque(np.sort), x=tv.f32["N"]), allow_unproved=True)
    assert "So are the opaque ops" in " ".join(
        plan._sources()["kernels.c"].replace("//", "").split()
    )
