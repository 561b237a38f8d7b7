"""Copies of one graph's nodes in the program that is being traced."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from tokitai_verify.frontend.builder import Builder
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.graph import Node, RuleUse


def tensor_named(builder: Builder, name: str) -> Tensor:
    return Tensor(builder, name, builder.draft.types[name])


def operand_of(x: Tensor, n: int) -> Tensor:
    return tensor_named(x._builder, x._builder.draft.nodes[x._name].args[n])


@contextmanager
def placed(builder: Builder, span: str) -> Iterator[None]:
    outer, builder.span = builder.span, lambda: span
    try:
        yield
    finally:
        builder.span = outer


def splice(
    builder: Builder,
    nodes: Iterable[Node],
    uses: Iterable[RuleUse],
    given: Mapping[str, Tensor],
    span: str = "",
) -> dict[str, Tensor]:
    """The copy of each node, by its old name. Those that are `given` are there already."""
    values = dict(given)
    for node in nodes:
        if node.name not in values:
            with placed(builder, span or node.span):
                values[node.name] = builder.add(node.op, *(values[arg] for arg in node.args))
    for use in uses:
        places = tuple((label, values[name]._name) for label, name in use.places)
        builder.uses.append(replace(use, places=places))
    return values
