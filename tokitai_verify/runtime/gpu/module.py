"""A plan's GPU kernels, compiled for a device. None runs for a caller before it is tested."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tokitai_verify.admission import Admitted
from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.expr import App, Var
from tokitai_verify.algebra.indices import concrete, evaluate
from tokitai_verify.algebra.types import MACHINE
from tokitai_verify.checker import screens
from tokitai_verify.checker.block import degradations
from tokitai_verify.errors import InputError, ToolchainError
from tokitai_verify.kernel.devices import ALIGNMENT, MAX_GPU_SIZE
from tokitai_verify.kernel.ir import Kernel, shared_offsets
from tokitai_verify.reference import samples
from tokitai_verify.reference.operators import same_bits
from tokitai_verify.reference.stages import staged_output
from tokitai_verify.runtime.gpu import probes
from tokitai_verify.runtime.gpu.device import DeviceArray, Gpu
from tokitai_verify.runtime.gpu.driver import Launcher
from tokitai_verify.source.gpu_printer import GpuSource, print_gpu
from tokitai_verify.stages.ir import Buffer, Stages
from tokitai_verify.storage import Shelf, code_digest, digest

Launch = Callable[[Sequence[DeviceArray]], DeviceArray]

_TRIAL_SIZES = (144, 83)
"""Past a tile and a slab, aligned and not."""
_TRIAL_ELEMENTS, _TRIAL_BLOCKS = 2**16, 64


def _shape(buffer: Buffer, stages: Stages, sizes: Sequence[int]) -> tuple[int, ...]:
    named = dict(zip(stages.sizes, sizes, strict=True))
    return concrete(buffer.shape, named)


def _blocks(kernel: Kernel, sizes: Mapping[str, int]) -> int:
    return math.prod(max(evaluate(axis.extent, sizes), 0) for axis in kernel.grid)


def _trial_sizes(kernel: Kernel, length: int) -> list[int]:
    """All of this length, but for leading axes, which are cut short to keep the trial small."""
    stages, sizes = kernel.stages, dict.fromkeys(kernel.stages.sizes, length)
    for buffer in (stages.output, *stages.inputs):
        for axis in (axis for axis in buffer.shape if isinstance(axis, Var)):
            cells = math.prod(concrete(buffer.shape, sizes))
            crowded = buffer is stages.output and _blocks(kernel, sizes) > _TRIAL_BLOCKS
            if crowded or cells > _TRIAL_ELEMENTS:
                sizes[axis.name] = 2
    return list(sizes.values())


def _admissible(stages: Stages, lengths: Sequence[int]) -> list[int] | None:
    """These sizes, with those that others determine put right, if the kernel is proved for them."""
    sizes = dict(zip(stages.sizes, lengths, strict=True))
    for fact in stages.given:
        match fact:
            case App("eq", (Var(name), value)):
                sizes[name] = evaluate(value, sizes)
    fit = all(0 <= size <= MAX_GPU_SIZE for size in sizes.values())
    return [*sizes.values()] if fit and all(evaluate(f, sizes) for f in stages.given) else None


def _trials(kernel: Kernel, wanted: Sequence[int]) -> list[list[int]]:
    """Where the kernel admits neither usual size: the call's own, cut short if they may be."""
    stages = kernel.stages
    usual = (_admissible(stages, _trial_sizes(kernel, length)) for length in _TRIAL_SIZES)
    cut = (_admissible(stages, [min(size, 2**n) for size in wanted]) for n in range(5, 31))
    return [s for s in usual if s is not None] or [next(filter(None, cut), [*wanted])]


class Loaded:
    """Source and its probes, on a device. The cache remembers which tests it has passed there."""

    def __init__(self, source: GpuSource, gpu: Gpu) -> None:
        self.gpu, binary = gpu, gpu.driver.compile(source.text + probes.probe_text(source))
        self.key = digest(binary, gpu.identity, code_digest("runtime", "reference", "kernel"))
        with gpu.in_use():
            self.module = gpu.driver.load(binary)

    def once(self, name: str, test: Callable[[], None]) -> None:
        shelf, key = Shelf("instructions"), digest(self.key, name)
        if shelf.get(key) is None:
            test()
            shelf.put(key, b"tested")

    def probe(self, row: probes.Row) -> probes.Call:
        gpu, signature = self.gpu, "P" * (probes.OPERANDS + 1) + "iii"
        launch = gpu.driver.launcher(
            self.module, f"probe_{row.name}", signature, gpu.device.warp, probes.SHARED_BYTES
        )

        def call(args: list[Any], blank: Any, *numbers: int) -> np.ndarray:
            operands, out = [gpu.on_device(x) for x in args], gpu.on_device(blank)
            addresses = [x._address for x in operands] + [0] * (probes.OPERANDS - len(operands))
            launch(1, *addresses, out._address, *(min(n, MAX_GPU_SIZE) for n in numbers))
            return gpu.on_host(out)

        return call

    def test_row(self, row: probes.Row) -> None:
        self.once(row.name, lambda: probes.check_row(row, self.gpu.device.warp, self.probe(row)))


class Module(Loaded):
    def __init__(self, admitted: Admitted, gpu: Gpu) -> None:
        kernels = [kernel for kernel in admitted.derivation.kernels if kernel.device]
        if any(kernel.device != gpu.device.name for kernel in kernels):
            raise ToolchainError(f"the plan's kernels are not for {gpu.device.name}")
        super().__init__(source := print_gpu(kernels, gpu.device), gpu)
        self.entries = dict(zip(map(id, kernels), source.entries, strict=True))
        self.screens, self.launchers = admitted.derivation.screens, dict[int, Launcher]()

    def _cross_check(self, kernel: Kernel, launcher: Launcher, wanted: Sequence[int]) -> None:
        stages, random, inexact = kernel.stages, np.random.default_rng(0), degradations(kernel)
        draw = samples.small_integers if inexact else samples.ordinary
        for sizes in _trials(kernel, wanted):
            inputs = [
                draw(random, MACHINE[buffer.type].dtype, _shape(buffer, stages, sizes))
                for buffer in stages.inputs
            ]
            launch = self._launch(kernel, launcher, sizes)
            got = self.gpu.on_host(launch([self.gpu.on_device(x) for x in inputs]))
            expected = staged_output(stages, sizes, inputs)
            right = same_bits(got, expected) | (bool(inexact) & (got == expected))
            if not right.all():
                at = tuple(map(int, np.argwhere(~right)[0]))
                raise ToolchainError(
                    f"on this device the kernel {kernel.name} gives {got[at]} at {list(at)} for "
                    f"sizes {sizes}, and the reference gives {expected[at]}"
                )

    def _tested(self, kernel: Kernel, sizes: Sequence[int]) -> Launcher:
        if id(kernel) in self.launchers:
            return self.launchers[id(kernel)]
        gpu, entry, stages = self.gpu, self.entries[id(kernel)], kernel.stages
        if (shared := shared_offsets(kernel, ALIGNMENT)[-1]) > gpu.driver.shared_bytes:
            raise ToolchainError(
                f"{kernel.name} takes {shared} bytes of shared memory, and "
                f"{gpu.driver.name} has {gpu.driver.shared_bytes}"
            )
        signature = "P" * (len(stages.inputs) + 1) + "i" * len(stages.sizes)
        with gpu.in_use():
            for row in (*entry.instructions, *entry.collectives):
                self.test_row(row)
            launcher = gpu.driver.launcher(
                self.module, entry.name, signature, kernel.threads, shared
            )
            self.once(entry.name, partial(self._cross_check, kernel, launcher, sizes))
        self.launchers[id(kernel)] = launcher
        return launcher

    def _launch(self, kernel: Kernel, launcher: Launcher, sizes: Sequence[int]) -> Launch:
        stages, limit = kernel.stages, self.gpu.device.max_blocks(kernel.threads)
        if not all(0 <= size <= MAX_GPU_SIZE for size in sizes):
            raise InputError(f"GPU kernels are proved for sizes up to 2^30, not {list(sizes)}")
        blocks = _blocks(kernel, dict(zip(stages.sizes, sizes, strict=True)))
        if blocks > limit:
            raise InputError(f"sizes {list(sizes)} need {blocks} blocks, of at most {limit}")
        shape, dtype = _shape(stages.output, stages, sizes), MACHINE[stages.output.type].dtype

        def launch(inputs: Sequence[DeviceArray]) -> DeviceArray:
            out = self.gpu.empty(shape, dtype)
            if blocks:
                launcher(blocks, *[array._address for array in inputs], out._address, *sizes)
            return out

        return launch

    def prepare(self, kernel: Kernel, sizes: Sequence[int]) -> Launch:
        """A launch at these sizes, on inputs whose shapes and alignment the caller guards."""
        return self._launch(kernel, self._tested(kernel, sizes), sizes)

    def guarded(self, array: DeviceArray, domain: Domain, what: str) -> DeviceArray:
        """An array from the caller, aligned, and with every element in the domain."""
        if array._address % ALIGNMENT:
            array = self.gpu.copied(array)
        if stages := screens.screen(domain):
            kernel = next((k for k in self.screens if k.device and k.stages == stages), None)
            if kernel is None:
                raise InputError(f"{what} lies on the device, where this plan cannot check it")
            count = math.prod(array.shape)
            for start in range(0, count, MAX_GPU_SIZE):
                part = replace(array, _address=array._address + start * array.dtype.itemsize)
                launch = self.prepare(kernel, screens.sizes_for(min(count - start, MAX_GPU_SIZE)))
                if self.gpu.on_host(launch([part])).any():
                    raise InputError(
                        f"{what} lies on the device and holds a number outside 0 to "
                        f"{(domain.size or 0) - 1}; reduce it first"
                    )
        return array
