"""Each rule fires where the domain's laws allow it, and nowhere else."""

import numpy as np
import pytest
from support import LAYER, assert_same_bits, draw, rules, traced

import tokitai_verify as tv
from tokitai_verify.producers.planner import plan
from tokitai_verify.producers.rules import ALGEBRA, FOR_A_CPU
from tokitai_verify.source.isa import AVX2

SIZES = {"M": 9, "K": 7, "L": 5, "N": 11}
ROW = np.linspace(-2, 3, 70, dtype="f4")


def normalised(a):
    return (a @ ROW[:20].reshape(4, 5) + ROW[:5] - ROW[5:10]) * ROW[10:15] + ROW[15:20]


def coboundaries(a):
    sheaf = tv.Sheaf.constant([(0, 1, 2), (1, 2, 3)], tv.f32)
    return sheaf.coboundary(sheaf.coboundary(a), 1)


CASES = {
    "coboundary twice": (coboundaries, {"a": (4, "N")}),
    "add zero": (lambda a: a + 0, {"a": "M"}),
    "zero add": (lambda a: 0 + a, {"a": "M"}),
    "subtract zero": (lambda a: a - 0, {"a": "M"}),
    "multiply by one": (lambda a: a * np.ones(3, "f4"), {"a": ("M", 3)}),
    "one times": (lambda a: 1 * a, {"a": "M"}),
    "negate twice": (lambda a: -(-a), {"a": "M"}),  # noqa: B002
    "relu twice": (lambda a: tv.relu(tv.relu(a)), {"a": "M"}),
    "drop identity": (lambda a: a.broadcast_to(a.shape).transpose(0, 1), {"a": "MN"}),
    "compose transposes": (lambda a: a.transpose(1, 2, 0).transpose(0, 2, 1), {"a": "MKN"}),
    "fold transpose": (lambda a, b: a.T @ b.T, {"a": (4, 5), "b": (6, 4)}),
    "transpose product": (lambda a, b: (a @ b).T, {"a": (5, 4), "b": (4, 6)}),
    "reassociate": (lambda a, b, c: a.T @ (b.T @ c), {"a": (7, 2), "b": (9, 7), "c": (9, 8)}),
    "factor": (lambda a, b, c: a @ b + a @ c, {"a": (5, 4), "b": (4, 6), "c": (4, 6)}),
    "sink transpose": (lambda a: tv.concat([a.T + ROW[:3], a.T], 1), {"a": (3, "M")}),
    "negate offset": (normalised, {"a": ("M", 4)}),
    "merge offsets": (normalised, {"a": ("M", 4)}),
    "scale offset": (normalised, {"a": ("M", 4)}),
    "scale weights": (normalised, {"a": ("M", 4)}),
    "online softmax": (lambda s, v: tv.softmax(s) @ v, {"s": "MM", "v": ("M", 5)}),
    "pack weights": (lambda a: a @ np.outer(ROW, ROW[:61]), {"a": ("M", 70)}),
    "share": (lambda a: (-a).sum(0) + (-a).max(0), {"a": "MN"}),
    "fuse rows": (lambda a: a - a.max(1, keepdims=True), {"a": "MN"}),
    "fuse producer": (lambda a: (a * a).sum(0), {"a": "MN"}),
    "fuse epilogue": (lambda a: -a.sum(0), {"a": "MN"}),
}


ON_FLOATS = (rule.name for rule in (*ALGEBRA, *FOR_A_CPU) if rule.name != "lift by valuation")


@pytest.mark.parametrize("rule", {**dict.fromkeys(ON_FLOATS), **CASES})
def test_rule_fires_is_proved_and_keeps_the_value(rule):
    function, shapes = CASES[rule]
    compiled = tv.compile(traced(function, **shapes), mode="reference")
    assert rule in rules(compiled)
    compiled.run(draw(compiled, SIZES))
    assert compiled.ledger.runs[-1]["cross_check"]["compared"] > 0


@pytest.mark.parametrize(
    ("domain", "numerics", "fires"),
    [
        (tv.GF(65521), "exact", True),
        (tv.i64, "exact", True),
        (tv.f32, "real", True),
        (tv.f32, "exact", False),
    ],
)
def test_reassociation_follows_the_laws(domain, numerics, fires):
    program = traced(lambda a, b, v: a @ b.T @ v, domain, a=(20, 7), b=(9, 7), v=(9, 1))
    compiled = tv.compile(program, numerics=numerics, mode="reference")
    compiled.run(draw(compiled, {}))
    steps = [step for step in compiled.ledger.rewrites if step.rule == "reassociate"]
    assert len(steps) == fires
    for step in steps:
        assert step.theorems == ("matmul_assoc",) and "mul_add" in step.conditions
        assert step.span.startswith("test_rules.py:") and step.obligations


def test_adding_zero_stays_under_exact_because_of_negative_zero():
    compiled = tv.compile(traced(lambda a: a + 0, a="M"), numerics="exact")
    assert "add zero" not in rules(compiled)
    assert_same_bits(compiled.run({"a": np.array([-0.0], "f4")})["output"], np.array([0.0], "f4"))


def fired(function, **shapes):
    proposal = plan(traced(function, **shapes)._model.graph, "real", AVX2)
    return [rewrite.rule for rewrite in proposal.rewrites], len(proposal.launches)


def test_a_layer_is_one_launch():
    assert len(plan(LAYER._model.graph, "exact", AVX2).launches) == 1


def test_a_cheaper_order_is_kept():
    assert fired(lambda v, a, b: v @ a @ b, v=(1, "M"), a="MK", b="KN") == ([], 2)


def test_a_shared_product_is_computed_once():
    assert fired(lambda a, b: (tv.relu(p := a @ b), -p), a="MK", b="KN") == ([], 3)


def test_a_zero_that_broadcasts_is_not_dropped():
    assert "add zero" not in fired(lambda a: a + np.zeros((2, 1), "f4"), a="M")[0]


def test_a_long_chain_is_cut_into_several_kernels():
    def chain(a, b):
        for _ in range(50):
            a = a * b + b
        return a

    compiled = tv.compile(traced(chain, tv.i32, a="M", b="M"))
    x = draw(compiled, SIZES)
    assert_same_bits(compiled.run(x)["output"], chain(**x))
