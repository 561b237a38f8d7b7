"""Matrix products of arrays, through plans that are proved once and kept."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import Domain, bf16, f16, f32, f64, i32, i64, native
from tokitai_verify.algebra.equations import Equation
from tokitai_verify.algebra.exact import Zmod
from tokitai_verify.algebra.facts import Fact
from tokitai_verify.algebra.shapes import Size
from tokitai_verify.algebra.types import MAX_SIZE
from tokitai_verify.checker.obligation import Obligation
from tokitai_verify.checker.statements import of_fact, of_theorem
from tokitai_verify.compiling import built, device_for, proved, tuning_for
from tokitai_verify.errors import InputError, RefutedError, UnprovedError
from tokitai_verify.frontend.builder import Builder
from tokitai_verify.frontend.tensor import widened
from tokitai_verify.frontend.tracer import Program
from tokitai_verify.graph.graph import Model
from tokitai_verify.graph.products import MatMul, SignedMatMul
from tokitai_verify.kernel.devices import Device
from tokitai_verify.ledger import Ledger
from tokitai_verify.plan import Options, Plan
from tokitai_verify.producers.products import Product
from tokitai_verify.producers.records import class_of, records_for
from tokitai_verify.producers.schedules.blocking import Extents
from tokitai_verify.provers.discharge import discharge
from tokitai_verify.runtime.gpu.device import open_gpu, reshaped
from tokitai_verify.runtime.gpu.foreign import borrowed, is_on_device, turned
from tokitai_verify.source import isa

_Layout = tuple[tuple[bool, ...], bool]
"""For each batch axis, whether it is stretched; and whether the matrices lie transposed."""
_PLAIN: _Layout = ((), False)
_LONGEST = (2**10, 2**12, 2**16, MAX_SIZE)
"""A plan that is told how long the inner axis can be may need fewer moduli."""
_IMPLIED = frozenset({f16, bf16, f32, f64, i32, i64})


def implied(dtype: np.dtype[Any]) -> Domain | None:
    """The domain in which matrices of this dtype are multiplied as they are, if none is named."""
    return domain if (domain := native(dtype)) in _IMPLIED else None


def _stretched(shape: tuple[int, ...], batch: tuple[int, ...]) -> tuple[bool, ...]:
    return tuple(own != full for own, full in zip(shape, batch, strict=False))


def _laid_out(x: np.ndarray, batch: tuple[int, ...]) -> tuple[np.ndarray, _Layout]:
    x = x[(None,) * (len(batch) + 2 - x.ndim)]
    transposed = not x.flags.c_contiguous and x.mT.flags.c_contiguous
    return (x.mT if transposed else x), (_stretched(x.shape, batch), transposed)


def product_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    """By NumPy's rules."""
    if not (a and b) or a[-1] != b[-min(len(b), 2)]:
        raise InputError(f"cannot multiply shapes {list(a)} and {list(b)}")
    try:
        batch = np.broadcast_shapes(a[:-2], b[:-2]) if len(b) > 2 else a[:-2]
    except ValueError:
        raise InputError(f"cannot broadcast shapes {list(a)} and {list(b)}") from None
    return (*batch, *a[-2:-1], *b[-1:] * (len(b) > 1))


@dataclass(frozen=True, eq=False)
class Engine:
    """Multiplies under one set of options, and keeps the evidence of all that it has used."""

    options: Options

    @cached_property
    def _ledgers(self) -> dict[object, Ledger]:
        return {}

    @cached_property
    def plan(self) -> Any:
        return lru_cache(256)(self._plan)

    def _plan(
        self,
        domain: Domain,
        a: _Layout = _PLAIN,
        b: _Layout = _PLAIN,
        signed: bool = False,
        way: str | None = None,
        longest: int = MAX_SIZE,
    ) -> Plan:
        builder, operands, inner = Builder(lambda: "tv.matmul"), [], Size("K", max=longest)
        for label, (stretched, transposed), axes in (
            ("a", a, ("M", inner)),
            ("b", b, (inner, "N")),
        ):
            batch = (1 if single else f"B{n}" for n, single in enumerate(stretched))
            operands.append(
                builder.input(label, domain[(*batch, *axes[:: -1 if transposed else 1])])
            )
        op = (SignedMatMul if signed else MatMul)(a[1], b[1])
        product = widened(partial(builder.add, op), *operands)
        return self.compiled(builder.finish({"product": product}), way)

    def compiled(self, model: Model, way: str | None = None) -> Plan:
        program = Program(self.matmul, model)
        policy = replace(self.options.policy, way=way)
        plan = built(proved(program, replace(self.options, policy=policy)))
        self._ledgers[plan.ledger.program, way] = plan.ledger
        return plan

    def rely_on(self, *facts: Fact | Equation) -> None:
        """Have Lean's word for the theorems behind a driver, or do not go on."""
        if self.options.target != "reference" and facts not in self._ledgers:
            stated = (of_fact(x) if isinstance(x, Fact) else of_theorem(x) for x in facts)
            wanted = [Obligation("theorem", each.theorem, each) for each in stated]
            entries = discharge(wanted, self.options.effort)
            self._ledgers[facts] = Ledger("", self.options.numerics, entries, ())

    @property
    def ledger(self) -> Ledger:
        entries = {entry.key: entry for each in self._ledgers.values() for entry in each.entries}
        found = Ledger("", self.options.numerics, tuple(entries.values()), ())
        return replace(
            found,
            device=max((each.device for each in self._ledgers.values()), default=""),
            degradations=tuple(
                {x: 0 for each in self._ledgers.values() for x in each.degradations}
            ),
            fallbacks=[*{x: 0 for each in self._ledgers.values() for x in each.fallbacks}],
        )

    def matmul(self, a: np.ndarray, b: np.ndarray, domain: Domain, signed: bool = False) -> Any:
        """`a @ b` in a domain that kernels hold."""
        shape = product_shape(a.shape, b.shape)
        batch = shape[: max(a.ndim, b.ndim) - 2] if b.ndim > 2 else ()
        if b.ndim <= 2:
            # One right operand serves all rows, so it is packed once for the whole batch.
            a, b = a.reshape(math.prod(a.shape[:-1]), a.shape[-1]), b if b.ndim == 2 else b[:, None]
        sizes = (a.shape[-2] if a.ndim > 1 else 1, a.shape[-1], b.shape[-1], math.prod(batch))
        product = self._product(_laid_out(a, batch), _laid_out(b, batch), domain, signed, *sizes)
        return product if product.shape == shape else product.reshape(shape)

    def _product(
        self,
        a: tuple[Any, _Layout],
        b: tuple[Any, _Layout],
        domain: Domain,
        signed: bool,
        *sizes: int,
    ) -> Any:
        """`sizes` are the rows, terms, columns and matrices."""
        plan = self.plan_for(domain, a[1], b[1], signed, sizes)
        return plan.run({"a": a[0], "b": b[0]})["product"]

    @cached_property
    def plan_for(self) -> Any:
        return lru_cache(1024)(self._plan_for)

    @cached_property
    def _records(self) -> Any:
        return cache(lambda domain: tuning_for(self.options, [domain]))

    def _plan_for(
        self, domain: Domain, a: _Layout, b: _Layout, signed: bool, sizes: tuple[int, ...]
    ) -> Any:
        """Each family takes seconds to prove for a modulus, so such a plan holds just one."""
        if not domain.modulus:
            return self.plan(domain, a, b, signed, None, MAX_SIZE)
        limits = (limit for limit in _LONGEST if sizes[1] <= limit)
        longest = next(limits, MAX_SIZE) if domain.modulus > 2**16 else MAX_SIZE
        ops, unit = ("signedmatmul" if signed else "matmul",), self._device or isa.chosen()
        product = Product(unit, domain, ops, (a[1], b[1]), longest=longest)

        def taking(way: str) -> Any:
            bound = longest if way.startswith("words") else MAX_SIZE
            return self.plan(domain, a, b, signed, way, bound)

        for record in records_for(product, self._records(domain)):
            if record.shape == tuple(map(class_of, sizes)) and product.named(record.way):
                with suppress(RefutedError, UnprovedError):
                    return taking(record.way)
        return taking(product.cheapest(Extents(*sizes), self.options.policy.weights))

    @cached_property
    def _device(self) -> Device | None:
        return device_for(self.options.target)

    def takes_on_device(self, *operands: Any) -> bool:
        return (
            self.options.target != "cpu" and any(map(is_on_device, operands)) and bool(self._device)
        )

    def on_device(self, a: Any, b: Any, domain: Domain | None) -> Any:
        """`a @ b` of two arrays that lie on the GPU, which are read where they lie."""
        assert self._device
        if not (is_on_device(a) and is_on_device(b)):
            raise InputError("one operand lies on the GPU and the other on the host; move one")
        gpu = open_gpu(self._device.name)
        (a, a_turned), (b, b_turned) = (borrowed(gpu, *x, True) for x in ((a, "a"), (b, "b")))
        left, right = (
            turned(x.shape) if is_turned else x.shape
            for x, is_turned in ((a, a_turned), (b, b_turned))
        )
        shape, signed = product_shape(left, right), domain == i32 and a.dtype == b.dtype == np.int8
        if signed:
            (a, b), domain = (replace(x, dtype=np.dtype(np.uint8)) for x in (a, b)), Zmod(256)
        if not (domain := domain or implied(a.dtype)):
            raise InputError(f"a holds {a.dtype} and lies on a GPU; name a domain")
        if not domain.storage:
            raise InputError(f"{domain} is multiplied from arrays on the host; copy them there")
        left, right = (1,) * (a.ndim == 1) + left, right + (1,) * (b.ndim == 1)
        batch = np.broadcast_shapes(left[:-2], right[:-2]) if len(left + right) > 4 else ()

        def laid_out(x: Any, own: tuple[int, ...], is_turned: bool) -> tuple[Any, _Layout]:
            own = (1,) * (len(batch) + 2 - len(own)) + (turned(own) if is_turned else own)
            return reshaped(x, own), (_stretched(own, batch), is_turned)

        operands = laid_out(a, left, a_turned), laid_out(b, right, b_turned)
        product = self._product(*operands, domain, signed, *left[-2:], right[-1], math.prod(batch))
        return reshaped(replace(product, dtype=i32.dtype) if signed else product, shape)

    def signed_bytes(self, a: np.ndarray, b: np.ndarray) -> Any:
        """int8 operands, and int32 sums that wrap."""
        return self.matmul(a.view(np.uint8), b.view(np.uint8), Zmod(256), True).view(np.int32)


@lru_cache(64, typed=True)
def _engine(target: str, numerics: str, threads: int | None) -> Engine:
    return Engine(Options(target, numerics, threads))


def engine_for(target: Any = "cpu", numerics: Any = "real", threads: Any = None) -> Engine:
    if not (type(target) is type(numerics) is str and (threads is None or type(threads) is int)):
        Options(target, numerics, threads)  # names the fault, which the cache's lookup would not
    return _engine(target, numerics, threads)
