"""What every representation of a matrix can do, and the dense and lazy ones."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Protocol

import numpy as np

from tokitai_verify.algebra.domains import Domain
from tokitai_verify.eager import Engine
from tokitai_verify.exact.products import product
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.sparse.compressed import Compressed, Pair, are_stored, scaled, summed, total
from tokitai_verify.sparse.products import Pattern


class Form(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def domain(self) -> Domain: ...
    @property
    def shape(self) -> Pair: ...
    @property
    def transposed(self) -> Form: ...
    def compressed(self, engine: Engine) -> Compressed: ...
    def scaled(self, factor: np.ndarray, engine: Engine) -> Form: ...
    def apply(self, x: Any, engine: Engine) -> Any:
        """Its product with a matrix that is in its domain: an array, or a traced one."""


@dataclass(frozen=True, eq=False)
class Dense:
    domain: Domain
    array: np.ndarray
    name = "dense"

    @property
    def shape(self) -> Pair:
        return self.array.shape[0], self.array.shape[1]

    @property
    def transposed(self) -> Dense:
        return Dense(self.domain, self.array.T)

    def compressed(self, engine: Engine) -> Compressed:
        stored = are_stored(self.domain, self.array.reshape(-1, 1, 1)).reshape(self.shape)
        rows, columns = map(np.ascontiguousarray, np.nonzero(stored))
        return Compressed(self.domain, self.shape, rows, columns, self.array[stored, None, None])

    def scaled(self, factor: np.ndarray, engine: Engine) -> Dense:
        return Dense(self.domain, scaled(factor, self.array, self.domain, engine))

    def apply(self, x: Any, engine: Engine) -> Any:
        if isinstance(x, Tensor):
            return self.array @ x
        return product(self.array, x, self.domain, engine)


@dataclass(frozen=True, eq=False)
class Sum:
    terms: tuple[Form, ...]
    name = "lazy"

    @property
    def domain(self) -> Domain:
        return self.terms[0].domain

    @property
    def shape(self) -> Pair:
        return self.terms[0].shape

    @property
    def transposed(self) -> Sum:
        return Sum(tuple(term.transposed for term in self.terms))

    def compressed(self, engine: Engine) -> Compressed:
        return total([term.compressed(engine) for term in self.terms], engine)

    def scaled(self, factor: np.ndarray, engine: Engine) -> Sum:
        return Sum(tuple(term.scaled(factor, engine) for term in self.terms))

    def apply(self, x: Any, engine: Engine) -> Any:
        first, *others = parts = [term.apply(x, engine) for term in self.terms]
        if isinstance(x, Tensor) or not others:
            return sum(others, first)
        everything = Pattern(np.arange(len(parts)), np.array([0, len(parts)]))
        return summed(everything, np.stack(parts), self.domain, engine)[0]


@dataclass(frozen=True, eq=False)
class Product:
    factors: tuple[Form, ...]
    name = "lazy"

    @property
    def domain(self) -> Domain:
        return self.factors[0].domain

    @property
    def shape(self) -> Pair:
        return self.factors[0].shape[0], self.factors[-1].shape[1]

    @property
    def transposed(self) -> Product:
        return replace(self, factors=tuple(each.transposed for each in reversed(self.factors)))

    def compressed(self, engine: Engine) -> Compressed:
        formed = (factor.compressed(engine) for factor in reversed(self.factors))
        return reduce(lambda right, left: left.times(right, engine), formed)

    def scaled(self, factor: np.ndarray, engine: Engine) -> Product:
        factors, middle = [*self.factors], len(self.factors) // 2
        factors[middle] = factors[middle].scaled(factor, engine)
        return replace(self, factors=tuple(factors))

    def apply(self, x: Any, engine: Engine) -> Any:
        return reduce(lambda right, left: left.apply(right, engine), reversed(self.factors), x)


def dense(form: Form, engine: Engine) -> np.ndarray:
    """A fresh array."""
    return form.array.copy() if isinstance(form, Dense) else form.compressed(engine).dense()


def _formed(*forms: Form) -> bool:
    return all(isinstance(form, Dense | Compressed) for form in forms)


def plus(a: Form, b: Form, engine: Engine) -> Form:
    """It is lazy unless both are formed, and then dense if either is."""
    lazy = Sum(tuple(term for x in (a, b) for term in (x.terms if isinstance(x, Sum) else [x])))
    if not _formed(a, b):
        return lazy
    found = lazy.compressed(engine)
    return Dense(a.domain, found.dense()) if Dense in (type(a), type(b)) else found


def times(a: Form, b: Form, engine: Engine) -> Form:
    """Likewise."""
    if not _formed(a, b):
        return Product(tuple(f for x in (a, b) for f in (x.factors if type(x) is Product else [x])))
    if isinstance(b, Dense):
        return Dense(a.domain, a.apply(b.array, engine))
    if isinstance(a, Dense):
        return times(b.transposed, a.transposed, engine).transposed
    return Product((a, b)).compressed(engine)
