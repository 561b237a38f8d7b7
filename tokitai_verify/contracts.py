"""The registry as users see it, and the check of the laws that an op declares."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tokitai_verify.algebra.domains import TensorType
from tokitai_verify.equivalence.verdict import equiv
from tokitai_verify.errors import InputError, RefutedError, UnprovedError
from tokitai_verify.frontend.custom import LAWS, CustomOp
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.frontend.tracer import Program, program
from tokitai_verify.graph.registry import REGISTRY
from tokitai_verify.transforms import rules  # noqa: F401 (it gives the built-in ops theirs)

ops = REGISTRY


def _side(sides: Callable[..., Any], side: int, count: int, type: TensorType) -> Program:
    def traced(x: Tensor, y: Any = None, z: Any = None) -> Any:
        return sides(*(x, y, z)[:count])[side]

    return program(traced, **dict.fromkeys("xyz"[:count], type))


def check_laws(
    op: CustomOp, type: TensorType, /, *, numerics: str = "real", **attributes: Any
) -> dict[str, str]:
    """For each law that the op declares, `proved` or `tested`, of operands of this type."""
    if not isinstance(op, CustomOp) or not op.laws:
        raise InputError(f"{getattr(op, 'name', op)} is not a user's op that declares laws")
    levels = {}
    for law in op.laws:
        _, count, sides = LAWS[law]
        given = partial(sides, partial(op, **attributes))
        found = equiv(*(_side(given, side, count, type) for side in (0, 1)), numerics=numerics)
        if found.counterexample:
            raise RefutedError(f"the op {op.name} is not {law}: {found.counterexample}")
        if not (found or found.testing.compared):
            raise UnprovedError(f"nothing shows that the op {op.name} is {law}: {found}")
        levels[law] = "proved" if found else "tested"
    return levels
