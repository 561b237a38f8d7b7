"""A rule's function, run once for each domain and each value of what is enumerated."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, islice, permutations, product
from pathlib import Path
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import Domain, TensorType, bool_, i64
from tokitai_verify.algebra.expr import Expr, within
from tokitai_verify.algebra.shapes import Size
from tokitai_verify.algebra.viewed import Viewed
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.builder import Builder
from tokitai_verify.frontend.lengths import Length, Relation
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.frontend.tracer import TRACING, last_line
from tokitai_verify.graph.graph import Graph, Model, Node
from tokitai_verify.graph.indexing import Bind
from tokitai_verify.graph.op import Op
from tokitai_verify.graph.staged import Require
from tokitai_verify.rulebook.language import Axis, Parameter, Permutation, Rule

MAX_CASES, MAX_OPS = 512, 1000


class Fault(InputError):
    """A mistake in a rule that no domain excuses."""


class _Excluded(Exception):
    """A side condition is false whatever the sizes and elements are."""


class Sides(Builder):
    """A rule's two sides, and its side conditions."""

    compares, marks = True, False
    left: str
    right: str

    def __init__(self, span: str) -> None:
        super().__init__(lambda: span)
        self.relations: list[Expr] = []
        self.tests: list[str] = []
        """Values in `bool_`, all of whose elements are assumed true."""

    def add(self, op: Op, *args: Tensor) -> Tensor:
        if len(self.draft.nodes) >= MAX_OPS:
            raise Fault(f"a rule may have {MAX_OPS} ops")
        return super().add(op, *args)

    def run(self, rule: Rule, arguments: Mapping[str, Any]) -> bool:
        """Whether these arguments may meet the side conditions."""
        outer = TRACING.set(self)
        try:
            result = rule._function(**arguments)
        except _Excluded:
            return False
        except Exception as error:
            file = rule._function.__code__.co_filename
            place = Path(file).name + last_line(error, file)
            if isinstance(error, InputError):
                raise type(error)(f"{place}: {error}", *getattr(error, "sizes", ())) from None
            raise Fault(f"{place}: {type(error).__name__}: {error}") from error
        finally:
            TRACING.reset(outer)
        left, right = result if isinstance(result, tuple) and len(result) == 2 else (None, None)
        if not isinstance(left, Tensor) or left._builder is not self:
            raise Fault(f"{rule._span}: a rule returns `left, right`, and the left is a tensor")
        if isinstance(right, int | float | Length):
            right = left._lift(right).broadcast_to(left.shape)
        if not isinstance(right, Tensor) or right._builder is not self:
            raise Fault(f"{rule._span}: the right side is a tensor or a number, not {right!r}")
        self.left, self.right = left._packed()._name, right._packed()._name
        self.check_stand_ins(self.draft.live([self.left, self.right, *self.tests]))
        for node in self.draft.nodes.values():
            if isinstance(domain := self.draft.types[node.name].domain, Viewed):
                raise Fault(f"{rule._span}: a rule cannot hold {domain}")
            if isinstance(node.op, Bind):
                raise Fault(f"{rule._span}: a rule cannot hold a size that depends on data")
            if node.op.is_check:
                raise Fault(
                    f"{rule._span}: a rule cannot hold the check of an overlap, which belongs to "
                    "neither side"
                )
        return True

    @cached_property
    def given(self) -> list[Node]:
        """The nodes of the left side and the side conditions, which are taken to be defined."""
        return self._with_conditions(self.draft.live([self.left, *self.tests]))

    @cached_property
    def brought(self) -> list[Node]:
        """The nodes that only the right side has, and any condition whose side is not known."""
        given = {node.name for node in self.given}
        conditions = (node for node in self.draft.nodes.values() if isinstance(node.op, Require))
        loose = [node for node in conditions if node.name not in self.required_by]
        own = self._with_conditions(self.draft.live([self.right]))
        return [node for node in (*own, *loose) if node.name not in given]

    def _with_conditions(self, nodes: list[Node]) -> list[Node]:
        """No node reads what a user's op requires of the sizes."""
        names = {node.name for node in nodes}
        return nodes + [self.draft[name] for name, made in self.required_by.items() if made & names]

    def requirements(self, nodes: list[Node]) -> dict[Expr, str]:
        types = self.draft.types
        return dict(each for n in nodes for each in n.op.requires([types[a] for a in n.args]))

    @cached_property
    def facts(self) -> tuple[Expr, ...]:
        """All that is assumed of the sizes."""
        ranges = (within(size.var, size.max + 1, size.min) for size in self.sizes.values())
        return (*ranges, *self.relations, *self.requirements(self.given))

    def model(self, *names: str) -> Model:
        """A program whose outputs are these values, each under its own name."""
        nodes, outputs = tuple(self.draft.nodes.values()), dict.fromkeys(names)
        graph = Graph(tuple(self.sizes.values()), nodes, tuple((name, name) for name in outputs))
        return Model(graph, self.constants)


def assume(*conditions: Any) -> None:
    """Inside a rule: it is claimed only where these hold. A tensor must be true everywhere."""
    sides = TRACING.get()
    if not isinstance(sides, Sides):
        raise InputError("tv.assume states a side condition; call it inside a @tv.rule")
    for condition in conditions:
        if isinstance(condition, Relation):
            sides.relations.append(condition._test)
        elif isinstance(condition, bool | np.bool_):
            if not condition:
                raise _Excluded
        elif isinstance(condition, Tensor) and condition.domain == bool_:
            if condition._builder is not sides:
                raise Fault("a traced value is used outside the rule that it belongs to")
            sides.tests.append(condition._name)
        else:
            raise Fault(f"tv.assume takes comparisons of sizes or of tensors, not {condition!r}")


@dataclass(frozen=True)
class Case:
    """One rank, and one value of each attribute that is enumerated."""

    rank: int | None
    picks: tuple[int, ...]
    """Where the values stand in their lists. Python takes 0.0 for -0.0, and a rule may not."""
    values: tuple[tuple[str, Any], ...] = field(compare=False)

    def __str__(self) -> str:
        rank = [] if self.rank is None else [f"rank {self.rank}"]
        return ", ".join([*rank, *(f"{name} = {value!r}" for name, value in self.values)])


def _common(rule: Rule, rank: int | None) -> int:
    return rank - rule._ranked.named if rule._ranked and rank is not None else 0


def cases_of(rule: Rule, ranks: tuple[int, ...]) -> list[Case]:
    first = next(iter(rule._tensors.values()))

    def at_rank(rank: int | None) -> Iterator[Case]:
        axes = range(first.named + _common(rule, rank) * (... in first.axes))
        options = (
            axes if kind is Axis else permutations(axes) if kind is Permutation else kind
            for kind in rule._choices.values()
        )
        for picked in product(*(enumerate(islice(each, MAX_CASES + 1)) for each in options)):
            values = zip(rule._choices, (value for _, value in picked), strict=True)
            yield Case(rank, tuple(place for place, _ in picked), tuple(values))

    every = (case for rank in (ranks if rule._ranked else [None]) for case in at_rank(rank))
    if len(cases := list(islice(every, MAX_CASES + 1))) > MAX_CASES:
        raise InputError(
            f"{rule._span}: {rule.name} has more than {MAX_CASES} cases; give fewer ranks or values"
        )
    return cases


def _type(rule: Rule, tensor: Parameter, case: Case, domain: Domain) -> TensorType:
    values = dict(case.values)
    taken = {getattr(n, "name", n) for each in rule._tensors.values() for n in each.axes}
    taken |= {*rule._numbers, *values}
    free = (name for n in count() if (name := f"n{n}") not in taken)
    common = list(islice(free, _common(rule, case.rank)))
    parts = [common]
    if tensor.axes.count(...) > 1:
        split = next(values[name] for name, kind in rule._choices.items() if kind is Axis)
        if split > len(common):
            raise _Excluded
        parts = [common[:split], common[split:]]
    axes = [n for axis in tensor.axes for n in (parts.pop(0) if axis is ... else [axis])]
    return (tensor.domain or domain)[tuple(values.get(n, n) for n in axes)]


def traced(rule: Rule, case: Case, domain: Domain) -> Sides | None:
    """With every size symbolic. There is none if the side conditions exclude the case."""
    sides, arguments = Sides(rule._span), dict(case.values)
    try:
        for name, tensor in rule._tensors.items():
            arguments[name] = sides.input(name, _type(rule, tensor, case, domain))
    except _Excluded:
        return None
    for name in rule._numbers:
        # A program's every size is an axis of an input. Nothing reads this one.
        sides.input(name, i64[name])
        arguments[name] = Length(Size(name).var, sides)
    return sides if sides.run(rule, arguments) else None
