"""A function of whole tensors, computed on each open from a halo around it."""

from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from itertools import islice
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import Domain, native
from tokitai_verify.algebra.exact import PadicDomain
from tokitai_verify.algebra.opens import Atlas, Open
from tokitai_verify.algebra.viewed import COMPLEX
from tokitai_verify.compiling import compile
from tokitai_verify.covers import sections as on
from tokitai_verify.errors import GluingError, InputError, RefutedError
from tokitai_verify.frontend.library.operands import traced
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.frontend.tracer import program
from tokitai_verify.graph.covers import Coverwise, mismatch
from tokitai_verify.graph.graph import Draft

Function = Callable[..., Any]


def _radius(draft: Draft, start: int, result: str, inputs: set[str], axis: int) -> int:
    """How far the result reaches into the inputs, by what the nodes from `start` on declare."""
    moving = {*inputs}
    for node in islice(draft.nodes.values(), start, None):
        moving.update([node.name] * (not moving.isdisjoint(node.args)))
    spans, radius = {result: {axis: (0, 0)}}, 0
    for node in (node for node in reversed(draft.nodes.values()) if node.name in moving):
        for own, (low, high) in spans.get(node.name, {}).items():
            if node.name in inputs:
                radius = max(radius, -low, high)
                continue
            reach = node.op.along(own, [draft.types[arg] for arg in node.args])
            pairs = [pair for pair in zip(node.args, reach.axes, strict=False) if pair[0] in moving]
            if not reach.is_local or reach.stride > 1 or any(at is None for _, at in pairs):
                raise InputError(
                    f"{node.op} at {node.span} declares no radius along the cover, so give a halo"
                )
            for arg, at in pairs:
                new = low + reach.low, high + reach.high
                old = spans.setdefault(arg, {}).get(at or 0, new)
                spans[arg][at or 0] = min(old[0], new[0]), max(old[1], new[1])
    return radius


def _widened(part: Open, halo: Sequence[int], shape: tuple[int, ...]) -> Open:
    if not (any(halo) and part.size):
        return part
    if part.listed:
        raise InputError("an open that is a list of points has no halo; use intervals or boxes")
    start = (max(n - more, 0) for n, more in zip(part.start, halo, strict=True))
    stop = (min(n + more, end) for n, more, end in zip(part.stop, halo, shape, strict=True))
    return Open(tuple(start), tuple(stop))


def _parts(atlas: Atlas, f: Function, xs: Sequence[Any], halo: Any, first: int) -> list[Any]:
    found, shape = [], atlas.shape
    for name, part in zip(atlas.names, atlas.opens, strict=True):
        wide = _widened(part, on.per_axis(halo, shape, "the halo"), shape)
        result = on.value_of(f(*(on.restricted(x, shape, [wide], first)[0] for x in xs)))
        on.first_axis(result, wide.shape, first, f"the result on open {name}")
        found += on.restricted(result, wide.shape, [wide.places(part, shape)], first)
    return found


def _traced(atlas: Atlas, f: Function, xs: Sequence[Any], halo: Any, first: int) -> Tensor:
    builder = traced("Cover.apply", *xs)._builder
    xs = [x if isinstance(x, Tensor) else builder.array(x, "a section") for x in xs]
    start = len(builder.draft.nodes)
    if not isinstance(whole := f(*xs), Tensor):
        raise InputError(f"the function must give one traced value, not a {type(whole).__name__}")
    on.first_axis(whole, atlas.shape, first, "the result")
    if halo is None:
        inputs = {part._name for x in xs for part in x._nodes}
        halo = [
            max(_radius(builder.draft, start, y._name, inputs, axis) for y in whole._nodes)
            for axis in range(first, first + len(atlas.shape))
        ]
    tables = [on.constant(table, whole) for table in atlas.tables[:1]]
    parts = _parts(atlas, f, xs, halo, first)
    return whole._apply(Coverwise(first, atlas), whole, *parts, *tables)


def _compared(atlas: Atlas, f: Function, xs: Sequence[Any], halo: Any, first: int) -> Any:
    """No kernel holds these, so nothing is proved, and each part is compared with the whole."""
    on.first_axis(whole := on.value_of(f(*xs)), atlas.shape, first, "the result")
    parts = _parts(atlas, f, xs, halo or 0, first)
    try:
        for number, section in enumerate(parts):
            on.compare(Coverwise(first, atlas).against_whole(number), section, whole)
    except GluingError as error:
        raise RefutedError(mismatch(error)) from None
    return on.glued(atlas, parts, first)


def _held(x: Any, domain: Domain | None) -> Domain | None:
    """The domain in which a program would take it."""
    if not isinstance(x, np.ndarray):
        return None
    domain = domain or native(x.dtype) or next((c for c in COMPLEX if c.dtype == x.dtype), None)
    return domain if domain and (domain.storage or domain in COMPLEX) else None


def applied(
    atlas: Atlas,
    f: Function,
    given: Sequence[Any],
    halo: Any,
    axis: Any,
    domain: Any,
    **options: Any,
) -> Any:
    if not (callable(f) and given):
        raise InputError("apply takes a function, and then the tensors to apply it to")
    xs = [on.value_of(x, domain) for x in given]
    first, *others = {on.first_axis(x, atlas.shape, axis, "the tensor") for x in xs}
    if others:
        raise InputError(f"axis {axis} is not the same axis of each tensor")
    if any(isinstance(x, Tensor) for x in xs):
        if options:
            raise InputError(f"in a program, {', '.join(options)} is for tv.compile to take")
        return _traced(atlas, f, xs, halo, first)
    domains = [own for x in xs if (own := _held(x, domain))]
    if len(domains) < len(xs):
        if domain and domain.size and not isinstance(domain, PadicDomain):
            raise InputError(f"no program holds {domain}, and NumPy's arithmetic is not its own")
        if options:
            raise InputError(f"nothing is compiled for these values, so drop {', '.join(options)}")
        return _compared(atlas, f, xs, halo, first)
    arrays = {f"x{n}": x for n, x in enumerate(xs)}

    def whole(**tensors: Tensor) -> Tensor:
        return _traced(atlas, f, [*tensors.values()], halo, first)

    vars(whole)["__signature__"] = Signature([Parameter(x, Parameter.KEYWORD_ONLY) for x in arrays])
    types = {name: own[x.shape] for (name, x), own in zip(arrays.items(), domains, strict=True)}
    return compile(program(whole, **types), **options).run(arrays)["output"]
