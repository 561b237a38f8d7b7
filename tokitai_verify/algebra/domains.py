"""Domains: what a tensor's elements are, how they are stored, and which laws they obey."""

from __future__ import annotations

from dataclasses import dataclass
from math import isfinite
from typing import Any

import numpy as np

from tokitai_verify.algebra.expr import App, Const, Expr, walk
from tokitai_verify.algebra.laws import ORDER_LAWS, RING_LAWS
from tokitai_verify.algebra.shapes import Size, Sizes, parse_shape
from tokitai_verify.algebra.text import listed
from tokitai_verify.algebra.types import (
    FLOATING,
    MACHINE,
    NARROW,
    QUARTERS,
    SIGNED,
    TRUTH,
    UNSIGNED,
    float_limits,
    from_bits,
    is_float,
    is_foreign,
    to_bits,
)
from tokitai_verify.errors import InputError

NUMERICS = ("real", "exact")


@dataclass(frozen=True)
class Contract:
    """Laws that a domain declares. Each one that a plan uses becomes an obligation."""

    laws: frozenset[str]
    scope: str
    """`exact` if results keep their bits; `real` if they are equal over the reals alone."""
    model: str
    """Where the evidence is sought: by z3 in `ieee`, `wrap`, `real` or `extended` (the reals with
    infinities and NaN) arithmetic, in Lean's `modular`, or by `finite` enumeration. A domain that
    no kernel holds has its laws `tested`."""


@dataclass(frozen=True, eq=False, repr=False)
class Domain:
    """A kind of number. Index one with sizes to get a tensor type: `f32["M", 64]`."""

    name: str
    storage: str
    """The machine type of its elements. If it is empty, only the eager functions take it."""
    contracts: tuple[Contract, ...]
    modulus: int | None = None
    is_field: bool = False

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Domain) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __getitem__(self, shape: int | str | Size | tuple[int | str | Size, ...]) -> TensorType:
        if not self.storage:
            raise InputError(
                f"a program cannot hold {self}; tv.matmul, tv.solve and the like take it"
            )
        return TensorType(self, *parse_shape(shape if isinstance(shape, tuple) else (shape,)))

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of this domain's arrays."""
        if self.storage:
            return MACHINE[self.storage].dtype
        return np.min_scalar_type(self.size - 1) if self.size else np.dtype(object)

    @property
    def size(self) -> int | None:
        """If the elements are the integers from 0 up to some number, that number."""
        return self.modulus

    def element(self, number: int) -> int:
        """In a domain that has a `size`, the element for which any integer stands."""
        assert self.modulus is not None
        return number % self.modulus

    @property
    def wide(self) -> Domain:
        """The domain in which its arithmetic is done: itself, unless it is for storage alone."""
        return f32 if self.storage in NARROW else self

    @property
    def adds(self) -> bool:
        return self.contract_for(frozenset({"add_comm"}), "real") is not None

    @property
    def subtracts(self) -> bool:
        return self.contract_for(frozenset({"neg_neg"}), "exact") is not None

    @property
    def ordered(self) -> bool:
        return self.contract_for(ORDER_LAWS, "exact") is not None

    @property
    def rounding(self) -> tuple[float, float] | None:
        """The unit roundoff and a bound on what one underflow loses, if operations round."""
        if not is_float(self.dtype):
            return None
        limits = float_limits(self.dtype)
        return float(limits.eps) / 2, float(limits.smallest_subnormal)

    @property
    def extremes(self) -> tuple[Any, Any]:
        """The least and greatest elements of an ordered domain."""
        if self.rounding:
            return -np.inf, np.inf
        if self.dtype.kind == "b":
            return False, True
        return np.iinfo(self.dtype).min, np.iinfo(self.dtype).max

    def contract_for(self, laws: frozenset[str], numerics: str) -> Contract | None:
        """The strongest contract that holds all of these laws under these numerics."""
        for contract in self.contracts:
            if laws <= contract.laws and contract.scope in ("exact", numerics):
                return contract
        return None

    def literal(self, value: Any) -> Const:
        return Const(to_bits(value, self.storage), self.name)

    def constant(self, name: str) -> Const:
        """`zero`, `one`, `lowest`, which is the maximum of nothing, or `highest`."""
        if name in ("lowest", "highest"):
            return self.literal(self.extremes[name == "highest"])
        return self.literal({"zero": 0, "one": 1}[name])

    def spelled(self, node: App) -> Expr:
        """One of this domain's operators, in those of its storage."""
        return node


@dataclass(frozen=True)
class TensorType:
    """A domain and a shape, whose axes are products of integers and named sizes."""

    domain: Domain
    shape: tuple[Expr, ...]
    declared: Sizes = ()
    """In a program's signature, the sizes that the shape names."""

    def __repr__(self) -> str:
        return f"{self.domain}[{listed(self.shape)}]"


_IEEE_LAWS = ORDER_LAWS | {"sub_zero", "sub_def", "neg_neg", "mul_one", "one_mul"}
FINITE_LAWS = {"mul_zero", "mul_add", "add_mul", "sub_mul", "sub_self"}
_FLOAT = (
    Contract(_IEEE_LAWS, "exact", "ieee"),
    Contract(ORDER_LAWS | RING_LAWS - FINITE_LAWS, "real", "extended"),
    Contract(RING_LAWS, "real", "real"),
)
_WRAPPING = (Contract(RING_LAWS | ORDER_LAWS, "exact", "wrap"),)
_STORED = (Contract(frozenset(), "exact", "ieee"),)
"""No laws. A rule that needs none still asks for a contract."""

f16 = Domain("f16", "f16", _STORED)
bf16 = Domain("bf16", "bf16", _STORED)
f32 = Domain("f32", "f32", _FLOAT)
f64 = Domain("f64", "f64", _FLOAT)
f8e4m3fn, f8e4m3fnuz, f8e5m2, f8e5m2fnuz = (Domain(name, name, _STORED) for name in QUARTERS)
i8, i16, i32, i64 = (Domain(name, name, _WRAPPING) for name in SIGNED)
u8, u16, u32, u64 = (Domain(name, name, _WRAPPING) for name in UNSIGNED)
bool_ = Domain(TRUTH, TRUTH, (Contract(ORDER_LAWS, "exact", "wrap"),))
_NUMPY = (f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64, bool_)
_FOREIGN = (bf16, f8e4m3fn, f8e4m3fnuz, f8e5m2, f8e5m2fnuz)
NATIVE = (*_NUMPY, *_FOREIGN)
_BY_DTYPE = {domain.dtype: domain for domain in _NUMPY}
_BY_NAME = {MACHINE[domain.storage].numpy_name: domain for domain in _FOREIGN}


def native(dtype: np.dtype[Any]) -> Domain | None:
    """The domain whose elements are NumPy's own of this dtype."""
    return _BY_DTYPE.get(dtype) or (_BY_NAME[dtype.name] if is_foreign(dtype) else None)


def is_finite(*roots: Expr) -> bool:
    """Whether no constant in the expressions is an infinity or a NaN."""
    constants = {n for n in walk(*roots) if isinstance(n, Const) and n.type in FLOATING}
    return all(isfinite(from_bits(n.value, n.type)) for n in constants)
