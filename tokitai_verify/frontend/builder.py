"""A program under construction: its nodes, its sizes and its constants."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable
from typing import Any, ClassVar

import numpy as np

from tokitai_verify.algebra import shapes
from tokitai_verify.algebra.arrays import array_digest, as_array, in_domain
from tokitai_verify.algebra.domains import Domain, TensorType, f32, i64, native
from tokitai_verify.algebra.expr import Const, Expr
from tokitai_verify.algebra.shapes import Size
from tokitai_verify.algebra.types import MAX_SIZE, to_bits
from tokitai_verify.algebra.viewed import COMPLEX, Viewed
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.lengths import Length, axis_of
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.custom import unmarked
from tokitai_verify.graph.graph import Draft, Graph, Model, Node, RuleUse
from tokitai_verify.graph.indexing import Bind
from tokitai_verify.graph.leaves import Constant, Fill, Input, Iota, Measure
from tokitai_verify.graph.op import Op
from tokitai_verify.graph.views import Reinterpret


class Builder:
    """A program under construction. `span` says where in the user's source the next node is."""

    composites: ClassVar[dict[type[Domain], Any]]
    """The class of tensors for each kind of viewed domain. `composites.py` builds on this file."""
    compares = False
    """Whether symbolic sizes may be compared, as in a rule's side conditions."""
    marks = True
    """Whether a user's op leaves a `Called` node, which only `finish` takes out."""

    def __init__(self, span: Callable[[], str]) -> None:
        self.span, self.draft, self.open = span, Draft(), True
        self.sizes: dict[str, Size] = {}
        self.constants: dict[str, np.ndarray] = {}
        self.nonzeros: dict[Hashable, Tensor] = {}
        """By the value that was searched, so that a second search finds the same size."""
        self.required_by: dict[str, set[str]] = {}
        """For a condition of a user's op, the nodes of that op's result, if it made them."""
        self.uses: list[RuleUse] = []
        self.stand_ins: set[str] = set()
        """The nodes on which `vmap` traces a function. Nothing may come to need their values."""

    def add(self, op: Op, *args: Tensor) -> Tensor:
        if not self.open or any(arg._builder is not self for arg in args):
            raise InputError("a traced value is used outside the program that it belongs to")
        for arg in args:
            if arg._parts:
                return arg._composed(op, args)
        node = Node(f"v{len(self.draft.nodes)}", op, tuple(arg._name for arg in args), self.span())
        return Tensor(self, node.name, self.draft.add(node))

    def input(self, label: str, type: TensorType) -> Tensor:
        for size in type.declared:
            known = self.sizes.setdefault(size.name, size)
            if known == Size(size.name):
                self.sizes[size.name] = size
            elif size not in (known, Size(size.name)):
                raise InputError(f"size {size.name} is declared with two different ranges")
        given, domain = self.add(Input(type.domain.name, type.shape, label)), type.domain
        if isinstance(domain, Viewed):
            stored = self.add(Reinterpret(domain.base.name), given)
            given = self.composites[domain.__class__]._unpack(domain, stored)
        return given

    def constant(self, values: Any, domain: Domain) -> Tensor:
        array = in_domain(values, domain, "a constant")
        if isinstance(domain, Viewed):
            return self.composites[type(domain)]._constant(domain, self, array)  # type: ignore[no-any-return]
        array = array if _is_frozen(array) else np.array(array)
        shape, patterns = domain[array.shape].shape, array.ravel().view(f"u{array.itemsize}")
        if array.size and all(part.min() == part.max() for part in (patterns[:64], patterns)):
            return self.add(Fill(domain.name, shape, to_bits(array.flat[0], domain.storage)))
        array.flags.writeable = False
        self.constants[digest := array_digest(array)] = array
        return self.add(Constant(domain.name, shape, digest))

    def array(self, values: Any, what: str) -> Tensor:
        """A constant in the domain of its own dtype. Python floats are `f32`."""
        array = as_array(values, what)
        plain = array.dtype.kind == "f" and not hasattr(values, "dtype")
        pairs = next((domain for domain in COMPLEX if domain.dtype == array.dtype), None)
        if (domain := f32 if plain else pairs or native(array.dtype)) is None:
            raise InputError(f"{what} holds {array.dtype}, which is no domain's dtype")
        return self.constant(values, domain)

    def number(self, value: Any, domain: Domain) -> Tensor:
        """A constant, or a symbolic length."""
        if isinstance(value, Length):
            return self.measure(value).astype(domain)
        return self.constant(value, domain)

    def normal(self, axis: Expr) -> Expr:
        return shapes.normal(axis, tuple(self.sizes.values()))

    def measure(self, length: Length | int) -> Tensor:
        """A length as an `i64` scalar."""
        value = self.normal(axis_of(length))
        return (
            self.constant(value.value, i64)
            if isinstance(value, Const)
            else self.add(Measure(value))
        )

    def iota(self, length: Length | int) -> Tensor:
        return self.add(Iota(self.normal(axis_of(length))))

    def bind(self, count: Tensor, stem: str, most: int = MAX_SIZE) -> Length:
        """A new size, whose value is this `i64` scalar's. Each call checks that it is in range."""
        names = (f"{stem}{n}" for n in itertools.count(len(self.sizes)))
        size = Size(next(name for name in names if name not in self.sizes), max=most)
        self.add(Bind(size.name), count)
        self.sizes[size.name] = size
        return Length(size.var, self)

    def check_stand_ins(self, live: Iterable[Node]) -> None:
        if not self.stand_ins.isdisjoint(node.name for node in live):
            raise InputError(
                "a value of one member of a batch is used outside tv.vmap; return it from the "
                "function, alone or in a dict, tuple or list"
            )

    def finish(self, outputs: dict[str, Tensor]) -> Model:
        if any(tensor._builder is not self for tensor in outputs.values()):
            raise InputError("an output belongs to another program")
        named = tuple((label, tensor._packed()._name) for label, tensor in outputs.items())
        self.open = False
        nodes = tuple(self.draft.nodes.values())
        graph, marks = unmarked(Graph(tuple(self.sizes.values()), nodes, named, tuple(self.uses)))
        self.check_stand_ins(graph.live if self.stand_ins else ())
        return Model(graph, self.constants, marks)


def _is_frozen(array: np.ndarray) -> bool:
    """Whether nobody can change it, so that it need not be copied."""
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return isinstance(owner, bytes) and not array.flags.writeable
