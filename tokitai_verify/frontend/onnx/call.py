"""One node, as the converter of its op sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, Protocol, TypeVar

import numpy as np

from tokitai_verify.algebra.domains import Domain, f32, f64
from tokitai_verify.algebra.expr import Expr
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.builder import Builder
from tokitai_verify.frontend.lengths import Length, position
from tokitai_verify.frontend.onnx.sizes import Sizes
from tokitai_verify.frontend.onnx.syntax import Body, Signature
from tokitai_verify.frontend.onnx.values import (
    SMALL,
    Dim,
    Known,
    Unknown,
    Value,
    dim,
    domain_of,
    dtype_numbered,
    dtype_of,
)
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.graph import MAX_NODES
from tokitai_verify.graph.leaves import Input

T = TypeVar("T")


class Context(Protocol):
    builder: Builder
    sizes: Sizes

    def tensor(self, value: Value) -> Tensor: ...

    def demand(self, low: Expr, high: Expr) -> None: ...

    def guarded(
        self, values: list[Value | None], kept: Expr, other: Expr
    ) -> list[Value | None]: ...


@dataclass(frozen=True)
class Call:
    """An omitted input is None. Attributes that are not given have their opset's defaults."""

    context: Context
    signature: Signature
    values: Sequence[Value | None]
    attributes: dict[str, Any]
    outputs: Sequence[str]
    run: Callable[[Body, Sequence[Value]], list[Value]]
    """It imports a graph that is an attribute of this node."""

    @property
    def version(self) -> int:
        """The opset in which the op took its present meaning."""
        return int(self.signature.schema.since_version)

    @property
    def builder(self) -> Builder:
        return self.context.builder

    @property
    def sizes(self) -> Sizes:
        return self.context.sizes

    def has(self, n: int) -> bool:
        return n < len(self.values) and self.values[n] is not None

    def wants(self, n: int) -> bool:
        return any(self.outputs[n : n + 1])

    def value(self, n: int) -> Value:
        if n >= len(self.values) or (value := self.values[n]) is None:
            raise InputError(f"it needs an input at position {n}")
        return value

    def __getitem__(self, n: int) -> Tensor:
        return self.context.tensor(self.value(n))

    def optional(self, n: int) -> Tensor | None:
        return self[n] if self.has(n) else None

    @property
    def all(self) -> list[Tensor]:
        return [self[n] for n in range(len(self.values))]

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def number(self, attribute: str, default: float = 0) -> float:
        number: float = self.get(attribute, default)
        return number

    def choice(self, attribute: str, choices: dict[Any, T], default: Any = None) -> T:
        if (value := self.get(attribute, default)) not in choices:
            raise self.refuse(attribute)
        return choices[value]

    def flag(self, attribute: str) -> bool:
        return self.choice(attribute, {0: False, 1: True}, 0)

    def refuse(self, attribute: str) -> InputError:
        return InputError(f"{attribute}={self.get(attribute)!r} is not supported")

    def domain(self, attribute: str, default: Domain | None = None) -> Domain:
        if default is not None and not self.get(attribute):
            return default
        return domain_of(dtype_numbered(self.get(attribute)))

    def stash(self) -> Domain:
        """The type of the inner values. None of those is ever narrowed, so it must be wide."""
        if (domain := self.domain("stash_type", f32)) not in (f32, f64):
            raise self.refuse("stash_type")
        return domain

    def axis(self, default: int = 0) -> int:
        return position(self.get("axis", default), self.value(0).ndim)

    def known(self, n: int) -> Known:
        value = self.value(n)
        if isinstance(value, Known):
            return value
        draft, problem = self.builder.draft, f"its {self._role(n)} must be known at import"
        given = [node for node in draft.live([value._name]) if isinstance(node.op, Input)]
        inputs = {node.op.label: node for node in given if isinstance(node.op, Input)}
        if not inputs or any(draft.types[node.name].shape[1:] for node in given):
            raise InputError(
                f"{problem}, and is computed from data, or by float arithmetic that rounds or is "
                "on a symbolic size"
            )
        raise Unknown(
            f"{problem}, and depends on the input {', '.join(map(repr, inputs))}; make that an "
            "initializer, or use tokitai_verify.onnx_backend, which compiles for each value",
            list(inputs),
        )

    def _role(self, n: int) -> str:
        return f"input {self.signature.inputs[min(n, len(self.signature.inputs) - 1)]}"

    def array(self, n: int) -> np.ndarray:
        """An input that is known, and the same at every size."""
        if (known := self.known(n)).symbolic:
            problem = f"its {self._role(n)} depends on a symbolic size; make that axis fixed"
            raise Unknown(problem, sizes=True)
        return known.array

    def lengths(self, name: str) -> list[Dim] | None:
        """Later opsets take as an input what earlier ones took as an attribute of that name."""
        if name not in self.signature.inputs:
            given = self.get(name)
            return [given] if isinstance(given, int) else given
        if not self.has(n := self.signature.inputs.index(name)):
            return None
        known = self.known(n)
        if known.dtype.kind not in "iu" or known.ndim > 1 or known.array.size > SMALL:
            raise InputError(f"its input {name} must be a short list of integers")
        return [dim(each) for each in known.expressions.flat]

    def integers(self, name: str) -> list[int] | None:
        given = self.lengths(name)
        return None if given is None else fixed(given, f"its {name}")

    def full(self, shape: Sequence[Dim], value: Any, domain: Domain) -> Tensor:
        return self.builder.constant(value, domain).broadcast_to(shape)

    def iota(self, length: Dim, trailing: int = 0) -> Tensor:
        """0, 1, 2 ..., followed by so many axes of one element."""
        return self.builder.iota(length).reshape(length, *[1] * trailing)


Result = Value | Sequence[Value | None] | None
Converter = Callable[[Call], Result]
"""It gives None to leave the node to the standard's own definition of the op."""


def fixed(dims: Sequence[Dim], what: str) -> list[int]:
    if symbolic := [each for each in dims if isinstance(each, Length)]:
        raise Unknown(f"{what} cannot be symbolic, as {symbolic[0]} is; make it fixed", sizes=True)
    return [each for each in dims if not isinstance(each, Length)]


def rounds(count: int) -> range:
    """Those of a loop that is written out."""
    if count > MAX_NODES:
        raise InputError(f"it has {count} rounds, and at most {MAX_NODES} can be written out")
    return range(count)


def product(dims: Sequence[Dim]) -> Dim:
    total: Dim = 1
    for each in dims:
        total = each * total
    return total


def wide(convert: Converter) -> Converter:
    """Halves are widened, and results narrowed once, to the type of the first input."""

    @wraps(convert)
    def converted(call: Call) -> Result:
        def widened(value: Value | None) -> Value | None:
            if value is None or (domain := domain_of(dtype_of(value))) == domain.wide:
                return value
            return call.context.tensor(value).astype(domain.wide)

        def narrowed(value: Value | None) -> Value | None:
            if isinstance(value, Tensor) and value.domain == narrow.wide:
                return value.astype(narrow)
            return value

        narrow = domain_of(dtype_of(call.value(0)))
        result = convert(replace(call, values=[*map(widened, call.values)]))
        return [*map(narrowed, result)] if isinstance(result, Sequence) else narrowed(result)

    return converted
