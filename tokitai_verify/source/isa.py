"""The instruction sets, and which of them this processor has."""

import os
import platform
from dataclasses import dataclass
from functools import cache
from importlib import import_module

from tokitai_verify.errors import InputError, ToolchainError


@dataclass(frozen=True)
class Isa:
    name: str
    vector_bytes: int
    registers: int
    features: tuple[str, ...]
    """The hardware flags that it needs. Each is also the compiler's `-m` option."""

    @property
    def fuses(self) -> bool:
        """Whether a fused multiply-add is one instruction, and not a call into libm."""
        return "fma" in self.features or platform.machine() in ("aarch64", "arm64")


AVX2 = Isa("avx2", 32, 16, ("avx2", "fma"))
AVX512 = Isa("avx512", 64, 32, (*AVX2.features, "avx512f", "avx512bw", "avx512dq", "avx512vl"))
VNNI = Isa("avx512vnni", 64, 32, (*AVX512.features, "avx512vnni"))
GFNI = Isa("avx512gfni", 64, 32, (*VNNI.features, "gfni"))
PORTABLE = Isa("portable", 16, 16, ())
ISAS = {isa.name: isa for isa in (GFNI, VNNI, AVX512, AVX2, PORTABLE)}


@cache
def processor_features() -> frozenset[str]:
    """What both the processor and the operating system support, as NumPy found at start-up."""
    found = import_module("numpy._core._multiarray_umath").__cpu_features__
    return frozenset(name.lower().replace("fma3", "fma") for name, has in found.items() if has)


def available() -> list[Isa]:
    """The instruction sets that run here, the widest first."""
    features = processor_features()
    return [isa for isa in ISAS.values() if features.issuperset(isa.features)]


def chosen() -> Isa:
    """The widest instruction set that runs here, unless `TOKITAI_ISA` names another."""
    name = os.environ.get("TOKITAI_ISA")
    if not name:
        return available()[0]
    if name not in ISAS:
        raise InputError(f"TOKITAI_ISA must be one of {', '.join(ISAS)}, not {name!r}")
    if ISAS[name] not in available():
        raise ToolchainError(f"TOKITAI_ISA asks for {name}, which this processor does not have")
    return ISAS[name]
