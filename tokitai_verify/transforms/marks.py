"""The rules of an op that a user has defined by other ops. They hang on its `Called` node."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.custom import Called
from tokitai_verify.graph.graph import Draft, Node
from tokitai_verify.graph.leaves import Fill
from tokitai_verify.graph.registry import rule_of
from tokitai_verify.transforms.sites import Given, Rules, Site, region, site_of

Args = Sequence[Tensor]


def site_at(draft: Draft, node: Node, op: Called, kind: str) -> Site:
    """With its own rule of this kind the op is one site, body and all. Or else it is passed by."""
    own = op.call.definition._own_rules
    if kind not in own:
        site = site_of(draft, node)
        return replace(site, rules={**site.rules, "vmap": partial(_still_marked, op)})
    # A body may have been written for the value of a constant, as `x ** n` is.
    fills = {arg: each for arg in node.args if isinstance(each := draft.nodes[arg].op, Fill)}
    operands = [arg for arg in dict.fromkeys(node.args[1:]) if arg not in fills]
    slots = tuple(fills.get(arg) or operands.index(arg) for arg in node.args[1:])
    stand_in = Fill(draft.types[node.name].domain.name, draft.types[node.name].shape, 0)

    def spread(each: Sequence[Any], constant: Callable[[Fill], Any]) -> tuple[Any, ...]:
        """For the mark's operands, of the first of which a user's rule needs only the type."""
        return tuple(constant(n) if isinstance(n, Fill) else each[n] for n in (stand_in, *slots))

    def jvp(args: Args, out: Tensor, tangents: Given) -> Any:
        given = spread(args, out._builder.add), out, spread(tangents, lambda _: None)
        return rule_of(op, "jvp")(*given)

    def vjp(args: Args, out: Tensor, g: Tensor) -> Given:
        _, *shares = rule_of(op, "vjp")(spread(args, out._builder.add), out, g)
        pairs = [(n, share) for n, share in zip(slots, shares, strict=True) if share is not None]
        grouped = ([share for slot, share in pairs if slot == n] for n in range(len(args)))
        return [reduce(operator.add, each) if each else None for each in grouped]

    def vmap(args: Args, batched: Sequence[bool]) -> Any:
        given = spread(args, args[0]._builder.add), spread(batched, lambda _: False)
        return rule_of(op, "vmap")(*given)

    rules: Rules = {"jvp": jvp, "vjp": vjp, "vmap": vmap}
    return region(draft, node, operands, op.call.name, slots, {k: rules[k] for k in own})


def _still_marked(op: Called, args: Args, batched: Sequence[bool]) -> Tensor:
    """The body's batch, with the user's derivative rules mapped over it."""
    from tokitai_verify.transforms.functions import vmap  # which is built on this file

    value, axes = rule_of(op, "vmap")(args, batched), (0, *(0 if b else None for b in batched[1:]))

    def jvp(_: Called, args: Args, out: Tensor, tangents: Given) -> Any:
        return vmap(rule_of(op, "jvp"), (axes, 0, axes), 0, (args, out, tangents), {})

    def vjp(_: Called, args: Args, out: Tensor, g: Tensor) -> Given:
        shares = vmap(rule_of(op, "vjp"), (axes, 0, 0), 0, (args, out, g), {})
        pairs = zip(shares, axes, strict=True)
        return [x if x is None or axis is not None else x.sum(0) for x, axis in pairs]

    old = op.call.definition
    own = {kind: rule for kind, rule in (("jvp", jvp), ("vjp", vjp)) if kind in old._own_rules}
    definition = replace(old, _rules={**old._rules, **own}, _invariant=None)
    return args[0]._builder.add(Called(replace(op.call, definition=definition)), value, *args[1:])
