"""A program as a list of nodes, and the editing of one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from tokitai_verify.algebra.arrays import from_npy
from tokitai_verify.algebra.codec import LATER, encode
from tokitai_verify.algebra.domains import TensorType
from tokitai_verify.algebra.expr import Expr, Read, Var, within
from tokitai_verify.algebra.shapes import Size
from tokitai_verify.algebra.viewed import Viewed
from tokitai_verify.errors import InputError
from tokitai_verify.graph.indexing import Bind
from tokitai_verify.graph.leaves import Constant, Input
from tokitai_verify.graph.op import Index, Op, Operand, inferred, result_of
from tokitai_verify.graph.views import Reinterpret
from tokitai_verify.storage import digest

MAX_NODES = 100_000


@dataclass(frozen=True)
class Node:
    """One op, applied to earlier values. `span` is its place in the user's program."""

    name: str
    op: Op
    args: tuple[str, ...]
    span: str

    @property
    def demands(self) -> bool:
        """Whether it is a view with a guard on its operands' elements."""
        return type(self.op).demand is not Op.demand

    def demand(self, operands: Sequence[np.ndarray], sizes: Mapping[str, int]) -> None:
        try:
            self.op.demand(operands, sizes)
        except InputError as error:
            error.args = (f"{self.span}: {error}",)
            raise


@dataclass(frozen=True)
class RuleUse:
    """Where a transform applied an op's `jvp`, `vjp` or `vmap`. The checker proves what it made.

    In `graph`, operand n is the input `xn`, and the op's result is the output `y`. Tangents run
    from inputs `tn` to the output `t`, cotangents from an input `g` to outputs `gn`, and batches
    from inputs `bn` to the output `b`.
    """

    kind: str
    name: str
    graph: "Graph"
    places: tuple[tuple[str, str], ...]
    """For outputs of that graph, the nodes of the program that are their copies."""


@dataclass(frozen=True)
class Graph:
    """Nodes in an order in which they can run. `outputs` pairs a label with a node's name."""

    sizes: tuple[Size, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[tuple[str, str], ...]
    uses: tuple[RuleUse, ...] = field(default=(), metadata=LATER)

    @cached_property
    def digest(self) -> str:
        return digest(encode(self))

    @cached_property
    def types(self) -> dict[str, TensorType]:
        return Draft(self).types

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def inputs(self) -> dict[str, Node]:
        return {node.op.label: node for node in self.nodes if isinstance(node.op, Input)}

    @cached_property
    def binds(self) -> dict[str, Node]:
        """For each size that depends on data, the node that gives it its value, in order."""
        return {node.op.var.name: node for node in self.nodes if isinstance(node.op, Bind)}

    @cached_property
    def checks(self) -> tuple[Node, ...]:
        return tuple(node for node in self.nodes if node.op.is_check)

    @cached_property
    def given_sizes(self) -> tuple[Size, ...]:
        """Those that the inputs' shapes fix."""
        return tuple(size for size in self.sizes if size.var.name not in self.binds)

    @property
    def roots(self) -> list[str]:
        """The values that every call computes, in the order in which it does."""
        early = (*self.binds.values(), *self.checks)
        return [*(node.name for node in early), *(name for _, name in self.outputs)]

    @cached_property
    def live(self) -> tuple[Node, ...]:
        """The nodes that every call computes, each after its operands."""
        return tuple(Draft(self).live(self.roots))

    @cached_property
    def size_facts(self) -> tuple[Expr, ...]:
        """What the guards establish about the sizes on every call."""
        ranges = (within(size.var, size.max + 1, size.min) for size in self.sizes)
        required = (
            condition
            for node in self.nodes
            for condition, _ in node.op.requires([self.types[arg] for arg in node.args])
            if condition.free
        )
        return (*ranges, *dict.fromkeys(required))

    def check_signature(self) -> None:
        """Labels are distinct, and each size is fixed by the inputs' shapes or by a `Bind`."""
        labels = [label for label, _ in self.outputs]
        if not labels or not all(name in self.types for _, name in self.outputs):
            raise InputError("a program needs an output, and each output needs a value")
        inputs = [node for node in self.nodes if isinstance(node.op, Input)]
        if len(set(labels)) < len(labels) or len(self.inputs) < len(inputs):
            raise InputError("two inputs, or two outputs, have the same name")
        given = {axis for node in inputs for axis in self.types[node.name].shape}
        named = {size.var for size in self.sizes}
        used = {Var(name) for type in self.types.values() for n in type.shape for name in n.free}
        used |= {Var(name) for node in self.nodes for name in node.op.sizes}
        late = set(map(Var, self.binds))
        fixed = {n for n in given if n.free} | late
        if len(named) < len(self.sizes) or not used | late == named == fixed:
            raise InputError("each symbolic size must be declared once, and be an axis of an input")
        self.check_binds()
        if any(node.op.derived for node in self.nodes):
            raise InputError("only rewrites may fuse ops")

    def check_binds(self) -> None:
        """A size that depends on data is bound once, and no input or earlier node names it."""
        unbound = set(self.binds)
        for node in self.nodes if self.binds else ():
            barred = self.binds.keys() if isinstance(node.op, Input) else unbound
            if early := [name for name in sizes_of(node, self.types) if name in barred]:
                raise InputError(f"{node.name} uses the size {min(early)[1:]} before it is bound")
            if isinstance(node.op, Bind):
                if node.op.var.name not in unbound:
                    raise InputError(f"the size {node.op.size} is bound twice")
                unbound.remove(node.op.var.name)

    def __str__(self) -> str:
        lines = [
            f"{node.name}: {self.types[node.name]} = {node.op}({', '.join(node.args)})"
            for node in self.nodes
        ]
        return "\n".join(lines + [f"output {label!r} = {name}" for label, name in self.outputs])


@dataclass(frozen=True)
class Model:
    """A graph, and the arrays that its `Constant` nodes name by digest."""

    graph: Graph
    constants: Mapping[str, np.ndarray]
    marks: tuple[Node, ...] = ()
    """The `Called` nodes that were taken out of it. They are never saved."""

    def __post_init__(self) -> None:
        self.graph.check_signature()
        object.__setattr__(self, "constants", constants := dict(self.constants))
        for node in self.graph.nodes:
            if isinstance(node.op, Constant):
                array, declared = constants.get(node.op.digest), self.graph.types[node.name]
                if array is None or declared != declared.domain[array.shape]:
                    raise InputError(f"the constant {node.name}, a {declared}, is missing")
                constants[node.op.digest] = array = from_npy(array, declared.domain)
                size = declared.domain.size
                if array.dtype != declared.domain.dtype or (size and (array >= size).any()):
                    raise InputError(f"the constant {node.name} is not in {declared.domain}")


def sizes_of(node: Node, types: Mapping[str, TensorType]) -> frozenset[str]:
    """Those that its result's shape and its attributes name."""
    shapes = (types[node.name].shape, *(vars(op).get("shape", ()) for op in node.op.members))
    named = (axis.free for shape in shapes for axis in shape)
    return frozenset[str]().union(*named, *(op.sizes for op in node.op.members))


def axes(rank: int) -> Index:
    """The variables that name an element of a node's result."""
    return tuple(Var(f"i{axis}") for axis in range(rank))


class Draft:
    """A graph that is being built or rewritten. Every node in it is well typed."""

    def __init__(self, graph: Graph | None = None) -> None:
        self.nodes: dict[str, Node] = {}
        self.types: dict[str, TensorType] = {}
        self._moved: dict[str, str] = {}
        for node in graph.nodes if graph else ():
            self.add(node)

    def add(self, node: Node) -> TensorType:
        if len(self.nodes) >= MAX_NODES:
            raise InputError(f"a program may have at most {MAX_NODES} nodes")
        if node.name in self.nodes or not all(arg in self.nodes for arg in node.args):
            raise InputError(f"node {node.name} is defined twice, or before one of its operands")
        if len(node.args) != node.op.count_operands():
            raise InputError(f"{node.op} takes {node.op.count_operands()} operands")
        operands = [self.types[arg] for arg in node.args]
        if not isinstance(node.op, Input | Reinterpret):
            for type in operands or [node.op.infer([])]:
                if isinstance(type.domain, Viewed):
                    raise InputError(f"{node.op} does not take {type.domain}, only a view of it")
        self.types[node.name] = inferred(node.op, *operands)
        self.nodes[node.name] = node
        return self.types[node.name]

    def move(self, old: str, new: str) -> None:
        """From now on, whatever used `old` uses `new`."""
        self._moved[old] = new

    def current(self, name: str) -> str:
        passed = []
        while name in self._moved:
            passed.append(name)
            name = self._moved[name]
        # A long chain of moves is followed only once.
        for old in passed:
            self._moved[old] = name
        return name

    def __getitem__(self, name: str) -> Node:
        node = self.nodes[self.current(name)]
        return Node(node.name, node.op, tuple(map(self.current, node.args)), node.span)

    def live(self, roots: Iterable[str]) -> list[Node]:
        """The nodes that these values need, each after its operands."""
        ordered: dict[str, Node] = {}
        stack = [self.current(root) for root in roots][::-1]
        while stack:
            node = self[stack[-1]]
            if waiting := [arg for arg in reversed(node.args) if arg not in ordered]:
                stack += waiting
            else:
                ordered[stack.pop()] = node
        return list(ordered.values())

    def operand(self, name: str, unfolded: Iterable[str] = ()) -> Operand:
        """A value's elements, spelled out through the `unfolded` nodes and read from the rest."""
        spelled = frozenset(unfolded)

        @cache
        def visit(name: str) -> Operand:
            if name in spelled:
                return result_of(self[name].op, [*map(visit, self[name].args)])
            type = self.types[name]
            return Operand(type, lambda index: Read(name, index, type.domain.name))

        return visit(self.current(name))
