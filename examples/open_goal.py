"""A rule that z3 and Lean's tactics leave open. docs/dojo.md exports its goal, and proves it."""

import tokitai_verify as tv

Vector = tv.Tensor["N"]


@tv.rule(holds="reals")
def squares(x: Vector):
    return (x * x).sum() >= 0, True
