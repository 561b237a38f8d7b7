"""Wrong uses of what networks need: guards, moves, groups, and the rules on weights and softmax."""

from dataclasses import replace

import numpy as np
import pytest
from mutator import parts, replaced
from support import traced

import tokitai_verify as tv
from tokitai_verify.algebra.domains import f32
from tokitai_verify.algebra.equations import HOLE, Use
from tokitai_verify.algebra.expr import ONE, ZERO, App, Const, Function, Read, Var, apply
from tokitai_verify.algebra.laws import THEOREMS
from tokitai_verify.algebra.opens import Atlas, Open
from tokitai_verify.checker.block import kernel_obligations
from tokitai_verify.checker.equality import instantiate
from tokitai_verify.checker.infinities import require_real
from tokitai_verify.checker.plan import Deriving, derive
from tokitai_verify.checker.proposal import Launch, Proposal, Rewrite
from tokitai_verify.graph.covers import Glue
from tokitai_verify.graph.graph import Draft, Node
from tokitai_verify.graph.group import Group, Member
from tokitai_verify.graph.indexing import Gather, Indices
from tokitai_verify.graph.leaves import Fill
from tokitai_verify.graph.moves import Pad, Reshape, Slice, Transpose
from tokitai_verify.graph.pointwise import Add, Apply, Mul, Neg, Relu, Sub
from tokitai_verify.graph.products import MatMul, SoftmaxProduct
from tokitai_verify.graph.reductions import Max, Min
from tokitai_verify.graph.staged import Reindex
from tokitai_verify.plan import Options, Plan
from tokitai_verify.producers.choices import Chooser
from tokitai_verify.producers.planner import plan
from tokitai_verify.producers.variants import variants
from tokitai_verify.provers.discharge import Effort, discharge
from tokitai_verify.source.isa import PORTABLE


def rewrite(target, *nodes, through=(), uses=()):
    """The last node replaces the target. Each is a name, an op and its operands."""
    made = tuple(Node(name, op, tuple(args), "") for name, op, *args in nodes)
    unfolded = (target, *through, *(node.name for node in made))
    return Rewrite("it", target, made, made[-1].name, unfolded, uses)


def compiled(program, *rewrites, numerics="real"):
    """With right kernels for whatever graph the rewrites leave."""
    graph, draft = program._model.graph, Draft(program._model.graph)
    for each in rewrites:
        for node in each.nodes:
            draft.add(node)
        draft.move(each.target, each.result)
    launches = tuple(
        Launch(
            node.name,
            variants(draft, node, numerics, PORTABLE, Chooser(sizes=graph.sizes), graph.size_facts),
        )
        for node in draft.live(graph.roots)
        if node.op.locality not in ("given", "view")
    )
    proposal = Proposal(PORTABLE.name, rewrites, launches)
    return Plan(program._model, proposal, Options(numerics=numerics))


def named(program, kind):
    return next(node for node in program._model.graph.nodes if isinstance(node.op, kind))


TAKE = traced(lambda x, at: tv.take(x, at), tv.i64, x=(4,), at=(2,))
GUARD, GATHER = named(TAKE, Indices), named(TAKE, Gather)
GUARDED = Group(2, (Member(GUARD.op, (1,)), Member(GATHER.op, (0, 2))))


@pytest.mark.parametrize(
    "wrong",
    [
        Rewrite("it", GUARD.name, (), "v1", (GUARD.name,)),
        rewrite(GATHER.name, ("r", GATHER.op, "v0", "v1"), through=[GUARD.name]),
        rewrite(GATHER.name, ("r", GUARDED, "v0", "v1"), through=[GUARD.name]),
        rewrite(GUARD.name, ("r", Indices(Const(99)), "v1")),
        rewrite(GATHER.name, ("g", Indices(ONE), GUARD.name), ("r", GATHER.op, "v0", "g")),
    ],
    ids=["dropped", "bypassed", "fused", "loosened", "forged"],
)
def test_a_guard_on_indices_stays_as_the_program_has_it(wrong):
    with pytest.raises(tv.RefutedError, match="other guards than the program"):
        compiled(TAKE, wrong)


def test_a_guard_may_be_shared():
    program = traced(lambda x, at: (tv.take(x, at), tv.take(-x, at)), tv.i64, x=(4,), at=(2,))
    shared = tv.compile(program)
    assert "share" in [step.rule for step in shared.ledger.rewrites]
    with pytest.raises(tv.InputError, match="out of range"):
        shared.run({"x": [1, 2, 3, 4], "at": [0, 4]})


NEGATE, N = traced(lambda a: -a, a="N"), Var("$N")
NOTHING, ALL = Slice(0, ZERO, 1, ZERO), Slice(0, ZERO, 1, N)


@pytest.mark.parametrize("past", [ALL, Group(1, (Member(ALL, (0,)),))], ids=["alone", "fused"])
def test_a_new_node_may_not_read_past_its_operand(past):
    """A rewrite keeps a value within its shape alone, so these would turn `-a` into `-0`."""
    zeros = Fill("f32", (ZERO,), 0)
    whole = Group(0, (Member(zeros, ()), Member(ALL, (0,)), Member(Neg(), (1,))))
    with pytest.raises(tv.RefutedError, match=r"\[rewrite\] it meets what .*slice.* requires"):
        compiled(
            NEGATE,
            rewrite("v1", ("none", NOTHING, "v0"), ("all", past, "none"), ("r", Neg(), "all")),
            rewrite("none", ("zeros", zeros)),
            rewrite("r", ("whole", whole), through=["all", "zeros"]),
        )


@pytest.mark.parametrize("fused", [False, True])
def test_a_new_gluing_may_not_read_past_its_sections(fused):
    """With an open that does not cover, these would turn `-a` into `-a[[0, 1, 0, 1]]`."""
    glue = Glue(0, Atlas((4,), (Open((0,), (2,)),), ("half",)))
    again = Reindex((Const(2),), (Var("i0") % 2,))
    whole = Group(1, (Member(again, (0,)), Member(glue, (1,)), Member(Neg(), (2,))))
    half, past = Slice(0, ZERO, 1, Const(2)), Group(1, (Member(glue, (0,)),)) if fused else glue
    with pytest.raises(tv.RefutedError, match=r"\[cover\] the opens cover the space"):
        compiled(
            traced(lambda a: -a, a=(4,)),
            rewrite("v1", ("half", half, "v0"), ("all", past, "half"), ("r", Neg(), "all")),
            rewrite("half", ("again", again, "v0")),
            rewrite("r", ("whole", whole, "v0"), through=["all", "again"]),
        )


def use_of(equation, backwards=False, **values):
    bound = {n: v if isinstance(v, Function) else Function((), v) for n, v in values.items()}
    return Use(equation, Var(HOLE, "f32"), tuple(bound.items()), backwards)


def proposed(program):
    return plan(program._model.graph, "real", PORTABLE)


def prove(program, *rewrites, numerics="real"):
    """The rewrites alone, which spares the kernels' proofs."""
    checker = Deriving(program._model.graph, numerics)
    for each in rewrites:
        checker.rewrite(each)
    discharge(list(checker.found.values()), Effort())


def test_an_empty_sum_hides_no_undefined_factor():
    """Its terms are never worked out, so any factor can be taken out of it: `0` to `0 * (1/0)`."""
    one, zero = f32.literal(1), f32.literal(0)
    any_term = Function(("j",), one)
    use = use_of("dot_scale", True, K=ZERO, a=any_term, b=any_term, s=apply("divide", one, zero))
    steps = (
        Member(MatMul(), (0, 1)),
        Member(Fill("f32", (), one.value), ()),
        Member(Fill("f32", (), zero.value), ()),
        Member(Apply("divide"), (3, 4)),
        Member(Mul(), (2, 5)),
    )
    wrong = rewrite("v2", ("r", Group(2, steps), "v0", "v1"), uses=(use,))
    with pytest.raises(tv.RefutedError, match="dot_scale brings in divide"):
        compiled(traced(lambda a, b: a @ b, a=(2, 0), b=(0, 2)), wrong)


@pytest.mark.parametrize(("backwards", "outside"), [(False, "a"), (True, "c")])
def test_nor_does_an_empty_product_that_is_reassociated(backwards, outside):
    one = f32.literal(1)
    values = {"a": Function(("j",), one), "b": Function(("j", "m"), one), "K": N, "L": N}
    values |= {"c": values["a"], outside: Function(("j",), apply("log", one))}
    with pytest.raises(tv.RefutedError, match="matmul_assoc brings in log"):
        require_real(THEOREMS["matmul_assoc"], use_of("matmul_assoc", backwards, **values))


ROW = np.linspace(-2, 3, 70, dtype="f4")
SQUARE = np.outer(ROW[:4], ROW[4:8])
NORMALISED = traced(lambda a: (a @ SQUARE + ROW[:4] - ROW[4:8]) * ROW[8:12], a=("M", 4))
SUNK = traced(lambda a: tv.concat([a.T + ROW[:3], a.T], 1), a=(3, 3))
PACKED = traced(lambda a: a @ np.outer(ROW, ROW[:61]), a=("M", 70))
ATTENTION = traced(lambda s, v: tv.softmax(s) @ v, s="MM", v=("M", 5))
ROWS = traced(lambda a: a - a.max(1, keepdims=True), a="MM")


def with_op(kind, change):
    """It changes the first of a rewrite's new ops of this kind, within a group too."""

    def changed(right):
        path, op = next(pair for pair in parts(right) if type(pair[1]) is kind)
        return replaced(right, path, change(op))

    return changed


def to(**attributes):
    return lambda op: replace(op, **attributes)


@pytest.mark.parametrize(
    ("program", "rule", "change"),
    [
        (SUNK, "sink transpose", with_op(Transpose, to(order=(0, 1)))),
        (SUNK, "sink transpose", with_op(Reshape, to(shape=(Const(3), ONE)))),
        (NORMALISED, "negate offset", with_op(Neg, lambda _: Relu())),
        (NORMALISED, "merge offsets", with_op(Add, lambda _: Sub())),
        (NORMALISED, "scale offset", with_op(Mul, lambda _: Add())),
        (NORMALISED, "scale weights", with_op(Reshape, to(shape=(Const(4), ONE)))),
        (PACKED, "pack weights", with_op(Slice, to(start=ONE))),
        (PACKED, "pack weights", with_op(Pad, lambda op: Pad(1, op.after, ZERO, op.mode))),
        (ATTENTION, "online softmax", with_op(SoftmaxProduct, to(block=32))),
        (ATTENTION, "online softmax", with_op(SoftmaxProduct, lambda _: MatMul())),
        (ROWS, "fuse rows", with_op(Max, to(axis=0))),
        (ROWS, "fuse rows", with_op(Member, lambda step: replace(step, op=Min(1, True)))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_rule_that_builds_the_wrong_node(program, rule, change):
    rewrites = proposed(program).rewrites
    *before, right = rewrites[: [each.rule for each in rewrites].index(rule) + 1]
    prove(program, *before, right)
    with pytest.raises(tv.RefutedError, match=rf"\[rewrite\] {rule} keeps the value"):
        prove(program, *before, change(right))


@pytest.mark.parametrize("program", [NORMALISED, ATTENTION], ids=["batch norm", "softmax"])
def test_rules_of_the_reals_are_refused_under_exact(program):
    with pytest.raises(tv.RefutedError, match="does not obey under numerics='exact'"):
        prove(program, *proposed(program).rewrites, numerics="exact")


def test_a_scale_that_varies_along_the_sum_stays_outside_it():
    """The sum's counter is `k`, and a binding that spells that name must not be captured."""
    a, b, s = (Function(("k",), Read(name, (Var("k"),), "f32")) for name in "abs")
    _, right, _ = instantiate(use_of("dot_scale", K=N, a=a, b=b, s=s.body))
    assert "k" in right.free


def test_online_softmax_is_refused_where_there_may_be_no_keys():
    """The product is then 0, and the online form 0/0."""
    program = traced(lambda s, v: tv.softmax(s) @ v, s="MK", v=("K", 5))
    (right,) = proposed(ATTENTION).rewrites
    (use,) = right.uses
    use = replace(use, bindings=(*use.bindings, ("K", Function((), Var("$K")))))
    with pytest.raises(tv.RefutedError, match=r"(?s)online_softmax applies.*K = 0"):
        prove(program, replace(right, uses=(use,)))


@pytest.mark.parametrize("other", [-0.0, np.nan])
def test_constants_are_shared_only_if_their_bits_agree(other):
    program = traced(lambda a: (a * 0.0, a * other), a="N")
    first, second = (n.name for n in program._model.graph.nodes if isinstance(n.op, Fill))
    with pytest.raises(tv.RefutedError, match="outside its match"):
        prove(program, Rewrite("share", second, (), first, (second,)))


def dropping(op, kept):
    """The last store that applies this operator keeps one operand instead."""

    def changed(kernel):
        code = (pair for pair in parts(kernel) if {"invariant", "effect"}.isdisjoint(pair[0]))
        apps = (pair for pair in code if isinstance(pair[1], App))
        *_, (path, app) = (pair for pair in apps if (pair[1].op, pair[1].type) == (op, "f32"))
        return replaced(kernel, path, app.args[kept])

    return changed


@pytest.mark.parametrize(
    ("program", "schedule", "change"),
    [
        (ATTENTION, "attention", dropping("mul", 0)),
        (ATTENTION, "attention", dropping("max", 1)),
        (traced(tv.softmax, x="MN"), "nested", dropping("sub", 0)),
        (traced(lambda a: a.cumsum(0), a="N"), "running", dropping("add", 1)),
        (PACKED, "gemm", dropping("add", 0)),
    ],
    ids=["not rescaled", "the last score as peak", "not shifted", "no running sum", "no product"],
)
def test_a_schedule_that_leaves_out_a_step(program, schedule, change):
    kernels = (each.kernel for each in proposed(program).launches[-1].variants)
    kernel = next(each for each in kernels if each.name == schedule)
    right = {each.digest for each in kernel_obligations(kernel)}
    own = [each for each in kernel_obligations(change(kernel)) if each.digest not in right]
    with pytest.raises(tv.RefutedError, match=r"\[(invariant|result)\]"):
        discharge(own, Effort())


def test_what_a_kernel_is_given_of_its_sizes_is_proved_of_each_launch():
    graph = traced(lambda a: tv.topk(a, 3)[1], a="N")._model.graph
    proposal = plan(graph, "real", PORTABLE)
    (launch,) = proposal.launches
    (variant,) = launch.variants
    stages = variant.kernel.stages

    def bound(*given):
        kernel = replace(variant.kernel, stages=replace(stages, given=given))
        launches = (Launch(launch.node, (replace(variant, kernel=kernel),)),)
        found = derive(graph, replace(proposal, launches=launches), "real").obligations
        discharge([each for each in found if each.kind == "binding"], Effort())

    bound(*stages.given)
    longer = Var(stages.sizes[variant.sizes.index(N)]) > 3
    with pytest.raises(tv.RefutedError, match=r"(?s)\[binding\].*N = 3"):
        bound(*stages.given, longer)


def test_a_repeated_layer_is_checked_for_its_own_operands():
    program = traced(lambda a, b, c: (a - b, a - c), tv.i32, a="N", b="N", c="N")
    proposal = plan(program._model.graph, "real", PORTABLE)
    first, second = proposal.launches
    (variant,) = second.variants
    assert variant.kernel is first.variants[0].kernel
    for args in (variant.args[::-1], variant.args[:1] * 2, first.variants[0].args):
        launches = (first, Launch(second.node, (replace(variant, args=args),)))
        with pytest.raises(tv.RefutedError, match=r"\[lowering\]|wrong arguments"):
            Plan(program._model, replace(proposal, launches=launches), Options())
