"""The kernels that the parts of a split get, on a CPU's vectors or on a GPU."""

from tokitai_verify.kernel.devices import Device
from tokitai_verify.kernel.ir import Kernel
from tokitai_verify.producers.gpu import gemm as gpu
from tokitai_verify.producers.gpu.spread import spread
from tokitai_verify.producers.schedules.across import across
from tokitai_verify.producers.schedules.blocking import Blocking
from tokitai_verify.producers.schedules.build import scheduled
from tokitai_verify.producers.schedules.gemm import gemm
from tokitai_verify.producers.schedules.packing import packing
from tokitai_verify.source.isa import Isa
from tokitai_verify.stages.ir import Stages

Unit = Isa | Device


def words_at_once(unit: Unit) -> int:
    return unit.warp if isinstance(unit, Device) else unit.vector_bytes // 4


def pointwise_kernel(stages: Stages, unit: Unit) -> Kernel:
    if isinstance(unit, Device):
        return scheduled(spread, stages, unit)
    return scheduled(across, stages, len(stages.axes) - 1, unit.vector_bytes)


def packing_kernel(stages: Stages, unit: Unit, repeats: int | None) -> Kernel:
    if isinstance(unit, Device):
        return scheduled(spread, stages, unit)
    return scheduled(packing, stages, words_at_once(unit), repeats)


def product_kernel(stages: Stages, unit: Unit, tiles: Blocking | None) -> Kernel:
    if isinstance(unit, Device):
        return scheduled(gpu.gemm, stages, unit, "exact")
    return scheduled(gemm, stages, unit, tiles)
