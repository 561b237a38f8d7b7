"""Functions of several nodes that have a derivative of their own, shorter or safer than theirs.

They are found in the graph, so an ONNX model has them too. Their rules are proved like any other.
"""

import math
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import partial
from typing import Any

from tokitai_verify.algebra.expr import ONE
from tokitai_verify.algebra.types import to_bits
from tokitai_verify.frontend.library import erf, exp, tanh, where
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.graph import Draft, Node
from tokitai_verify.graph.leaves import Fill
from tokitai_verify.graph.moves import Windows
from tokitai_verify.graph.op import Op
from tokitai_verify.graph.pointwise import Add, Apply, Maximum, Minimum, Mul, Neg, Sub, Where
from tokitai_verify.graph.reductions import Max, Sum
from tokitai_verify.transforms.rules.common import places
from tokitai_verify.transforms.rules.pointwise import ERF_SLOPE
from tokitai_verify.transforms.sites import Site, region
from tokitai_verify.transforms.splicing import operand_of

Pattern = str | float | tuple[Any, ...]
"""An operand's name; a constant; or an op or a class of reductions, and its operands' patterns."""
Linear = Callable[[Tensor, tuple[Tensor, ...], Tensor, int], Tensor]
"""Of a tangent or cotangent, the operands, the result, and the axis of the reductions."""


@dataclass(frozen=True)
class _Idiom:
    """A function of its operand `x`. Any other operand is a scalar that does not move."""

    name: str
    pattern: Pattern
    jvp: Linear
    vjp: Linear | None = None
    """By default the Jacobian is symmetric."""


def _total(x: Tensor, axis: int) -> Tensor:
    return x.sum(axis, keepdims=True)


def _normalised(t: Tensor, args: tuple[Tensor, ...], y: Tensor, axis: int) -> Tensor:
    return (t - y * (_total(t * y, axis) / args[1])) / operand_of(y, 1)


# These two spell their products in another order than `gelu` does. Or else they would share its
# values, which would then be stored: that takes longer than computing them again.
def _gelu(t: Tensor, args: tuple[Tensor, ...], y: Tensor, axis: int) -> Tensor:
    z = math.sqrt(0.5) * args[0]
    return t * (0.5 * (1 + erf(z) + z * (ERF_SLOPE * exp(-(z * z)))))


def _gelu_by_tanh(t: Tensor, args: tuple[Tensor, ...], y: Tensor, axis: int) -> Tensor:
    x, scale = args[0], math.sqrt(2 / math.pi)
    cubic = 0.044715 * x * x
    bent = tanh((x + cubic * x) * scale)
    return t * (0.5 * (1 + bent + x * (1 - bent * bent) * ((1 + 3 * cubic) * scale)))


_DIVIDE, _EXP = Apply("divide"), Apply("exp")
_SHIFTED = (Sub(), "x", (Max, "x"))
_SQUARE = (Mul(), "x", "x")
_CUBIC = (Add(), "x", (Mul(), (Mul(), _SQUARE, "x"), 0.044715))


def _gated(function: str, x: Pattern, scale: float) -> Pattern:
    return (Mul(), (Mul(), "x", 0.5), (Add(), 1.0, (Apply(function), (Mul(), x, scale))))


_IDIOMS = (
    _Idiom(
        "softmax",
        (_DIVIDE, (_EXP, _SHIFTED), (Sum, (_EXP, _SHIFTED))),
        lambda t, _, y, axis: y * (t - _total(t * y, axis)),
    ),
    _Idiom(
        "log_softmax",
        (Sub(), _SHIFTED, (Apply("log"), (Sum, (_EXP, _SHIFTED)))),
        lambda t, _, y, axis: t - _total(t * exp(y), axis),
        lambda g, _, y, axis: g - exp(y) * _total(g, axis),
    ),
    _Idiom(
        "rms_norm",
        (_DIVIDE, "x", (Apply("sqrt"), (Add(), (_DIVIDE, (Sum, _SQUARE), "count"), "eps"))),
        _normalised,
    ),
    _Idiom(  # the chain rule gives inf * 0 where the exponential overflows
        "sigmoid",
        (_DIVIDE, 1.0, (Add(), 1.0, (_EXP, (Neg(), "x")))),
        lambda t, _, y, axis: t * (y * (1 - y)),
    ),
    _Idiom(  # these two for their kinks, which are PyTorch's
        "leaky_relu",
        (Where(), (Apply("less"), "x", 0.0), (Mul(), "x", "slope"), "x"),
        lambda t, args, y, axis: where(args[0] > 0, t, t * args[1]),
    ),
    _Idiom(
        "clip",
        (Minimum(), (Maximum(), "x", "low"), "high"),
        lambda t, args, y, axis: where((args[1] <= args[0]) & (args[0] <= args[-1]), t, 0),
    ),
    _Idiom("gelu", _gated("erf", "x", math.sqrt(0.5)), _gelu),
    _Idiom("gelu", _gated("tanh", _CUBIC, math.sqrt(2 / math.pi)), _gelu_by_tanh),
)


def _matches(draft: Draft, name: str, pattern: Pattern, found: dict[str, Any]) -> bool:
    node, type = draft.nodes[name], draft.types[name]
    if isinstance(pattern, str):
        return bool(found.setdefault(pattern, name) == name)
    if isinstance(pattern, float):
        return node.op == Fill(type.domain.name, (), to_bits(pattern, type.domain.storage))
    op, *operands = pattern
    if not isinstance(op, Op) and isinstance(node.op, Max | Sum):
        op = op(found.setdefault("axis", node.op.axis), True)
    pairs = zip(node.args, operands, strict=True)
    return node.op == op and all(_matches(draft, *pair, found) for pair in pairs)


def _jvp(rule: Linear, axis: int, args: tuple[Tensor, ...], y: Tensor, tangents: Any) -> Tensor:
    return rule(tangents[0], args, y, axis)


def _vjp(rule: Linear, axis: int, args: tuple[Tensor, ...], y: Tensor, g: Tensor) -> list[Tensor]:
    return [rule(g, args, y, axis)]


def _firsts(x: Tensor, y: Tensor) -> Tensor:
    """Only a tie asks for the argmax, so the proof need not follow one along a window."""
    hit, first = x == y.unsqueeze(-1), places(x, x.ndim - 1) == x.argmax(-1, keepdims=True)
    return where(where(hit, x._unit("one"), 0).sum(-1, keepdims=True) == 1, hit, first)


_POOLING = {
    "jvp": lambda args, y, tangents: where(_firsts(args[0], y), tangents[0], 0).sum(-1),
    "vjp": lambda args, y, g: [where(_firsts(args[0], y), g.unsqueeze(-1), 0)],
}
"""As in PyTorch, the first of a window's greatest elements takes all, where a `max` shares."""


def _pools(draft: Draft, node: Node) -> bool:
    while isinstance(node.op, Max) and node.op == Max(len(draft.types[node.name].shape), False):
        node = draft.nodes[node.args[0]]
        if isinstance(node.op, Windows):
            return True
    return False


def idiom_at(draft: Draft, node: Node, moving: Container[str]) -> Site | None:
    if _pools(draft, node):
        return region(draft, node, node.args, "max_pool", None, _POOLING)
    for idiom in _IDIOMS:
        if _matches(draft, node.name, idiom.pattern, found := dict[str, Any]()):
            axis, x = found.pop("axis", 0), found.pop("x")
            others = [*dict.fromkeys(found.values())]
            scalars = all({*draft.types[n].shape} <= {ONE} and n not in moving for n in others)
            if scalars and draft.types[x] == draft.types[node.name]:
                jvp, vjp = (
                    partial(_jvp, idiom.jvp, axis),
                    partial(_vjp, idiom.vjp or idiom.jvp, axis),
                )
                return region(draft, node, [x, *others], idiom.name, axis, {"jvp": jvp, "vjp": vjp})
    return None
