"""`map` and `reduce`, which trace a user's function on scalars."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tokitai_verify.algebra import shapes
from tokitai_verify.algebra.arrays import in_domain
from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.types import to_bits
from tokitai_verify.algebra.viewed import Viewed
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.builder import Builder
from tokitai_verify.frontend.lengths import Axes, Length, positions
from tokitai_verify.frontend.library.operands import traced
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.group import Group, Member
from tokitai_verify.graph.moves import Broadcast
from tokitai_verify.graph.reductions import Reduce


def _group(name: str, f: Callable[..., Any], domains: Sequence[Domain], outer: Builder) -> Group:
    if not callable(f):
        raise InputError(f"{name} takes a function first, not {f!r}")
    for domain in domains:
        if isinstance(domain, Viewed):
            raise InputError(f"{name} does not take {domain}; give it real numbers")
    builder = Builder(outer.span)
    builder.marks = outer.marks and name == "map"  # the function of `reduce` is stored in its op
    args = [builder.input(str(n), domain[()]) for n, domain in enumerate(domains)]
    try:
        inspect.signature(f).bind(*args)
    except TypeError as error:
        raise InputError(f"{name} gives its function {len(args)} scalars: {error}") from None
    except ValueError:
        pass  # some built-in functions do not tell their signatures
    result = args[0]._lift(f(*args))
    if result._builder is not builder:
        raise InputError(f"the function of {name} may use only its own arguments, and numbers")
    if builder.uses:
        raise InputError(f"the function of {name} cannot call a transform; use tv.vmap for that")
    if result._parts:
        raise InputError(f"the function of {name} cannot give {result.domain}")
    builder.open = False
    numbers, steps = {arg._name: n for n, arg in enumerate(args)}, []
    for node in builder.draft.live([result._name]):
        if node.name not in numbers:
            if node.op.locality != "pointwise" or builder.draft.types[node.name].shape:
                raise InputError(f"the function of {name} must be pointwise, and uses {node.op}")
            steps.append(Member(node.op, tuple(numbers[arg] for arg in node.args)))
            numbers[node.name] = len(numbers)
    return Group(len(args), tuple(steps) or (Member(Broadcast(()), (numbers[result._name],)),))


def map(f: Callable[..., Any], *xs: Any) -> Tensor:
    """A function of scalars, applied to each element of tensors that broadcast together."""
    first = traced("map", *xs)
    args = [first._lift(x) for x in xs]
    shape = shapes.broadcast(*(x._type.shape for x in args))
    group = _group("map", f, [x.domain for x in args], first._builder)
    result = group.run(
        args, lambda op, own: own[0] if op == Broadcast(()) else first._apply(op, *own)
    )
    return result.broadcast_to([Length(n) for n in shape])


def reduce(
    f: Callable[..., Any], x: Tensor, identity: Any, axis: Axes = None, *, keepdims: bool = False
) -> Tensor:
    """`f(f(identity, x[0]), x[1])` and so on, in ascending order. `f` need not be associative."""
    domain = traced("reduce", x).domain.wide
    start = in_domain(identity, domain, "the identity")
    if start.ndim:
        raise InputError(f"the identity is one number, not {identity!r}")
    group = _group("reduce", f, [domain] * 2, x._builder)
    if (found := group.infer([domain[()]] * 2).domain) != domain:
        raise InputError(f"the function of reduce must give {domain}, not {found}")
    op = partial(Reduce, combine=group, identity=to_bits(start[()], domain.storage))
    axes = positions(axis, x.ndim)
    if len(axes) == 1:
        return x._reduce(op, axes, keepdims)
    # One fold over all the axes, in row-major order: a fold of folds would need a monoid.
    rest = [n for n in range(x.ndim) if n not in axes]
    rows = x._ordered(*rest, *axes).reshape(*(x.shape[n] for n in rest), x._count(axes))
    return rows._reduce(op, -1, False).unsqueeze(axes if keepdims else [])
