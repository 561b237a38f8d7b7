"""Restriction, checks and gluing: as nodes on traced tensors, and at once on arrays."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import as_array, in_domain
from tokitai_verify.algebra.domains import Domain, i64
from tokitai_verify.algebra.exact import PadicDomain
from tokitai_verify.algebra.expr import Const
from tokitai_verify.algebra.opens import Atlas, Open, Table
from tokitai_verify.algebra.types import is_float
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.lengths import position, whole
from tokitai_verify.frontend.library.operands import alike
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.covers import Compatible, Glue, Restrict, RestrictTo
from tokitai_verify.graph.leaves import Constant
from tokitai_verify.padic.array import Padic, held
from tokitai_verify.padic.balls import Balls


def value_of(x: Any, domain: Domain | None = None) -> Any:
    """A tensor, a `Padic` or an array."""
    if domain is not None and not isinstance(domain, Domain):
        raise InputError(f"domain must be one such as tv.f32 or tv.QQ, not {domain!r}")
    if isinstance(x, Tensor | Padic):
        if domain and domain != x.domain:
            raise InputError(f"a section is in {x.domain}, and not in {domain}")
        return x
    if isinstance(domain, PadicDomain):
        return Padic(x, domain=domain)
    return in_domain(x, domain, "a section") if domain else as_array(x, "a section")


def first_axis(x: Any, shape: tuple[int, ...], axis: Any, what: str) -> int:
    first = position(axis, x.ndim)
    own = x.shape[first : first + len(shape)]
    if not all(isinstance(n, int) for n in own) or own != shape:
        raise InputError(
            f"{what} needs the lengths {list(shape)} from axis {first} on, "
            f"and has the shape {list(x.shape)}"
        )
    return first


def per_axis(value: Any, shape: tuple[int, ...], what: str, least: int = 0) -> list[int]:
    values = value if isinstance(value, tuple | list) else [value] * len(shape)
    if len(values) != len(shape):
        raise InputError(f"{what} needs a number for each of {len(shape)} axes, not {value}")
    return [whole(n, what, least) for n in values]


def constant(table: Table, like: Tensor) -> Tensor:
    like._builder.constants[table.digest] = table.entries
    return like._builder.add(Constant(i64.name, (Const(len(table.entries)),), table.digest))


def restricted(x: Any, shape: tuple[int, ...], parts: Sequence[Open], axis: Any) -> list[Any]:
    first = first_axis(x := value_of(x), shape, axis, "the section")

    def to(part: Open, x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x[(slice(None),) * first + part.key]
        if part.listed:
            return x._apply(RestrictTo(first), x, constant(part.table, x))
        for n, ends in enumerate(zip(part.start, part.stop, strict=True)):
            x = x if ends == (0, shape[n]) else x._apply(Restrict.to(first + n, *ends), x)
        return x

    return [to(part, x) for part in parts]


def family(atlas: Atlas, given: Sequence[Any], axis: Any, domain: Any) -> tuple[list[Any], int]:
    """One section for each open, all of one kind; and the first of the space's axes."""
    if len(given) != len(atlas.opens):
        raise InputError(f"{len(atlas.opens)} opens need as many sections, not {len(given)}")
    if any(isinstance(x, Tensor) for x in given):
        given = alike("glue", *given)
    domain = domain or next((x.domain for x in given if isinstance(x, Padic)), None)
    sections, forms = [value_of(x, domain) for x in given], dict[str, str]()
    for name, each, x in zip(atlas.names, atlas.opens, sections, strict=True):
        first = first_axis(x, each.shape, axis, f"the section over open {name}")
        rest = [*x.shape[:first], "...", *x.shape[first + len(each.shape) :]]
        kind = x.dtype if isinstance(x, np.ndarray) else x.domain
        # An empty list has no dtype of its own.
        forms.setdefault(f"{kind}[{', '.join(map(str, rest))}]" if each.size else "", name)
    forms.pop("", None)
    if len(forms) > 1:
        said = " and ".join(f"open {name} has {form}" for form, name in [*forms.items()][:2])
        raise InputError(f"the sections must be of one kind, and {said}")
    return sections, first


def _allowed(tolerance: Any, x: Any) -> str:
    if tolerance is None:
        return ""
    if not (isinstance(tolerance, Real) and float(tolerance) >= 0):
        raise InputError(f"a tolerance is a number that is not negative, not {tolerance!r}")
    dtype = x.dtype if isinstance(x, np.ndarray) else x.domain.dtype
    if not (is_float(dtype) or dtype.kind == "c"):
        raise InputError("only floats take a tolerance; other sections must agree exactly")
    return repr(float(tolerance))


def compare(op: Compatible, a: Any, b: Any) -> None:
    """Two p-adic balls agree if no digit that both know differs."""
    if isinstance(a, Tensor):
        for parts in zip(a._nodes, b._nodes, strict=True):
            a._builder.add(op, *parts)
    elif isinstance(a, Padic):
        a, b = op.overlapping(a, b)
        if (apart := (a - b)._balls.digits > 0).any():
            raise op.refusal(apart, a, b)
    else:
        op.demand([a, b], {})


def check(atlas: Atlas, sections: Sequence[Any], first: int, tolerance: Any) -> None:
    allowed = _allowed(tolerance, sections[0])
    for i, j in atlas.overlaps:
        compare(Compatible(first, atlas.only(i, j), allowed), sections[i], sections[j])


def glued(atlas: Atlas, sections: Sequence[Any], first: int) -> Any:
    op, x = Glue(first, atlas), sections[0]
    if isinstance(x, Tensor):
        return x._apply(op, *sections, *(constant(table, x) for table in atlas.tables[:1]))
    if isinstance(x, Padic):
        fields = (
            (each._balls.unit, each._balls.valuation, each._balls.digits) for each in sections
        )
        wholes = (op.assembled(*field) for field in zip(*fields, strict=True))
        return held(Balls(x._balls.p, *wholes), x._domain)
    return op.assembled(*sections)
