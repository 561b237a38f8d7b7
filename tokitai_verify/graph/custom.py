"""The nodes of a user's op. They hold Python code, so no saved plan has one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from tokitai_verify.algebra.codec import UNSTORED
from tokitai_verify.algebra.domains import Domain, TensorType
from tokitai_verify.algebra.exact import domain_named
from tokitai_verify.algebra.expr import Expr
from tokitai_verify.algebra.shapes import checked
from tokitai_verify.algebra.viewed import Viewed, packed, unpacked
from tokitai_verify.errors import InputError, RefutedError
from tokitai_verify.graph.graph import Graph, Node
from tokitai_verify.graph.op import Conditions, Index, Op, Operand, not_negative


@dataclass(frozen=True, eq=False)
class Call:
    """One use of a user's op. Nodes hold its values in the `underlying` types of its domains."""

    definition: Any
    """The op as it was when it was called, whatever has its name since."""
    attributes: Mapping[str, Any]
    operands: tuple[Domain, ...]
    result: Domain

    @property
    def name(self) -> str:
        return str(self.definition.name)

    @property
    def body(self) -> Callable[..., Any] | None:
        """The function of traced operands that defines it, unless it is opaque."""
        opaque = self.definition.kind == "opaque"
        return None if opaque else partial(self.definition._function, **self.attributes)

    def kernel(self, backend: str) -> Callable[..., Any]:
        if backend not in self.definition._kernels:
            raise InputError(f"the op {self.name} has no kernel for {backend}")
        return self.definition._kernels[backend]  # type: ignore[no-any-return]

    @property
    def rounds(self) -> bool:
        return _base(self.result).rounding is not None

    @staticmethod
    def seen_shape(shape: tuple[Any, ...], domain: Domain) -> tuple[Any, ...]:
        """From that of the underlying type."""
        return shape[: len(shape) - len(domain.tail)] if isinstance(domain, Viewed) else shape

    def tolerance(self, expected: np.ndarray) -> float:
        """How far a float of a kernel's result may lie from the reference's."""
        if not (rounding := _base(self.result).rounding):
            return 0.0
        share = self.definition._tolerance
        sizes = np.abs(expected.astype(np.float64))
        largest = sizes[np.isfinite(sizes)].max(initial=0)
        return float(largest * (rounding[0] ** 0.5 if share is None else share))

    def invoke(self, what: str, function: Callable[..., Any], *args: Any) -> Any:
        try:
            return function(*args, **self.attributes)
        except Exception as error:
            raise InputError(f"{what} of the op {self.name} failed: {error!r}") from error

    def held(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        """Its operands in their dtypes, where an arithmetic of the reference has used doubles."""
        return [np.asarray(x, _base(d).dtype) for x, d in zip(arrays, self.operands, strict=True)]

    def _lent(self, arrays: Sequence[Any]) -> Iterator[np.ndarray]:
        return map(_lent, self.held(arrays), self.operands)

    def run(self, backend: str, arrays: Sequence[Any], shape: tuple[int, ...]) -> np.ndarray:
        """A kernel's result, if it has the type that the rest of the plan was proved for."""
        what, domain = f"the {backend} kernel", self.result
        result = self.invoke(what, self.kernel(backend), *self._lent(arrays))
        shape = self.seen_shape(shape, domain)
        problem = f"{what} of the op {self.name} must give {domain}{list(shape)}, and gives"
        if not isinstance(result, np.ndarray | np.generic):
            raise RefutedError(f"{problem} a {type(result).__name__}")
        if (result.dtype, result.shape) != (domain.dtype, shape):
            raise RefutedError(f"{problem} {result.dtype}{list(result.shape)}")
        # The kernel may keep what it has returned.
        result = np.array(result, order="C")
        if domain.size and (result >= domain.size).any():
            raise RefutedError(f"{problem} the element {result.max()}")
        return unpacked(result, domain)  # type: ignore[no-any-return]

    def check_invariant(self, span: str, result: Any, arrays: Sequence[Any]) -> None:
        given = (_lent(result, self.result), *self._lent(arrays))
        if not np.all(self.invoke("the invariant", self.definition._invariant, *given)):
            raise RefutedError(f"{span}: a result of the op {self.name} breaks its invariant")


def _lent(array: np.ndarray, domain: Domain) -> Any:
    """A copy, since a user's function may keep it, and one that it cannot write by mistake."""
    copy = packed(np.array(array, order="C"), domain)
    copy.flags.writeable = False
    return copy


def _base(domain: Domain) -> Domain:
    return domain.base if isinstance(domain, Viewed) else domain


@dataclass(frozen=True)
class Called(Op):
    """Its first operand is what a user's op made of the others, and is passed on.

    It carries that op's rules while a program is traced. `Builder.finish` takes it out.
    """

    call: Call

    def count_operands(self) -> int:
        return 1 + len(self.call.operands)

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        return TensorType(args[0].domain, args[0].shape)

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        return args[0].at(index)

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return args[0]

    def __str__(self) -> str:
        return self.call.name


def unmarked(graph: Graph) -> tuple[Graph, tuple[Node, ...]]:
    """The graph less its `Called` nodes; and those, with operands that are still in it."""
    passed: dict[str, str] = {}
    kept, marks = list[Node](), list[Node]()
    for node in graph.nodes:
        if not passed.keys().isdisjoint(node.args):
            node = replace(node, args=tuple(passed.get(arg, arg) for arg in node.args))
        if isinstance(node.op, Called):
            passed[node.name] = node.args[0]
        (marks if node.name in passed else kept).append(node)
    if not marks:
        return graph, ()

    def moved(pairs: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
        return tuple((label, passed.get(name, name)) for label, name in pairs)

    uses = (replace(use, places=moved(use.places)) for use in graph.uses)
    return Graph(graph.sizes, tuple(kept), moved(graph.outputs), tuple(uses)), tuple(marks)


@dataclass(frozen=True)
class Opaque(Op):
    """A function of which only the type is known. With no definition, no rewrite looks through it.

    Two are equal just if one definition made both, with the same attributes.
    """

    identity: str
    domain: str
    shape: tuple[Expr, ...]
    call: Call = field(compare=False, metadata=UNSTORED)
    locality, driver = "opaque", "opaque"

    def count_operands(self) -> int:
        return len(self.call.operands)

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        return TensorType(domain_named(self.domain), checked(self.shape))

    def requires(self, args: Sequence[TensorType]) -> Conditions:
        return not_negative(self.shape)

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return numbers.of(domain_named(self.domain)).opaque(self.call, args, shape)

    def __str__(self) -> str:
        return f"opaque<{self.call.name}>"
