"""The chain rule, forwards and backwards, and batching: one rule for each node, in order.

A zero is a missing entry, and never a node.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import islice

from tokitai_verify.algebra.viewed import underlying
from tokitai_verify.frontend.builder import Builder
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.custom import Called
from tokitai_verify.graph.graph import Node
from tokitai_verify.graph.indexing import Bind
from tokitai_verify.graph.moves import Broadcast
from tokitai_verify.graph.pointwise import Detach
from tokitai_verify.graph.registry import rule_of
from tokitai_verify.transforms import marks
from tokitai_verify.transforms.idioms import idiom_at
from tokitai_verify.transforms.sites import Applier, Given, Site, is_real, site_of
from tokitai_verify.transforms.splicing import placed, tensor_named

Values = Mapping[str, Tensor]
"""By the name of a node, its tangent, its cotangent or its batch."""


class Tape:
    """What is traced from now on, as a function of some values."""

    def __init__(self, builder: Builder) -> None:
        self.builder, self.applier = builder, Applier(builder)
        self.start, self.roots = len(builder.draft.nodes), set[str]()

    def watched(self, x: Tensor) -> Tensor:
        """The same value as a node of its own, so that other uses of `x` do not count."""
        root = self.builder.add(Broadcast(x._type.shape), x)
        self.roots.add(root._name)
        return root

    def _nodes(self) -> list[Node]:
        nodes = islice(self.builder.draft.nodes.values(), self.start, None)
        return [node for node in nodes if node.name not in self.roots]

    def _sites(self, kind: str, ends: Iterable[str]) -> tuple[list[Site], set[str]]:
        """Those between the roots and these ends, the last first; and all that the roots move."""
        draft, nodes, moving = self.builder.draft, self._nodes(), set(self.roots)
        for node in nodes:
            varies = is_real(underlying(draft.types[node.name])) and not isinstance(node.op, Detach)
            if (varies or kind == "vmap") and not moving.isdisjoint(node.args):
                moving.add(node.name)
        sites, needed = [], set(ends)
        for node in reversed(nodes):
            if node.name in needed and node.name in moving:
                if isinstance(node.op, Called):
                    sites.append(marks.site_at(draft, node, node.op, kind))
                else:
                    idiom = None if kind == "vmap" else idiom_at(draft, node, moving)
                    sites.append(idiom or site_of(draft, node))
                needed.update(sites[-1].operands)
        return sites, moving

    def _forwards(
        self, sites: list[Site], apply: Callable[[Site, Given], Tensor | None], given: Values
    ) -> Values:
        values = dict(given)
        for site in reversed(sites):
            if not values.keys().isdisjoint(site.operands):
                result = apply(site, [*map(values.get, site.operands)])
                if result is not None:
                    values[site.node.name] = result
        return values

    def tangents(self, given: Values, ends: Iterable[str]) -> Values:
        return self._forwards(self._sites("jvp", ends)[0], self.applier.jvp, given)

    def batches(self, given: Values, ends: Iterable[str]) -> Values:
        nodes = self._nodes()
        checks = [node for node in nodes if node.op.is_check]
        binds = [node.name for node in nodes if isinstance(node.op, Bind)]
        sites, _ = self._sites("vmap", [*ends, *binds, *(a for node in checks for a in node.args)])
        values = self._forwards(sites, self.applier.vmap, given)
        for check in checks:
            if any(batched := [arg in values for arg in check.args]):
                args = [values.get(a, tensor_named(self.builder, a)) for a in check.args]
                with placed(self.builder, check.span):
                    rule_of(check.op, "vmap")(args, batched)
                # Every call makes each check, and the stand-ins for a member must pass none.
                idle = Broadcast(self.builder.draft.types[check.name].shape)
                self.builder.draft.nodes[check.name] = replace(check, op=idle, args=check.args[:1])
        return values

    def cotangents(self, given: Iterable[tuple[str, Tensor]]) -> Values:
        values: dict[str, Tensor] = {}

        def add(name: str, share: Tensor | None) -> None:
            if share is not None:
                values[name] = values[name] + share if name in values else share

        for name, seed in given:
            add(name, seed)
        sites, moving = self._sites("vjp", values)
        for site in sites:
            if (cotangent := values.get(site.node.name)) is not None:
                shares = self.applier.vjp(site, moving, cotangent)
                for name, share in zip(site.operands, shares, strict=True):
                    add(name, share)
        return values
