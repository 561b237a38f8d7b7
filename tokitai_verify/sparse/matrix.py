"""`tv.Matrix`: one meaning, in any of five representations."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import as_array, in_domain, is_integral, is_scipy
from tokitai_verify.algebra.domains import Domain, bool_, native
from tokitai_verify.algebra.exact import PadicDomain, boolean
from tokitai_verify.algebra.viewed import Viewed
from tokitai_verify.covers.cover import Cover
from tokitai_verify.eager import Engine, engine_for, product_shape
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.array_files import read_entries
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.sparse import MAX_AXIS, check_places
from tokitai_verify.sparse import covered, foreign, forms
from tokitai_verify.sparse.compressed import Compressed, Pair

REPRESENTATIONS = ("dense", "sparse", "blocked", "cover", "lazy")


def _domain_for(domain: Any, values: Any) -> Domain:
    if domain is None:
        dtype = as_array(values, "the matrix").dtype
        if (domain := native(dtype.newbyteorder("=") if dtype.kind != "V" else dtype)) is None:
            raise InputError(f"the matrix holds {dtype}; use floats or integers, or name a domain")
    if not isinstance(domain, Domain):
        raise InputError(f"domain must be one such as tv.f32 or tv.GF(7), not {domain!r}")
    domain = domain.held if isinstance(domain, PadicDomain) else domain
    if isinstance(domain, Viewed | PadicDomain) and not domain.modulus:
        raise InputError(f"a tv.Matrix cannot hold {domain}")
    return boolean if domain == bool_ else domain


def _pair(value: Any, what: str, least: int) -> Pair:
    match value:
        case (Integral() as m, Integral() as n) if least <= min(value) <= max(value) <= MAX_AXIS:
            return int(m), int(n)
    raise InputError(f"{what} must be two whole numbers from {least} to 2^27, not {value!r}")


def _check_blocks(shape: Pair, block: Pair) -> None:
    if shape[0] % block[0] or shape[1] % block[1]:
        raise InputError(f"blocks of {list(block)} do not divide the shape {list(shape)}")


def _places(values: Any, length: int, what: str) -> np.ndarray:
    places = as_array(values, f"the {what}s")
    if places.ndim != 1 or (places.size and (places.dtype == np.bool_ or not is_integral(places))):
        raise InputError(f"the {what}s are a vector of integers, not {places.dtype}{places.shape}")
    check_places(places, length, what)
    return places.astype(np.int64, copy=False)


def _compressed(rows: Any, columns: Any, values: Any, shape: Any, domain: Any) -> Compressed:
    shape, domain = _pair(shape, "shape", 0), _domain_for(domain, values)
    values = in_domain(values, domain, "the matrix")
    block = _pair(values.shape[1:], "a block's shape", 1) if values.ndim > 1 else (1, 1)
    _check_blocks(shape, block)
    rows = _places(rows, shape[0] // block[0], "row")
    columns = _places(columns, shape[1] // block[1], "column")
    blocks = (values if values.ndim else values.repeat(len(rows))).reshape(-1, *block)
    if not len(rows) == len(columns) == len(blocks):
        raise InputError(
            f"{len(rows)} rows, {len(columns)} columns and {len(blocks)} values differ"
        )
    return Compressed.of(domain, shape, rows, columns, blocks, engine_for())


class Matrix:
    """An immutable matrix, from an array, a SciPy sparse matrix, a .mtx file or another `Matrix`.

    Its domain is by default that of the dtype.
    """

    __array_ufunc__ = None
    _form: forms.Form

    def __init__(self, source: Any, *, domain: Domain | None = None) -> None:
        if isinstance(source, Matrix):
            if domain not in (None, source.domain):
                raise InputError(f"the matrix is in {source.domain}, not in {domain}")
            self._form = source._form
        elif is_scipy(source):
            self._form = _compressed(*foreign.entries_of(source), source.shape, domain)
        elif isinstance(source, str | os.PathLike):
            domain = domain and _domain_for(domain, None)
            self._form = _compressed(*read_entries(Path(source), domain), domain)
        else:
            array = in_domain(source, domain := _domain_for(domain, source), "the matrix")
            _pair(array.shape, "a matrix's shape", 0)
            self._form = forms.Dense(domain, array.copy())

    @classmethod
    def _of(cls, form: forms.Form) -> Matrix:
        (made := cls.__new__(cls))._form = form
        return made

    @classmethod
    def from_entries(
        cls, rows: Any, columns: Any, values: Any, *, shape: Pair, domain: Domain | None = None
    ) -> Matrix:
        """`values` is one number, a number for each place, or a block. Those at one place add up.

        With blocks, `rows` and `columns` count blocks, and `shape` still counts elements.
        """
        return cls._of(_compressed(rows, columns, values, shape, domain))

    @classmethod
    def from_parts(
        cls,
        cover: Cover,
        parts: Iterable[Any] | Mapping[Pair, Any],
        *,
        domain: Domain | None = None,
    ) -> Matrix:
        """The sum of local matrices: one for each open, or a dict of them by pairs of opens."""
        if not isinstance(parts, Iterable):
            raise InputError(f"parts is a list or a dict of matrices, not {parts!r}")
        if not isinstance(parts, Mapping):
            parts = {(n, n): part for n, part in enumerate(parts)}
            if len(parts) != (count := len(covered.Opens(cover).lengths)):
                raise InputError(f"there are {len(parts)} parts for {count} opens")
        domain = _domain_for(domain, next(iter(parts.values()), 0.0))
        return cls._of(covered.of_parts(cover, parts, domain, engine_for()))

    @property
    def shape(self) -> Pair:
        return self._form.shape

    @property
    def domain(self) -> Domain:
        return self._form.domain

    @property
    def representation(self) -> str:
        return self._form.name

    def __repr__(self) -> str:
        return f"Matrix({self.domain}{list(self.shape)}, {self.representation})"

    def _entries(self, engine: Engine | None = None) -> Compressed:
        return self._form.compressed(engine or engine_for()).in_blocks()

    def as_(
        self, representation: str, *, block: int | Pair | None = None, cover: Cover | None = None
    ) -> Matrix:
        """The same matrix. `blocked` needs the shape of a `block`, and `cover` a `cover`."""
        if not isinstance(representation, str) or representation not in REPRESENTATIONS:
            choices = ", ".join(REPRESENTATIONS)
            raise InputError(f"a representation is one of {choices}, not {representation!r}")
        if block is None and cover is None and representation == self.representation:
            return self
        for name, given, its in (("block", block, "blocked"), ("cover", cover, "cover")):
            if (given is None) == (representation == its):
                raise InputError(
                    f"as_({representation!r}) {'needs a' if given is None else 'takes no'} {name}"
                )
        if cover is not None:
            return self._of(covered.shared_out(self._entries(), cover, engine_for()))
        if representation == "lazy":
            return self._of(forms.Product((self._form,)))
        if representation == "dense":
            return self._of(forms.Dense(self.domain, self.to_dense()))
        shape = _pair(
            (block, block) if isinstance(block, Integral) else block or (1, 1), "block", 1
        )
        _check_blocks(self.shape, shape)
        return self._of(self._form.compressed(engine_for()).in_blocks(shape))

    def entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows, columns and values of the elements that are not zero, in row-major order."""
        found = self._entries()
        return found.rows.copy(), found.columns.copy(), found.blocks.flatten()

    def parts(self) -> dict[Pair, np.ndarray]:
        """In the `cover` representation, the local matrices that are not zero, by pair of opens."""
        if not isinstance(self._form, covered.Covered):
            raise InputError(f"a {self.representation} matrix has no parts; see as_('cover')")
        return self._form.parts(engine_for())

    def to_dense(self) -> np.ndarray:
        return forms.dense(self._form, engine_for())

    def to_scipy(self, format: str | None = None) -> Any:
        """A SciPy sparse array: by default `bsr` if it has blocks, and otherwise `csr`."""
        return foreign.to_scipy(self._form.compressed(engine_for()), format)

    @property
    def T(self) -> Matrix:
        return self._of(self._form.transposed)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Matrix):
            return NotImplemented
        alike = (self.domain, self.shape) == (other.domain, other.shape)
        return alike and self._entries().same(other._entries())

    def __add__(self, other: Any) -> Matrix:
        if (other := Matrix(other, domain=self.domain)).shape != self.shape:
            raise InputError(f"cannot add shapes {list(self.shape)} and {list(other.shape)}")
        return self._of(forms.plus(self._form, other._form, engine_for()))

    __radd__ = __add__

    def __neg__(self) -> Matrix:
        if not self.domain.wide.subtracts:
            raise InputError(f"{self.domain} has no subtraction")
        wraps = self.domain.dtype.kind == "u" and not self.domain.size
        return self * (self.domain.extremes[1] if wraps else -1)

    def __sub__(self, other: Any) -> Matrix:
        return self + -Matrix(other, domain=self.domain)

    def __rsub__(self, other: Any) -> Matrix:
        return (-self).__add__(other)

    def __mul__(self, number: Any) -> Matrix:
        if isinstance(number, Matrix) or is_scipy(number) or as_array(number, "a factor").ndim:
            raise InputError("* scales a matrix by a number; for a product of matrices, use @")
        number = number.item() if isinstance(number, np.generic) else number
        return self._of(self._form.scaled(in_domain(number, self.domain, "a factor"), engine_for()))

    __rmul__ = __mul__

    def __matmul__(self, other: Any) -> Any:
        return self._times(other, engine_for())

    def __rmatmul__(self, other: Any) -> Any:
        return self._times(other, engine_for(), left=True)

    def _times(self, x: Any, engine: Engine, left: bool = False) -> Any:
        """`self @ x`, or with `left` `x @ self`, by NumPy's rules."""
        if isinstance(x, Matrix) or is_scipy(x):
            a, b = (self, Matrix(x, domain=self.domain))[:: -1 if left else 1]
            product_shape(a.shape, b.shape)
            return self._of(forms.times(a._form, b._form, engine))
        if not isinstance(x, Tensor):
            x = in_domain(x, self.domain, "the other operand")
        elif x.domain != self.domain:
            raise InputError(f"cannot multiply a {self} by a {x._type}; use astype")
        form, axis = (
            (self._form.transposed, x.ndim - 1) if left else (self._form, max(x.ndim - 2, 0))
        )
        if not (x.ndim and isinstance(length := x.shape[axis], int) and length == form.shape[1]):
            shapes = [str(list(each.shape)) for each in (self, x)][:: -1 if left else 1]
            raise InputError(f"cannot multiply shapes {' and '.join(shapes)}")
        others = [n for n in range(x.ndim) if n != axis]
        kept = [x.shape[n] for n in others]
        columns = _moved(x, [axis, *others]).reshape(form.shape[1], math.prod(kept))
        result = form.apply(columns, engine).reshape(form.shape[0], *kept)
        return _moved(result, np.argsort([axis, *others]).tolist() if axis else [])


def _moved(x: Any, order: list[int]) -> Any:
    return x if order == sorted(order) else x.transpose(order)
