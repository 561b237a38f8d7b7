"""The rewrite rules. A rule only proposes: the checker proves each use from the definitions."""

from collections.abc import Callable
from dataclasses import dataclass

from tokitai_verify.graph.pointwise import Add, Mul, Sub
from tokitai_verify.producers.match import Match
from tokitai_verify.producers.rules import algebra, attention, cochains, layout, precision, weights


@dataclass(frozen=True)
class Rule:
    name: str
    equation: str | None
    """It fires only where the domain obeys this equation's laws. With none, unfolding suffices."""
    apply: Callable[[Match], str | None]
    """The name of the replacement, if the rule matches."""


ALGEBRA = (
    Rule("add zero", "add_zero", algebra.neutral(Add, 1, "zero")),  # x + 0 is not x at x = -0.0
    Rule("zero add", "zero_add", algebra.neutral(Add, 0, "zero")),
    Rule("subtract zero", "sub_zero", algebra.neutral(Sub, 1, "zero")),
    Rule("multiply by one", "mul_one", algebra.neutral(Mul, 1, "one")),
    Rule("one times", "one_mul", algebra.neutral(Mul, 0, "one")),
    Rule("negate twice", "neg_neg", algebra.double_negation),
    Rule("relu twice", "max_again", algebra.double_relu),
    Rule("drop identity", None, layout.no_move),
    Rule("compose transposes", None, layout.compose_transposes),
    Rule("sink transpose", None, layout.sink_transpose),  # so that it meets its inverse
    Rule("fold transpose", None, layout.fold_transpose),  # packing transposes at no further cost
    Rule("transpose product", "matmul_transpose", layout.transpose_product),  # (AB)' = B'A'
    Rule("reassociate", "matmul_assoc", algebra.reassociate),  # whichever order is cheaper
    Rule("factor", "matmul_add", algebra.factor),  # AB + AC = A(B + C)
    Rule(cochains.NAME, "coboundary_squared", cochains.coboundary_twice),  # d(d(x)) = 0
    Rule("negate offset", "sub_def", weights.negate_offset),  # these four fold batch norm
    Rule("merge offsets", "add_assoc", weights.merge_offsets),
    Rule("scale offset", "add_mul", weights.scale_offset),
    Rule("scale weights", "dot_scale", weights.scale_weights),
)
PRECISION = (Rule("truncate early", None, precision.truncate_early),)
"""This runs apart from the others, which may move a restriction the same way."""
FOR_A_CPU = (
    Rule("lift by valuation", None, precision.lift_by_valuation),
    Rule("online softmax", "online_softmax", attention.online_softmax),  # scores are never stored
    Rule("pack weights", None, weights.pack_weights),  # once, and not on each call
)
"""These run after the others, from which their results would hide a product."""
