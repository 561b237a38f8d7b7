"""For each kind of obligation, a wrong program that it refutes. Lean's are in `test_lean.py`."""

from dataclasses import replace

import pytest
from support import MATMUL, traced
from users_ops import opaque

import tokitai_verify as tv
from tokitai_verify.admission import admit
from tokitai_verify.algebra.domains import f32
from tokitai_verify.algebra.equations import HOLE, Use
from tokitai_verify.algebra.expr import TRUE, ZERO, Const, Function, Read, Var, apply, minimum
from tokitai_verify.algebra.laws import LAWS
from tokitai_verify.algebra.types import INTEGER
from tokitai_verify.checker.equality import law_obligation
from tokitai_verify.checker.proposal import Launch, Proposal, Rewrite, Split, Temporary
from tokitai_verify.graph.graph import Draft, Node
from tokitai_verify.graph.leaves import Fill
from tokitai_verify.graph.pointwise import Add, Apply, Mul, Neg
from tokitai_verify.graph.products import MatMul
from tokitai_verify.kernel import ir
from tokitai_verify.producers import lowering
from tokitai_verify.producers.choices import Chooser
from tokitai_verify.producers.formulas import lower
from tokitai_verify.producers.planner import plan
from tokitai_verify.producers.schedules import build as b
from tokitai_verify.producers.schedules.nested import nested
from tokitai_verify.producers.variants import variants
from tokitai_verify.provers.discharge import Effort, discharge
from tokitai_verify.source.isa import AVX2

NEGATE = traced(lambda a: -a, a="N")
TOTAL = traced(lambda a: a.sum(), a="N")
n, i, k, start, stop, (cell,) = Var("n0"), Var("i"), Var("k"), Var("start"), Var("stop"), ir.cell(1)
GRID = (ir.Axis("start", "stop", n, cell),)


def proposal_of(program, numerics="exact"):
    return plan(program._model.graph, numerics, AVX2)


def with_variant(program, change):
    proposal = proposal_of(program)
    (launch,) = proposal.launches
    return replace(proposal, launches=(Launch(launch.node, (change(launch.variants[-1]),)),))


def with_body(program, *body, grid=GRID):
    return with_variant(
        program, lambda v: replace(v, kernel=replace(v.kernel, grid=grid, body=body))
    )


def admitted(program, proposal, numerics="exact"):
    return admit(program._model, proposal, numerics, Effort())


def refused(program, proposal, *phrases, numerics="exact"):
    with pytest.raises(tv.RefutedError) as caught:
        admitted(program, proposal, numerics)
    for phrase in phrases:
        assert phrase in str(caught.value)


def x(index):
    return Read("x0", (index,), "f32")


def negation(extent=stop - start, source=start + i, target=start + i, owner=cell - start):
    return b.each(i, extent, {"out": owner}, ir.Store("out", (target,), apply("neg", x(source))))


def summation(term=k, extent=n, zeroed=True):
    acc = Read("acc", (ZERO,), "f32")
    holds = ir.Holds("acc", TRUE, Read("s0", (k,), "f32"))
    loop = ir.Loop((ir.Store("acc", (ZERO,), acc + x(term)),), "k", extent, (holds,))
    first = [ir.Store("acc", (ZERO,), Const(0, "f32"))] * zeroed
    return b.local("acc", "f32", [1], *first, loop, ir.Store("out", (), acc))


def test_the_right_kernels_below_are_admitted():
    assert admitted(NEGATE, with_body(NEGATE, negation())).ledger.entries
    assert admitted(TOTAL, with_body(TOTAL, summation(), grid=())).ledger.entries


def test_bounds():
    extra = ir.Store("spare", (ZERO,), x(stop))
    body = b.local("spare", "f32", [1], extra, negation())
    refused(NEGATE, with_body(NEGATE, body), "[bounds]", "replayed at", "outside its shape")


def test_bounds_of_a_lane_past_the_end():
    load = ir.Load("x0", (start,), 0, Const(8), "f32")
    body = b.local("spare", "f32", [8], b.put("spare", (ZERO,), load, 8), negation())
    refused(NEGATE, with_body(NEGATE, body), "[bounds]", "outside its shape")


def test_arithmetic_that_overflows():
    refused(
        NEGATE, with_body(NEGATE, negation(source=(start + i) * 2**30 // 2**30)), "[arithmetic]"
    )


def test_arithmetic_where_c_and_the_proof_round_differently():
    refused(
        NEGATE,
        with_body(NEGATE, negation(source=(start + i - 4) // 2 * 2 + 4 + (start + i) % 2)),
        "[arithmetic]",
        "divides -",
    )


def test_race_between_threads():
    refused(NEGATE, with_body(NEGATE, negation(n, i, i, cell)), "[race]", "two threads touch")


def test_race_between_iterations():
    loop = summation().body[1]
    independent = ir.For(loop.body, "k", n, (ir.Owner("acc", ZERO),))
    body = replace(summation(), body=(summation().body[0], independent, summation().body[2]))
    refused(TOTAL, with_body(TOTAL, body, grid=()), "refuted: [r")


def test_coverage():
    grid = (ir.Axis("start", "stop", n - 1, cell),)
    refused(NEGATE, with_body(NEGATE, negation(), grid=grid), "[coverage]", "never written")


def test_result_with_a_dropped_tail():
    refused(
        NEGATE, with_body(NEGATE, negation((stop - start) // 4 * 4)), "[result]", "never written"
    )


def test_result_with_the_wrong_element():
    refused(
        NEGATE, with_body(NEGATE, negation(source=n - 1 - start - i)), "[result]", "the stages give"
    )


def test_result_with_a_term_left_out():
    refused(TOTAL, with_body(TOTAL, summation(extent=n - 1), grid=()), "[result]")


def test_initialised():
    copy = ir.Store("spare", (ZERO,), Read("spare", (Const(1),), "f32"))
    body = b.local("spare", "f32", [2], copy, negation())
    refused(NEGATE, with_body(NEGATE, body), "[initialised]", "read before it is written")


@pytest.mark.parametrize(
    "wrong",
    [summation(zeroed=False), summation(term=n - 1 - k), summation(term=minimum(k, 5))],
    ids=["no start", "another order", "a term twice"],
)
def test_invariant(wrong):
    refused(TOTAL, with_body(TOTAL, wrong, grid=()), "[invariant]")


def assuming(fact, *body):
    def changed(variant):
        stages = replace(variant.kernel.stages, given=(fact,))
        return replace(variant, kernel=replace(variant.kernel, stages=stages, grid=GRID, body=body))

    return with_variant(NEGATE, changed)


def test_impossible_assumption_is_not_waved_through():
    refused(NEGATE, assuming(n < 0, ir.Store("out", (Const(-1),), x(ZERO))), "vacuous")


def test_assumption_that_a_launch_does_not_meet():
    assert admitted(NEGATE, assuming(n < 2**41, negation())).ledger.entries
    refused(NEGATE, assuming(n < 5, negation()), "[binding]")


@pytest.mark.parametrize("other", [lambda a, b: -b, lambda a, b: tv.relu(a)])
def test_sharing_what_is_not_the_same(other):
    program = traced(lambda a, b: (-a, other(a, b)), a="N", b="N")
    wrong = Rewrite("share", "v3", (), "v2", ("v3",))
    refused(program, replace(proposal_of(program), rewrites=(wrong,)), "outside its match")


def test_rewrite_that_brings_in_a_quotient():
    proposal = plus_nothing(f32.literal(5).value, False)
    (rewrite,) = proposal.rewrites
    nodes = (Node("c", Apply("divide"), ("v0", "v0"), ""), *rewrite.nodes[1:])
    wrong = replace(proposal, rewrites=(replace(rewrite, nodes=nodes),))
    refused(NEGATE, wrong, "brings in divide", numerics="real")


def test_binding_of_sizes():
    proposal = with_variant(NEGATE, lambda v: replace(v, sizes=(v.sizes[0] + 1,)))
    refused(NEGATE, proposal, "[binding]")


def test_lowering_with_operands_exchanged():
    program = traced(lambda a, b: a - b, a="N", b="N")
    proposal = with_variant(program, lambda v: replace(v, args=v.args[::-1]))
    refused(program, proposal, "[lowering]", "differs from the reference")


def test_a_node_that_cannot_be_interpreted_is_not_blamed(own_registry):
    negative = opaque(lambda a: -a)
    program = traced(lambda a, b: negative(a) - b, a="N", b="N")
    proposal = with_variant(program, lambda v: replace(v, args=v.args[::-1]))
    with pytest.raises(tv.RefutedError, match=r"(?s)\[lowering\].*not replayed.*opaque"):
        admit(program._model, proposal, "exact", Effort(), allow_unproved=True)


def test_lowering_that_reorders_a_float_sum_under_exact():
    refused(MATMUL, proposal_of(MATMUL, "real"), "dot_in_lanes needs", "numerics='exact'")


def test_lowering_that_does_not_name_its_theorem():
    proposal = proposal_of(TOTAL, "real")
    (launch,) = proposal.launches
    silent = Launch(launch.node, (replace(launch.variants[0], uses=()),))
    refused(TOTAL, replace(proposal, launches=(silent,)), "[lowering]", numerics="real")


def test_range_with_a_reduction_delayed_one_term_too_long(monkeypatch):
    program = traced(lambda a, b: a @ b, tv.GF(2**31 - 1), a=(3, "K"), b=("K", 3))
    monkeypatch.setattr(lowering, "min", lambda delay, limit: delay + 1, raising=False)
    refused(program, proposal_of(program), "[range]", "overflows")


def test_range_with_a_bound_that_is_too_low():
    def lowered(variant):
        (scan,) = variant.kernel.stages.scans
        stages = replace(variant.kernel.stages, scans=(replace(scan, bound=Const(1000, INTEGER)),))
        return replace(variant, kernel=replace(variant.kernel, stages=stages))

    program = traced(lambda a: a.sum(), tv.GF(97), a="N")
    refused(program, with_variant(program, lowered), "[range]")


def test_rewrite_that_forgets_a_transpose():
    program = traced(lambda a, b: a.T @ b, a="MM", b="MM")
    wrong = Rewrite("wrong", "v3", (Node("r", MatMul(), ("v0", "v1"), ""),), "r", ("v3", "v2", "r"))
    launch = proposal_of(traced(lambda a, b: a @ b, a="MM", b="MM")).launches[0]
    proposal = replace(
        proposal_of(program), rewrites=(wrong,), launches=(replace(launch, node="r"),)
    )
    refused(program, proposal, "[rewrite]", "differs from the reference", "test_must_fail.py:")


def test_rewrite_whose_law_does_not_match():
    program = traced(lambda a: a * 2, a="N")
    refused(program, proposal_of(traced(lambda a: a * 1, a="N")), "[rewrite]", "mul_one applies")


def test_rewrite_that_reassociates_floats_under_exact():
    program = traced(lambda a, b, v: a @ b @ v, a=(9, 9), b=(9, 9), v=(9, 1))
    refused(program, proposal_of(program, "real"), "matmul_assoc needs")


def plus_nothing(pattern, unfolded):
    """Rewrites `-a` to `-a + c * 0`, which is NaN if the constant `c` is infinite."""
    nodes = (
        Node("c", Fill("f32", (), pattern), (), ""),
        Node("zero", Fill("f32", (), 0), (), ""),
        Node("nothing", Mul(), ("c", "zero"), ""),
        Node("same", Neg(), ("v0",), ""),
        Node("r", Add(), ("same", "nothing"), ""),
    )
    old, hole = apply("neg", Read("v0", (Var("i0"),), "f32")), Var(HOLE, "f32")
    c = Const(pattern, "f32") if unfolded else Read("c", (), "f32")
    uses = (
        Use("add_zero", hole, (("x", Function((), old)),), True),
        Use("mul_zero", old + hole, (("x", Function((), c)),), True),
    )
    names = ("v1", "zero", "nothing", "same", "r", *["c"] * unfolded)
    draft = Draft(NEGATE._model.graph)
    for node in nodes:
        draft.add(node)
    chooser = Chooser(sizes=NEGATE._model.graph.sizes)
    launches = tuple(
        Launch(node.name, variants(draft, node, "real", AVX2, chooser)) for node in nodes
    )
    return Proposal("avx2", (Rewrite("pad", "v1", nodes, "r", names, uses),), launches)


@pytest.mark.parametrize("unfolded", [False, True])
def test_rewrite_that_is_undefined_where_the_program_is_not(unfolded):
    assert admitted(NEGATE, plus_nothing(f32.literal(5).value, unfolded), "real").ledger.entries
    for value in (float("inf"), float("-inf"), float("nan")):
        wrong = plus_nothing(f32.literal(value).value, unfolded)
        refused(NEGATE, wrong, "brings in an infinity", numerics="real")


def test_lowering_with_a_temporary_that_laws_of_the_reals_do_not_cover():
    def beside(value):
        (launch,) = proposal_of(traced(lambda a: a._lift(value), a="N")).launches
        temporary = Temporary("t", "f32", (), f32.literal(value), launch.variants[0])
        split = Split((temporary,), apply("neg", Read("v0", (Var("i0"),), "f32")), ())
        return with_variant(NEGATE, lambda variant: replace(variant, split=split))

    assert admitted(NEGATE, beside(5.0), "real").ledger.entries
    refused(NEGATE, beside(float("inf")), "a temporary is infinite", numerics="real")


def test_lowering_that_takes_an_infinity_for_a_real_number(monkeypatch):
    program = traced(lambda a: (a * float("inf")).sum(), a="N")
    proposal = proposal_of(program, "real")
    steps = admitted(program, proposal, "real").ledger.rewrites
    assert any("sum_in_lanes" in step.theorems for step in steps)
    finite = tuple(contract for contract in f32.contracts if contract.model != "extended")
    monkeypatch.setitem(vars(f32), "contracts", finite)
    refused(program, proposal, "used on an infinity", numerics="real")
    assert admitted(program, proposal_of(program, "real"), "real").ledger.entries


def test_rounding_of_a_sum_that_its_lowering_spoils():
    """`(sum + 2^100) - 2^100` is the sum over the reals, and 0 in floats."""
    draft, big = Draft(TOTAL._model.graph), f32.literal(2.0**100)
    plain = lower(draft, TOTAL._model.graph.nodes[-1], "real")
    total, hole = plain.element, Var(HOLE, "f32")

    def use(law, context, backwards, *values):
        bound = zip("xyz", (Function((), value) for value in values), strict=False)
        return Use(law, context, tuple(bound), backwards)

    uses = (
        use("add_zero", hole, True, total),
        use("sub_self", total + hole, True, big),
        use("sub_def", total + hole, False, big, big),
        use("add_assoc", hole, True, total, big, apply("neg", big)),
    )
    spoilt = replace(plain, element=total + big + apply("neg", big), uses=uses)
    variant = spoilt.variant(nested(spoilt.stages(), None, None, 1), ZERO)
    proposal = with_variant(TOTAL, lambda _: variant)
    refused(TOTAL, proposal, "[rounding]", "sub_self", numerics="real")


@pytest.mark.parametrize("law", ["add_zero", "mul_zero", "add_assoc"])
def test_law_that_floats_do_not_obey(law):
    with pytest.raises(tv.RefutedError, match=rf"\[law\] {law} holds in f32"):
        discharge([law_obligation(LAWS[law], f32, "ieee")], Effort())


@pytest.mark.parametrize(
    ("body", "phrase"),
    [
        (ir.Store("x0", (start,), x(start)), "x0 may not be written"),
        (ir.Store("out", (start,), Const(0, "f64")), "stands where"),
        (ir.Store("out", (i,), x(start)), "no index named 'i'"),
        (ir.Store("out", (start,), Read("s9", (start,), "f32")), "no f32 tensor 's9'"),
        (ir.Store("out", (start // n,), x(start)), "a divisor must be a constant"),
        (ir.Let((), "start", ZERO), "start is bound twice"),
        (ir.Let((), "x; system(1)", ZERO), "is not an identifier"),
        (replace(negation(), owners=()), "names no owner"),
        (b.local("big", "f32", [2**20]), "constant shape of at most"),
    ],
)
def test_malformed_kernels(body, phrase):
    refused(NEGATE, with_body(NEGATE, body), "malformed", phrase)


@pytest.mark.parametrize("domain", ["ZZ", "Qp(3, 4)", "c64", "index", "no such"])
def test_a_law_in_a_domain_that_no_kernel_holds(domain):
    use = Use("add_zero", Var(HOLE, domain), (("x", Function((), Var("x", domain))),))
    refused(NEGATE, with_variant(NEGATE, lambda v: replace(v, uses=(use,))), "malformed")


def test_a_node_without_a_kernel():
    refused(NEGATE, replace(proposal_of(NEGATE), launches=()), "no kernel computes")
