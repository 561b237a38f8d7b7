"""Kernels that make an output in the memory of the input that it replaces.

out[i] = x0[i] * 0.9 + x1[i]        out[i] = out[i] * 0.9 + x1[i]
"""

from dataclasses import replace

from tokitai_verify.algebra.expr import ONE, Expr, Read, Var, has_position, transform, walk
from tokitai_verify.checker.proposal import Launch, Proposal, Variant
from tokitai_verify.graph.graph import Draft, Graph
from tokitai_verify.kernel import ir
from tokitai_verify.producers.schedules.build import OUT, scheduled


def _overwriting(kernel: ir.Kernel, name: str) -> ir.Kernel:
    def moved(node: Expr) -> Expr:
        own = isinstance(node, Read | ir.Load) and node.name == name
        return replace(node, name=OUT) if own else node  # type: ignore[type-var]

    def visit(statement: ir.Statement) -> ir.Statement:
        if isinstance(statement, ir.Store):
            return replace(statement, value=transform(statement.value, moved))
        blocks = zip(("body", "otherwise"), statement.blocks, strict=False)
        changed = {field: tuple(map(visit, block)) for field, block in blocks}
        return replace(statement, **changed)  # type: ignore[type-var]

    return replace(kernel, name="in_place", body=tuple(map(visit, kernel.body)))


def _offered(variant: Variant, old: str | None) -> Variant:
    """It takes a kernel without reductions, each of whose elements reads only its own old value."""
    kernel, stages = variant.kernel, variant.kernel.stages
    if old not in variant.args or stages.scans or kernel.device:
        return variant
    buffer = stages.inputs[position := variant.args.index(old)]
    reads = {n for n in walk(stages.result) if isinstance(n, Read) and n.name == buffer.name}
    own = (
        index == Var(axis) or length == ONE
        for read in reads
        for index, axis, length in zip(read.index, stages.axes, buffer.shape, strict=False)
    )
    if buffer.shape != stages.output.shape or has_position(stages.result) or not all(own):
        return variant
    in_place = scheduled(_overwriting, kernel, buffer.name)
    return replace(variant, in_place=in_place, overwritten=position)


def with_in_place(proposal: Proposal, graph: Graph) -> Proposal:
    """An output replaces the input that has its label."""
    draft = Draft()
    for rewrite in proposal.rewrites:
        draft.move(draft.current(rewrite.target), rewrite.result)
    olds = {draft.current(x): graph.inputs[k].name for k, x in graph.outputs if k in graph.inputs}
    launches = (
        Launch(each.node, tuple(_offered(v, olds.get(each.node)) for v in each.variants))
        for each in proposal.launches
    )
    return replace(proposal, launches=tuple(launches))
