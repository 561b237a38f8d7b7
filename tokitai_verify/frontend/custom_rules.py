"""A user's `jvp`, `vjp` and `vmap`, as the rules of the nodes that their op makes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tokitai_verify.algebra.domains import Domain, TensorType
from tokitai_verify.algebra.viewed import Viewed
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.builder import Builder
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.custom import Call, Called, Opaque
from tokitai_verify.graph.registry import Rule

Tensors = Sequence[Tensor]


def seen(x: Tensor, domain: Domain) -> Tensor:
    """The inverse of `Tensor._stored`."""
    return Builder.composites[type(domain)]._unpack(domain, x) if isinstance(domain, Viewed) else x


def _typed(what: str, value: Any, domain: Domain, like: TensorType) -> Tensor:
    wanted = TensorType(domain, Call.seen_shape(like.shape, domain))
    if not isinstance(value, Tensor) or TensorType(value.domain, value._type.shape) != wanted:
        raise InputError(f"{what} must give a {wanted}, and gives {value!r}")
    return value._stored()


def _operands(call: Call, xs: Tensors) -> tuple[Tensor, ...]:
    """A mark has the op's own result before them."""
    return tuple(map(seen, xs[-len(call.operands) :], call.operands))


def _jvp(rule: Rule, what: str, op: Called | Opaque, args: Tensors, out: Tensor, seeds: Any) -> Any:
    call, pairs = op.call, zip(seeds, args, strict=True)
    filled = [x._unit("zero").broadcast_to(x.shape) if seed is None else seed for seed, x in pairs]
    found = rule(_operands(call, args), seen(out, call.result), _operands(call, filled))
    return _typed(what, found, call.result, out._type)


def _vjp(rule: Rule, what: str, op: Called | Opaque, args: Tensors, out: Tensor, seed: Any) -> Any:
    call, count = op.call, len(op.call.operands)
    found = rule(_operands(call, args), seen(out, call.result), seen(seed, call.result))
    found = found if isinstance(found, tuple | list) else (found,)
    if len(found) != count or all(each is None for each in found):
        raise InputError(f"{what} must give {count} cotangents, one for each operand, not {found}")
    typed = (
        None if each is None else _typed(what, each, domain, x._type)
        for each, domain, x in zip(found, call.operands, args[-count:], strict=True)
    )
    return (*[None] * (len(args) - count), *typed)


def _batch(op: Called | Opaque, args: Tensors, batched: Sequence[bool]) -> TensorType:
    """The type of the result for a whole batch."""
    length = args[batched.index(True)]._type.shape[0]
    if isinstance(op, Opaque):
        return TensorType((one := op.infer([])).domain, (length, *one.shape))
    return TensorType(args[0].domain, (length, *args[0]._type.shape[batched[0] :]))


def _vmap(rule: Rule, what: str, op: Called | Opaque, args: Tensors, batched: Any) -> Any:
    call = op.call
    found = rule(_operands(call, args), tuple(batched[-len(call.operands) :]))
    return _typed(what, found, call.result, _batch(op, args, batched))


def bound(kind: str, function: Callable[..., Any]) -> Rule:
    """It is given the attributes of the call, and what it returns is checked."""
    adapted = {"jvp": _jvp, "vjp": _vjp, "vmap": _vmap}[kind]

    def rule(op: Called | Opaque, *rest: Any) -> Any:
        what = f"the {kind} rule of the op {op.call.name}"
        return adapted(partial(function, **op.call.attributes), what, op, *rest)  # type: ignore[operator]

    return rule


def _spread(op: Called, args: Tensors, batched: Sequence[bool]) -> Tensor:
    return args[0].broadcast_to(args[batched.index(True)].shape[0], *args[0].shape[batched[0] :])


PASSING: dict[str, Rule] = {
    "jvp": lambda op, args, out, tangents: tangents[0],
    "vjp": lambda op, args, out, cotangent: (cotangent, *[None] * (len(args) - 1)),
    "vmap": _spread,
}
"""Where a defined op has no rule of its own, a transform goes through its body."""
