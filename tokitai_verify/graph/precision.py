"""Ops on the digits of p-adic integers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import Domain, TensorType
from tokitai_verify.algebra.exact import PadicDomain, Zp
from tokitai_verify.algebra.expr import App, Expr
from tokitai_verify.algebra.facts import LAYERED
from tokitai_verify.algebra.shapes import Size
from tokitai_verify.errors import InputError
from tokitai_verify.graph.graph import Graph, Node
from tokitai_verify.graph.leaves import Input
from tokitai_verify.graph.op import Index, Op, Operand
from tokitai_verify.graph.products import MatMul


def padic_domain(op: object, type: TensorType) -> PadicDomain:
    if not isinstance(type.domain, PadicDomain):
        raise InputError(f"{op} takes p-adic integers, such as tv.Zp(5, 20), and not {type}")
    return type.domain


@dataclass(frozen=True)
class Truncate(Op):
    """The first `digits` digits. It is to precision what restriction is to a cover."""

    digits: int

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        domain = padic_domain("residue", args[0])
        if not 0 < self.digits <= domain.digits:
            raise InputError(
                f"{domain} has residues of 1 to {domain.digits} digits, not {self.digits}"
            )
        return TensorType(Zp(domain.prime, self.digits)[()].domain, args[0].shape)

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        return App("truncate", (args[0].at(index),), self.infer([args[0].type]).domain.name)

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        modulus = numbers.domain.prime**self.digits
        return np.asarray(args[0] % modulus).astype(np.min_scalar_type(modulus - 1))


@dataclass(frozen=True)
class LayeredMatMul(MatMul):
    """A product whose terms each skip as many of these first digits as their valuations allow."""

    shifts: tuple[int, ...] = (0,)
    derived, driver, theorem = True, "strata", LAYERED

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        digits = padic_domain(self, product := super().infer(args)).digits
        if self.shifts[:1] != (0,) or [*self.shifts] != sorted({*self.shifts} & {*range(digits)}):
            raise InputError(f"{self} needs shifts that rise from 0 and stay below {digits}")
        return product

    def rings(self, type: TensorType) -> list[Domain]:
        return [padic_domain(self, type).ring(shift) for shift in self.shifts]


def product_in(domain: str, longest: int) -> Graph:
    """`a @ b`, for any sizes with an inner axis of at most this length."""
    m, k, n = sizes = Size("M"), Size("K", max=longest), Size("N")
    nodes = (
        Node("a", Input(domain, (m.var, k.var), "a"), (), "a stratum"),
        Node("b", Input(domain, (k.var, n.var), "b"), (), "a stratum"),
        Node("product", MatMul(), ("a", "b"), "a stratum"),
    )
    return Graph(sizes, nodes, (("product", "product"),))
