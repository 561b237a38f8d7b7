"""Ops on sections. A glued point is its owner's, so its cotangent goes to that section alone."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

from tokitai_verify.algebra.domains import i64
from tokitai_verify.algebra.expr import Const
from tokitai_verify.algebra.opens import Open
from tokitai_verify.frontend.library import where
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.covers import Compatible, Coverwise, Glue, Restrict, RestrictTo
from tokitai_verify.graph.leaves import Fill
from tokitai_verify.graph.op import put
from tokitai_verify.graph.registry import REGISTRY
from tokitai_verify.transforms.rules import indexing, moves
from tokitai_verify.transforms.rules.common import (
    Args,
    Batched,
    all_batched,
    along,
    applied,
    linear,
    next_axis,
    part,
)
from tokitai_verify.transforms.sites import Given


def _within(x: Tensor, box: Open, first: int) -> Tensor:
    for axis, (start, stop) in enumerate(zip(box.start, box.stop, strict=True), first):
        x = part(x, axis, start, stop - start)
    return x


def _glue_vjp(op: Glue, args: Args, out: Tensor, g: Tensor) -> Given:
    atlas, first, add = op.atlas, op.first, g._builder.add
    if atlas.is_listed:
        room = add(Fill(g.domain.name, put(g._type.shape, first, Const(atlas.starts[-1])), 0))
        slots = indexing.summed_at(room, along(args[-1], first, g.ndim), g, first)
        return [*(part(slots, first, a, b - a) for a, b in pairwise(atlas.starts)), None]
    numbers = (
        add(Fill(i64.name, tuple(map(Const, box.shape)), n)) for n, box in enumerate(atlas.opens)
    )
    owners = applied(Glue(0, atlas), *numbers).unsqueeze(range(len(atlas.shape), g.ndim - first))
    return [
        where(_within(owners, box, 0) == n, _within(g, box, first), 0) if box.size else None
        for n, box in enumerate(atlas.opens)
    ]


def _vmap(op: Any, args: Args, batched: Batched) -> Tensor:
    """A table of slots is the same for every member."""
    count = len(args) - (op.atlas.is_listed and not op.is_check)
    sections = all_batched(args[:count], batched[:count])
    return applied(replace(op, first=op.first + 1), *sections, *args[count:])


REGISTRY.teach(Restrict, jvp=linear, vjp=moves.slice_vjp, vmap=next_axis)
REGISTRY.teach(RestrictTo, jvp=linear, vjp=indexing.gather_vjp, vmap=indexing.gather_vmap)
REGISTRY.teach(Glue, jvp=linear, vjp=_glue_vjp, vmap=_vmap)
REGISTRY.teach(
    Coverwise,
    jvp=lambda op, args, out, tangents: tangents[0],
    vjp=lambda op, args, out, g: [g, *[None] * (len(args) - 1)],
    vmap=_vmap,
)
REGISTRY.teach(Compatible, vmap=_vmap)
