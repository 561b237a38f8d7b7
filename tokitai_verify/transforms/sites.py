"""Applying a rule. It is traced once on fresh operands, and copied to each place that is alike.

What it made goes on record as a `RuleUse`, from which the checker derives its obligations.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from tokitai_verify.algebra.domains import TensorType
from tokitai_verify.algebra.types import FLOATING
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.builder import Builder
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.frontend.tracer import TRACING
from tokitai_verify.graph.custom import unmarked
from tokitai_verify.graph.graph import Draft, Graph, Node, RuleUse
from tokitai_verify.graph.group import Member
from tokitai_verify.graph.leaves import Input
from tokitai_verify.graph.pointwise import Apply
from tokitai_verify.graph.reductions import Reduce
from tokitai_verify.graph.registry import REGISTRY, has_rule, rule_of
from tokitai_verify.graph.staged import Require
from tokitai_verify.transforms.splicing import splice, tensor_named

KINDS = ("jvp", "vjp", "vmap")
Rules = Mapping[str, Callable[..., Any]]
Given = Sequence[Tensor | None]
"""For each operand its tangent, or its batch, if it has one."""


def is_real(type: TensorType) -> bool:
    """Whether it has derivatives. The floats of a tropical semiring have none."""
    return type.domain.name in FLOATING


@dataclass(frozen=True)
class Site:
    """One node, or several that have a rule together. Sites that are equal share their traces."""

    name: str
    steps: tuple[Member, ...]
    types: tuple[TensorType, ...]
    setting: Hashable
    """All that its rules depend on, besides."""
    rules: Rules = field(compare=False)
    operands: tuple[str, ...] = field(compare=False)
    values: tuple[str, ...] = field(compare=False)
    """The node of each step."""
    node: Node = field(compare=False)


def site_of(draft: Draft, node: Node) -> Site:
    rules = {kind: rule_of(node.op, kind) for kind in KINDS if has_rule(node.op, kind)}
    step = Member(node.op, tuple(range(len(node.args))))
    types = tuple(draft.types[arg] for arg in node.args)
    name = node.op.name if isinstance(node.op, Apply) else REGISTRY.of(node.op).name
    return Site(name, (step,), types, None, rules, node.args, (node.name,), node)


def region(
    draft: Draft, node: Node, operands: Sequence[str], name: str, setting: Hashable, rules: Rules
) -> Site:
    """All from these operands to this node."""
    numbers, steps, stack = {each: n for n, each in enumerate(operands)}, [], [node]
    while stack:
        if (last := stack[-1]).name in numbers:
            stack.pop()
        elif waiting := [arg for arg in last.args if arg not in numbers]:
            stack += map(draft.nodes.__getitem__, waiting)
        elif isinstance(last.op, Input):
            raise InputError(f"the op {name} uses a traced value that is none of its operands")
        else:
            steps.append(Member(last.op, tuple(numbers[arg] for arg in last.args)))
            numbers[stack.pop().name] = len(numbers)
    types, values = tuple(draft.types[each] for each in operands), (*numbers,)[len(operands) :]
    return Site(name, tuple(steps), types, setting, rules, tuple(operands), values, node)


class _Trace:
    """A site's steps on fresh operands, and then what its rules add."""

    def __init__(self, site: Site, outer: Builder) -> None:
        self.site, self.builder = site, Builder(str)
        self.builder.sizes, self.builder.constants = dict(outer.sizes), outer.constants
        self.values = [self.input(f"x{n}", type) for n, type in enumerate(site.types)]
        self.args = tuple(self.values)
        for step in site.steps:
            self.values.append(self.builder.add(step.op, *(self.values[n] for n in step.args)))
        self.out = self.values[-1]
        self.outputs = {"y": self.out._name}

    def input(self, label: str, type: TensorType) -> Tensor:
        return self.builder.add(Input(type.domain.name, type.shape, label))

    def run(self, kind: str, *args: Any) -> Any:
        if kind not in self.site.rules:
            raise InputError(f"the op {self.site.name} has no {kind} rule")
        outer, sizes = TRACING.set(self.builder), len(self.builder.sizes)
        try:
            result = self.site.rules[kind](*args)
        finally:
            TRACING.reset(outer)
        if len(self.builder.sizes) > sizes:
            raise InputError(f"the {kind} of {self.site.name} makes a size that depends on data")
        return result

    def output(self, kind: str, label: str, value: Tensor | None, type: TensorType) -> None:
        if value is not None:
            if value._type != type or value._builder is not self.builder:
                raise InputError(
                    f"the {kind} of {self.site.name} must give a {type} that comes from its "
                    f"arguments, and gives {value._type}"
                )
            self.outputs[label] = value._name

    def tangents(self, moving: Collection[int]) -> Given:
        types = enumerate(self.site.types)
        return tuple(self.input(f"t{n}", type) if n in moving else None for n, type in types)

    def jvp(self, moving: Collection[int]) -> None:
        found = self.run("jvp", self.args, self.out, self.tangents(moving))
        self.output("jvp", "t", found, self.out._type)

    def vjp(self, moving: Collection[int]) -> None:
        found = self.run("vjp", self.args, self.out, self.input("g", self.out._type))
        for n in moving:
            self.output("vjp", f"g{n}", found[n], self.site.types[n])

    def vmap(self, batches: Mapping[int, TensorType]) -> None:
        args = [
            self.input(f"b{n}", batches[n]) if n in batches else x for n, x in enumerate(self.args)
        ]
        size = next(iter(batches.values())).shape[0]
        result = self.run("vmap", tuple(args), tuple(n in batches for n in range(len(args))))
        shape = (size, *self.out._type.shape)
        self.output("vmap", "b", result, replace(self.out._type, shape=shape))


@dataclass(frozen=True)
class _Recipe:
    graph: Graph
    values: tuple[str, ...]
    """The nodes of the site's operands and steps."""
    nodes: tuple[Node, ...]
    """Those that are copied."""
    uses: tuple[RuleUse, ...]
    """Of the transforms that the rule itself has called."""

    @cached_property
    def unmarked(self) -> Graph:
        return unmarked(self.graph)[0]


class Applier:
    def __init__(self, builder: Builder) -> None:
        self.builder, self._recipes = builder, dict[Hashable, _Recipe]()

    def _recipe(self, site: Site, kind: str, moving: Mapping[int, TensorType]) -> _Recipe:
        if (key := (site, kind, *moving.items())) not in self._recipes:
            trace = _Trace(site, self.builder)
            getattr(trace, kind)(moving)
            draft, uses = trace.builder.draft, tuple(trace.builder.uses)
            placed = [name for use in uses for _, name in use.places]
            every = draft.nodes.values()
            guards = [n.name for n in every if isinstance(n.op, Require) or n.op.is_check]
            nodes = tuple(draft.live([*trace.outputs.values(), *placed, *guards]))
            if kind == "vjp" and "jvp" in site.rules:
                trace.jvp(moving)  # no program holds it: it is what the vjp is the adjoint of
            elif kind == "vjp":
                trace.tangents(moving)
            inputs = (node.name for node in every if isinstance(node.op, Input))
            whole = tuple(draft.live([*inputs, *trace.outputs.values()]))
            graph = Graph((), whole, tuple(trace.outputs.items()))
            values = tuple(value._name for value in trace.values)
            self._recipes[key] = _Recipe(graph, values, nodes, uses)
        return self._recipes[key]

    def _apply(
        self, site: Site, kind: str, moving: Mapping[int, TensorType], given: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        try:
            recipe = self._recipe(site, kind, moving)
        except InputError as error:
            raise InputError(f"{error} (at {site.node.span})") from error
        own = (tensor_named(self.builder, name) for name in (*site.operands, *site.values))
        known = dict(zip(recipe.values, own, strict=True))
        known |= {recipe.graph.inputs[label].name: value for label, value in given.items()}
        values = splice(self.builder, recipe.nodes, recipe.uses, known, site.node.span)
        outputs = (pair for pair in recipe.graph.outputs if (kind, pair[0]) != ("vjp", "t"))
        results = {label: values[name] for label, name in outputs}
        places = tuple((label, value._name) for label, value in results.items())
        if kind == "vmap" or not isinstance(site.node.op, Reduce):  # see `unrolling`
            self.builder.uses.append(RuleUse(kind, site.name, recipe.unmarked, places))
        return results

    def _forwards(self, site: Site, kind: str, label: str, given: Given) -> Tensor | None:
        present = {n: value for n, value in enumerate(given) if value is not None}
        types = {n: value._type for n, value in present.items()}
        inputs = {f"{label}{n}": value for n, value in present.items()}
        return self._apply(site, kind, types, inputs).get(label)

    def jvp(self, site: Site, tangents: Given) -> Tensor | None:
        return self._forwards(site, "jvp", "t", tangents)

    def vmap(self, site: Site, batches: Given) -> Tensor | None:
        return self._forwards(site, "vmap", "b", batches)

    def vjp(self, site: Site, moving: Collection[str], cotangent: Tensor) -> Given:
        types = {n: site.types[n] for n, name in enumerate(site.operands) if name in moving}
        results = self._apply(site, "vjp", types, {"g": cotangent})
        return [results.get(f"g{n}") for n in range(len(site.operands))]
