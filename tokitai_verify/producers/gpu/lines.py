"""A thread for each line of a running scan."""

from tokitai_verify.algebra.expr import ONE, ZERO
from tokitai_verify.checker.proposal import Variant
from tokitai_verify.graph.graph import Draft, Node
from tokitai_verify.kernel import ir
from tokitai_verify.kernel.devices import Device
from tokitai_verify.kernel.ir import THREAD
from tokitai_verify.producers.gpu.spread import among_blocks, on_grid, spread, together
from tokitai_verify.producers.schedules import build as b
from tokitai_verify.producers.schedules.lines import Line, for_any_sizes, is_scatter, stages_of
from tokitai_verify.stages.ir import Stages


def threaded(stages: Stages, device: Device, axis: int) -> ir.Kernel:
    """The threads of a warp lie along the last of the other axes."""
    shape, body, width = stages.output.shape, Line(stages, axis).running(), device.warp
    others = [n for n, size in enumerate(shape) if n != axis and size != ONE]
    tiles = [among_blocks(stages, n, width) for n in others[-1:]]
    if not tiles:
        body = together({b.OUT: ZERO}, ir.If((body,), THREAD < 1))
    for tiling in tiles:
        body = b.let(
            {tiling.var: tiling.start * width + THREAD}, ir.If((body,), tiling.var < tiling.size)
        )
        body = together({b.OUT: tiling.cell % width}, body)
    return on_grid("running", stages, device, width, tiles, body, inner=[axis])


def in_lines(draft: Draft, node: Node, device: Device) -> Variant:
    """A scatter is spread instead: most have few updates, and one thread would copy slowly."""
    lowering = for_any_sizes(draft, node)
    if is_scatter(stages := stages_of(lowering)):
        return lowering.variant(b.scheduled(spread, stages, device), ONE)
    return lowering.variant(b.scheduled(threaded, stages, device, vars(node.op)["axis"]), ONE)
