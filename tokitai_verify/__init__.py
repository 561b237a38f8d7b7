"""Tokitai: a verified kernel compiler. The public interface is `__all__`; see `docs/api.md`."""

from tokitai_verify.algebra.domains import GF, Domain, f32, f64, i32, i64
from tokitai_verify.algebra.shapes import Size
from tokitai_verify.eager import matmul
from tokitai_verify.errors import (
    InputError,
    RefutedError,
    TokitaiError,
    ToolchainError,
    UnprovedError,
)
from tokitai_verify.frontend.tensor import Tensor, maximum, relu
from tokitai_verify.frontend.tracer import Program, program
from tokitai_verify.ledger import Ledger
from tokitai_verify.plan import Plan, compile, load_plan

__all__ = [
    "GF",
    "Domain",
    "InputError",
    "Ledger",
    "Plan",
    "Program",
    "RefutedError",
    "Size",
    "Tensor",
    "TokitaiError",
    "ToolchainError",
    "UnprovedError",
    "compile",
    "f32",
    "f64",
    "i32",
    "i64",
    "load_plan",
    "matmul",
    "maximum",
    "program",
    "relu",
]
