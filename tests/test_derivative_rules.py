"""The obligations of derivative and batching rules: they hold, and they can fail."""

import itertools
from dataclasses import replace

import gradient_cases as cases
import numpy as np
import pytest
from support import ROOT, thorough, traced

import tokitai_verify as tv
from tokitai_verify import rule_evidence, rule_trials
from tokitai_verify.algebra.expr import App, Const, Read, Var, apply, fold, select
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.types import ARITY, MACHINE, TESTS, from_bits
from tokitai_verify.checker import calculus
from tokitai_verify.checker.derivatives import stated
from tokitai_verify.checker.plan import Deriving
from tokitai_verify.frontend.programs import model_of
from tokitai_verify.graph.graph import Model
from tokitai_verify.graph.pointwise import Add, Apply
from tokitai_verify.graph.registry import REGISTRY
from tokitai_verify.provers.discharge import Effort, discharge
from tokitai_verify.reference.operators import computed

NAMES = (f"test.rule{n}" for n in itertools.count())

pytestmark = pytest.mark.usefixtures("own_registry")


def proofs(program):
    return rule_evidence.proofs_for(model_of(program), Effort())


def checked(program, found=None):
    """The claims of the entries that the checker derives, and the rules that it leaves."""
    plan = Deriving(model_of(program).graph, "real")
    left = [rule.use.name for rule in plan.transforms(proofs(program) if found is None else found)]
    return {entry.claim for entry in discharge([*plan.found.values()], Effort())}, left


def value(node, reads, names):
    """In doubles, with no code of the calculus."""
    match node:
        case Read(name, index):
            return reads[name][tuple(evaluate(i, names) for i in index)]
        case Const(pattern, type):
            return from_bits(pattern, type)
        case Var(name):
            return names[name]
        case App("select", (test, then, otherwise)):
            return value(then if evaluate(test, names) else otherwise, reads, names)
        case App(op, args, type):
            return computed(op, [value(arg, reads, names) for arg in args], MACHINE[type].dtype)
    acc = value(node.init, reads, names)
    for k in range(evaluate(node.extent, names)):
        acc = value(node.step, reads, names | {node.counter: k, node.acc: acc})
    return acc


def x_at(k):
    return Read("x", (k if hasattr(k, "type") else Const(k),), "f64")


def folded(step):
    return fold("k", Const(3), x_at(3), lambda k, acc: step(k, acc, x_at(k)))


OPERATORS = sorted(MACHINE["f64"].operators - TESTS - {"above", "choose", "where"})
EXPRESSIONS = {
    **{op: apply(op, *map(x_at, range(ARITY.get(op, 2)))) for op in OPERATORS},
    **{
        f"fold {op}": folded(lambda k, acc, x, op=op: apply(op, acc, x * x))
        for op in ("add", "mul", "max", "min")
    },
    **{
        f"some {op}": folded(lambda k, acc, x, op=op: select(k >= 1, apply(op, acc, x), acc))
        for op in ("mul", "max")
    },
    "any fold": folded(
        lambda k, acc, x: apply("sin", acc * x) + folded(lambda k, a, x: a * acc + x)
    ),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_the_trusted_calculus_agrees_with_finite_differences(name):
    root, random = EXPRESSIONS[name], np.random.default_rng(0)
    slope = calculus.derivative(root, "x", lambda read: replace(read, name="t"))
    for low in (0.1, 0.1, 0.1, -0.9, -0.9, -0.9):
        x, t = random.uniform(low, 0.9, 4), random.standard_normal(4)
        with np.errstate(invalid="ignore"):
            ahead, behind = (value(root, {"x": x + h * t}, {}) for h in (1e-6, -1e-6))
            if low > 0 or np.isfinite(ahead):
                assert value(slope, {"x": x, "t": t}, {}) == pytest.approx(
                    (ahead - behind) / 2e-6, 1e-6, 1e-8
                )


HARD = ("matmul, stack", "max", "cumsum", "softmax", "gelu", "rms_norm")
HARDER = ("pow", "prod", "pad, reflect", "scatter", "log_softmax", "conv, depthwise", "stage")


@pytest.mark.parametrize("name", [*HARD, *map(thorough, HARDER)])
def test_built_in_rules_are_proved_for_all_sizes(name):
    """`artifacts/gradients.py` proves every case."""
    texts, left = checked(tv.vjp(cases.program_of(name, symbolic=True)))
    assert not left and any("is the adjoint of its jvp" in text for text in texts)


@pytest.mark.parametrize("name", ["matmul, vectors", "take", "pad"])
def test_built_in_vmap_rules_are_proved(name):
    texts, left = checked(tv.vmap(cases.program_of(name, symbolic=True), in_axes={"x1": 0}))
    assert not left and any("is the op at each member" in text for text in texts)


@pytest.mark.parametrize(
    "name", ["rms_norm", "astype f16", *map(thorough, ["log_softmax", "scatter, max"])]
)
def test_a_right_rule_passes_its_trial(name):
    model = model_of(tv.vjp(cases.program_of(name)))
    assert all(rule_trials.Trial(model, rule).run() for rule in stated(model.graph))


def first_doubled(found):
    return [found[0] * 2, *found[1:]]


MUTANTS = {
    "a factor": ("square", "mul", "vjp", first_doubled),
    "a jvp that no program holds": ("sqrt", "apply", "jvp", lambda t: t + t),
    "a lost term": ("matmul", "matmul", "vjp", lambda found: [found[0], None]),
    "a flip": ("cumsum", "cumsum", "vjp", lambda found: [tv.flip(found[0], 1)]),
    "a shift": ("slice", "slice", "vjp", lambda found: [tv.pad(found[0], [0, (1, 0)])[:, :-1]]),
    "an edge": ("concat", "concat", "vjp", lambda found: [tv.triu(found[0], -1), found[1]]),
    "an offset": ("take", "gather", "vjp", lambda found: [found[0] + 1, None]),
    "the order of a batch": ("sum", "sum", "vmap", lambda batch: batch[::-1]),
}


@pytest.mark.parametrize("mutant", MUTANTS)
def test_a_mutated_rule_is_refuted_and_no_proof_serves_it(mutant, monkeypatch):
    name, op, kind, change = MUTANTS[mutant]
    transform, program = tv.vmap if kind == "vmap" else tv.vjp, cases.program_of(name)
    honest, entry = proofs(transform(program)), tv.ops[op]
    rules = {**entry._rules, kind: lambda *args: change(entry._rules[kind](*args))}
    monkeypatch.setitem(REGISTRY._entries, op, replace(entry, _rules=rules))
    with pytest.raises(tv.RefutedError, match=rf"the {kind} of \w+ .*\n  replayed at"):
        proofs(wrong := transform(program))
    if mutant == "an offset":
        assert checked(wrong, honest) == (set(), ["gather"])
    else:
        with pytest.raises(tv.RefutedError, match="the proof is not that"):
            checked(wrong, honest)


def outright(program):
    """Each claim is offered as its own proof, so that no trial stands between it and z3."""
    (rule,) = stated(model_of(program).graph)
    return checked(program, [(claim.statement,) for _, claim in rule.claims])


def test_z3_refutes_a_false_claim_that_is_offered_as_its_own_proof():
    program = tv.vjp(traced(user(lambda x: x * x, vjp=lambda xs, y, g: g * xs[0]), x="N"))
    with pytest.raises(tv.RefutedError, match=r"refuted: \[derivative\] the vjp of test"):
        outright(program)


def test_z3_refutes_a_vmap_rule_that_takes_another_member():
    def mapped(rule):
        return tv.vmap(traced(user(lambda x: x * x, vmap=rule), x="N"))

    assert outright(mapped(lambda xs, batched: xs[0] * xs[0]))[0]
    with pytest.raises(tv.RefutedError, match=r"refuted: \[batching\] the vmap of test"):
        outright(mapped(lambda xs, batched: xs[0] * xs[0][::-1]))


def test_an_empty_maximum_in_a_rule_does_not_empty_the_claim():
    def vjp(xs, y, g):
        return tv.where(xs[0][:0].max() < 0, 7 * g, 2 * g * xs[0])

    with pytest.raises(tv.RefutedError, match=r"refuted: \[derivative\]"):
        outright(tv.vjp(traced(user(lambda x: x * x, vjp=vjp), x="N")))


def test_the_claims_are_about_the_nodes_that_the_program_holds():
    model = model_of(tv.vjp(traced(lambda x, y: tv.sin(x) * y, x="N", y="N")))
    graph, y = model.graph, model.graph.inputs["y"].name
    cosine = next(node for node in graph.nodes if node.op == Apply("cos"))
    product = next(node for node in graph.nodes if cosine.name in node.args)
    for forged in (
        replace(cosine, op=Apply("sin")),
        replace(cosine, args=(y,)),
        replace(product, op=Add()),
    ):
        nodes = tuple(forged if node.name == forged.name else node for node in graph.nodes)
        with pytest.raises(tv.RefutedError, match="does not hold what the vjp of sin made"):
            checked(Model(replace(graph, nodes=nodes), {}), proofs(model))


def user(body, **rules):
    op = tv.op(next(NAMES), **rules)(body)
    return lambda x: op(x)


def affine(**changes):
    """`a @ x + b`, for a square matrix and one number, with right rules but for these."""
    rules = {
        "jvp": lambda xs, y, ts: ts[0] @ xs[1] + xs[0] @ ts[1] + ts[2],
        "vjp": lambda xs, y, g: (g[:, None] * xs[1], g @ xs[0], g.sum()),
        "vmap": lambda xs, batched: xs[1] @ xs[0].T + xs[2],
    }
    op = tv.op(next(NAMES), **rules | changes)(lambda a, x, b: a @ x + b)
    size = tv.Size("N", min=1)
    return traced(lambda a, x, b: op(a, x, b), a=(size, size), x=(size,), b=())


def batched(program):
    return tv.vmap(program, in_axes={"x": 0})


def test_a_users_right_rules_are_proved():
    for transform, count in ((tv.vjp, 6), (tv.jvp, 3), (batched, 1)):
        texts, left = checked(transform(affine()))
        assert not left and len({t for t in texts if "lemma" not in t}) == count


@pytest.mark.parametrize(
    ("body", "vjp"),
    [
        (lambda x: tv.log1p(tv.exp(x)), lambda xs, y, g: g * tv.sigmoid(xs[0])),
        (lambda x: tv.relu(x).sum(), lambda xs, y, g: tv.where(xs[0] >= 0, g, 0)),
        (lambda x: tv.sqrt((x * x).sum()), lambda xs, y, g: g * xs[0] / y),
        (lambda x: tv.log(tv.exp(x).sum()), lambda xs, y, g: g * tv.exp(xs[0] - y)),
        (lambda x: x - x.mean(), lambda xs, y, g: g - g.mean()),
        (
            lambda x: tv.where(x < 1, x * x, x),
            lambda xs, y, g: tv.where(xs[0] > 1, g, 2 * g * xs[0]),
        ),
    ],
)
def test_a_users_rule_may_be_spelled_otherwise_and_choose_its_kinks(body, vjp):
    assert not checked(tv.vjp(traced(user(body, vjp=vjp), x="N")))[1]


def test_a_users_op_may_be_complex_or_take_one_value_twice():
    product = tv.op(next(NAMES), vjp=lambda xs, y, g: (g * xs[1].conj(), g * xs[0].conj()))(
        lambda a, b: a * b
    )
    program = tv.vjp(traced(lambda z: product(z, z) + product(z, z * 0 + 2), tv.c64, z="N"))
    assert not checked(program)[1]
    z, g = np.array([1 + 2j], "c8"), np.array([3j], "c8")
    assert tv.compile(program, target="reference")(z, g)["grad_z"] == g * (2 * z + 2).conj()


def test_a_body_may_be_written_for_a_constant_operand():
    rule = {"vjp": lambda xs, y, g: (g * xs[1] * xs[0] * xs[0], None)}
    power = tv.op(next(NAMES), **rule)(lambda x, n: x**n)
    assert not checked(tv.vjp(traced(lambda x: power(x, 3), x="N")))[1]


def early(g):
    return tv.where(tv.arange(g.shape[0]) < 300, g, 0)


@pytest.mark.parametrize(
    ("transform", "rules", "said"),
    [
        (
            tv.jvp,
            {"jvp": lambda xs, y, ts: ts[0] @ xs[1] + xs[0] @ ts[1] + 1.001 * ts[2]},
            "x2.* 1.001,",
        ),
        (tv.vjp, {"vjp": lambda xs, y, g: (g[:, None] * xs[1], xs[0] @ g, g.sum())}, r"by x1\["),
        (tv.vjp, {"vjp": lambda xs, y, g: (g[:, None] * xs[1], g @ xs[0], g[0])}, "x2.* 0,"),
        (tv.vjp, {"vjp": lambda xs, y, g: (g[:, None] * xs[1], None, g.sum())}, "x1.* 0,"),
        (
            tv.vjp,
            {"vjp": lambda xs, y, g: (g[:, None] * xs[1], g @ xs[0], abs(g).sum())},
            "x2.* -1,",
        ),
        (
            tv.vjp,
            {"vjp": lambda xs, y, g: (g[:, None] * xs[1], g @ xs[0], early(g).sum())},
            r"N = \d{3}",
        ),
        (batched, {"vmap": lambda xs, batched: xs[1] @ xs[0] + xs[2]}, "it gives"),
    ],
)
def test_a_users_wrong_rule_is_refuted_at_a_replayed_input(transform, rules, said):
    (kind,) = rules
    with pytest.raises(
        tv.RefutedError, match=rf"(?s)the {kind} of test.*replayed at .*x0 = "
    ) as error:
        proofs(transform(affine(**rules)))
    error.match(said)


def test_a_fault_at_rare_values_is_replayed_at_z3s():
    square = user(lambda x: x * x, vjp=lambda xs, y, g: 2 * g * tv.minimum(xs[0], 50))
    with pytest.raises(tv.RefutedError, match="100, and finite differences"):
        tv.compile(tv.vjp(traced(square, x=[2])))


@pytest.mark.parametrize(
    ("body", "rules"),
    [
        (lambda x: tv.relu(tv.relu(x)), {"vjp": lambda xs, y, g: g}),
        (lambda x: tv.sqrt(tv.relu(x)) ** 2, {"vjp": lambda xs, y, g: g}),
        (
            lambda x: x + x,
            {
                "jvp": lambda xs, y, ts: ts[0] * (2 + 0 * tv.log(-1 - y * y)),
                "vjp": lambda xs, y, g: g,
            },
        ),
    ],
)
def test_no_wrong_rule_hides_behind_a_plateau_or_an_undefined_jvp(body, rules):
    with pytest.raises(tv.RefutedError, match="the vjp of test"):
        proofs(tv.vjp(traced(user(body, **rules), x="N")))


def sine(vjp):
    op = tv.opaque(next(NAMES), kernels={"cpu": np.sin, "reference": np.sin}, vjp=vjp)(
        lambda x: (x.domain, x.shape)
    )
    return tv.vjp(traced(lambda x: op(x), x="N"))


def test_the_rule_of_an_opaque_op_is_tested_at_best():
    model = model_of(sine(lambda xs, y, g: g * tv.cos(xs[0])))
    (entry,) = rule_evidence.tested(model, stated(model.graph))
    assert entry.level == "tested" and "agrees with finite differences at 4 inputs" in entry.claim
    assert checked(model) == (set(), [model.graph.uses[0].name])
    with pytest.raises(tv.RefutedError, match="replayed at N = "):
        proofs(sine(lambda xs, y, g: g * y))


def test_a_rule_with_no_proof_needs_allow_unproved_and_is_not_saved(tmp_path):
    """Over the reals, the f32 nearest to a third is no third."""
    program = tv.vjp(traced(user(lambda x: x / 3, vjp=lambda xs, y, g: g * (1 / 3)), x=[4]))
    with pytest.raises(
        tv.UnprovedError, match=r"the vjp of test.* is only tested: no proof was found"
    ):
        tv.compile(program)
    plan = tv.compile(program, allow_unproved=True)
    assert [each[:24] for each in plan.ledger.unproved] == ["tested: the vjp of test."]
    with pytest.raises(tv.InputError, match="only a plan that is proved can be saved"):
        plan.save(tmp_path / "no.tkplan")


def test_a_saved_plan_derives_its_rules_obligations_again():
    plan = tv.load_plan(ROOT / "tests/data/format-3-gradient.tkplan")
    entries = [e for e in plan.ledger.entries if e.kind in ("derivative", "batching")]
    assert {(e.kind, e.level) for e in entries} == {
        ("derivative", "proved"),
        ("batching", "proved"),
    }
    assert any("the table of derivatives" in each for each in plan.ledger.trusted)
    assert plan([[1, 2], [3, 4]]).tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(("kind", "transform"), [("vjp", tv.vjp), ("vmap", tv.vmap)])
def test_a_rule_that_gives_nan_agrees_with_nothing(kind, transform):
    rules = {"vjp": lambda xs, y, g: (g, g * np.nan), "vmap": lambda xs, _: xs[0] * np.nan}
    declared = tv.opaque(next(NAMES), kernels={"reference": np.add}, **rules)
    added = declared(lambda x, y: (x.domain, x.shape))
    with pytest.raises(tv.RefutedError, match=f"(?s)the {kind} of test.rule.* nan"):
        proofs(transform(tv.program(added, x=tv.f32[3], y=tv.f32[3])))
