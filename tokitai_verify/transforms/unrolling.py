"""The derivative of a user's fold. No op keeps its running values, so its steps are written out.

That is its definition, and is trusted like the chain rule. The rules of the steps are proved.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

from tokitai_verify.algebra.expr import Const
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.leaves import Fill
from tokitai_verify.graph.reductions import Reduce
from tokitai_verify.transforms import functions
from tokitai_verify.transforms.rules.common import Args, part

MAX_UNROLLED = 64


def _unrolled(op: Reduce, x: Tensor, out: Tensor) -> Callable[[Tensor], Tensor]:
    count = x._type.shape[op.axis]
    if not isinstance(count, Const) or count.value > MAX_UNROLLED:
        raise InputError(
            f"the op reduce has a derivative only along a fixed axis of at most {MAX_UNROLLED} "
            f"elements, and axis {op.axis} of {x._type} is none"
        )

    def step(*pair: Tensor) -> Tensor:
        return op._group.run(pair, lambda member, own: x._builder.add(member, *own))

    def folded(x: Tensor) -> Tensor:
        terms = (part(x, op.axis, k, 1) for k in range(count.value))
        total = reduce(step, terms, x._builder.add(Fill(x.domain.name, (), op.identity)))
        return total.broadcast_to(*x.shape[: op.axis], 1, *x.shape[op.axis + 1 :]).reshape(
            out.shape
        )

    return folded


def jvp(op: Reduce, args: Args, out: Tensor, tangents: Args) -> Any:
    return functions.jvp(_unrolled(op, args[0], out), args, tangents)[1]


def vjp(op: Reduce, args: Args, out: Tensor, g: Tensor) -> Any:
    return functions.vjp(_unrolled(op, args[0], out), args)[1](g)
