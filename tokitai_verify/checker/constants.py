"""The conditions of an equation that are about a program's constants. Admission tests them."""

from dataclasses import dataclass

from tokitai_verify.algebra.equations import Use
from tokitai_verify.algebra.expr import Const, Read, Var, walk
from tokitai_verify.checker.obligation import require
from tokitai_verify.graph.graph import Draft, Node
from tokitai_verify.graph.leaves import Constant


@dataclass(frozen=True)
class OfConstants:
    """That a use meets its equation's `checked` conditions at each `i0` below `rows`."""

    use: Use
    rows: int
    digests: tuple[tuple[str, str], ...]
    """Of the constants that it reads, by node."""
    span: str

    @property
    def claim(self) -> str:
        return f"the constants meet the conditions of {self.use.equation}"


def of_constants(draft: Draft, target: Node, use: Use) -> OfConstants:
    rows = next(iter(draft.types[target.name].shape), None)
    fits = isinstance(rows, Const) and isinstance(use.context, Var)
    require(fits, f"{use.equation} is for a whole element, of a fixed number of rows")
    assert isinstance(rows, Const)
    read = {n.name for n in walk(*(f.body for _, f in use.bindings)) if isinstance(n, Read)}
    ops = ((name, draft[name].op) for name in sorted(read & draft.nodes.keys()))
    digests = tuple((name, op.digest) for name, op in ops if isinstance(op, Constant))
    return OfConstants(use, rows.value, digests, target.span)
