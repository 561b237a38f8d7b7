"""Tests each instruction against its meaning, on this processor, before first use."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tokitai_verify.algebra.types import ELEMENTARY, MACHINE, NARROW, bits
from tokitai_verify.errors import ToolchainError
from tokitai_verify.reference.operators import computed, same_bits
from tokitai_verify.reference.samples import around_ties, awkward, of_every_size, pointed
from tokitai_verify.runtime import toolchain
from tokitai_verify.source.instructions import Instruction
from tokitai_verify.source.isa import Isa, processor_features
from tokitai_verify.source.printer import compiler_options, heading
from tokitai_verify.source.rows import scalar
from tokitai_verify.storage import Shelf, digest

_VECTORS = 2048


def _probe(instruction: Instruction) -> str:
    """A function that applies the instruction once for each `n` below `rounds`."""
    name, lanes, element = instruction.name, instruction.lanes, scalar(instruction.operand)
    vector = f"{instruction.result}x{lanes}"
    operands = [f"(({type}x{lanes} *)in[{n}])[n]" for n, type in enumerate(instruction.operands)]
    call = {
        "load": f"{name}(in[0], stride, count)",
        "splat": f"{name}((({element} *)in[0])[n])",
        "bits": f"{name}(((uint{bits(instruction.operand)}_t *)in[0])[n])",
    }.get(instruction.op, f"{name}({', '.join(operands)})")
    step = f"(({vector} *)out)[n] = {call}"
    if instruction.op == "store":
        step = f"{name}(out, stride, count, {operands[0]})"
    head = f"void probe_{name}(void **in, void *out, int64_t rounds, int64_t stride, int64_t count)"
    return f"{head} {{\n  for (int64_t n = 0; n < rounds; n++) {step};\n}}\n"


def _aligned(array: np.ndarray) -> np.ndarray:
    room = np.empty(array.nbytes + 128, np.uint8)
    start = -room.ctypes.data % 128
    copy = room[start : start + array.nbytes].view(array.dtype)
    copy[:] = array
    return copy


def trials(instruction: Instruction, call: Callable[..., Any]) -> Iterator[tuple[Any, Any]]:
    """Pairs of what the hardware gave and what the table says."""
    op, lanes, dtype = instruction.op, instruction.lanes, MACHINE[instruction.result].dtype
    random, length = np.random.default_rng(0), _VECTORS * lanes
    args = [awkward(random, MACHINE[type].dtype, (length,)) for type in instruction.operands]
    blank = np.full(length, 7, dtype)
    if op in ("load", "store"):
        for stride, count in ((s, c) for s in (1, 3) for c in (*range(1, lanes + 2), 2**40)):
            live, expected, data = min(count, lanes), blank.copy(), args[0][count % 128 :]
            if op == "load":
                expected[:live], expected[live:lanes] = data[: live * stride : stride], 0
            else:
                expected[: live * stride : stride] = data[:live]
            yield call([data], blank, 1, stride, count), expected
    elif op in ("load_wide", "store_wide", "copy"):
        yield call(args, blank, _VECTORS, 0, 0), args[0]
    elif op in ("splat", "bits"):
        yield call(args, blank, _VECTORS, 0, 0), np.repeat(args[0][:_VECTORS], lanes)
    else:
        for arg in args:
            arg[length // 2 :] = pointed(random, arg.dtype, length // 2)
        if op in ("div", "mod", "mul_mod", "fma_mod"):
            shifts = np.arange(length, dtype=dtype) % bits(instruction.result)
            args[-1] = np.maximum(args[-1] >> shifts, 1)
        if op in ELEMENTARY:
            args = [of_every_size(random, dtype, length) for _ in args]
        if op == "convert" and instruction.result in NARROW:
            # Ordinary values are seldom subnormal, and almost never ties.
            patterns = random.integers(0, 256, length // 8 * dtype.itemsize, np.uint8)
            args[0][: length // 8 * 3] = around_ties(patterns.view(dtype)).ravel()
        yield call(args, blank, _VECTORS, 0, 0), computed(op, args, dtype)


@np.errstate(all="ignore")
def _test(library: ctypes.CDLL, instruction: Instruction) -> None:
    def call(args: list[np.ndarray], blank: np.ndarray, *numbers: int) -> np.ndarray:
        out, inputs = _aligned(blank), [_aligned(arg) for arg in args]
        pointers = (ctypes.c_void_p * len(inputs))(*(x.ctypes.data for x in inputs))
        probe = library[f"probe_{instruction.name}"]
        probe(pointers, ctypes.c_void_p(out.ctypes.data), *map(ctypes.c_int64, numbers))
        return out

    for got, expected in trials(instruction, call):
        if (wrong := np.flatnonzero(~same_bits(got, expected))).size:
            raise ToolchainError(
                f"the instruction {instruction.name} gives {got[wrong[0]]} where the table says "
                f"{expected[wrong[0]]}; try another compiler in CC, or TOKITAI_ISA=portable"
            )


def test(instructions: Sequence[Instruction], isa: Isa) -> None:
    """The cache remembers each that has passed, with this compiler on this processor."""
    options, shelf, untested = compiler_options(isa), Shelf("instructions"), {}
    setting = digest(toolchain.key_of("", options), *sorted(processor_features()))
    for each in instructions:
        if shelf.get(key := digest(setting, heading([each], isa), _probe(each))) is None:
            untested[each] = key
    if untested:
        text = heading([*untested], isa) + "".join(map(_probe, untested))
        library = toolchain.load(text, options)
        for each, key in untested.items():
            _test(library, each)
            shelf.put(key, b"tested")
