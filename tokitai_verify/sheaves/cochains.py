"""Cochains: by the names of their simplices, and inside a program."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import in_domain
from tokitai_verify.algebra.domains import i64
from tokitai_verify.checker.constants import of_constants
from tokitai_verify.errors import InputError, RefutedError
from tokitai_verify.exact.elements import filled
from tokitai_verify.frontend.library.sparse import unguarded
from tokitai_verify.frontend.tensor import Tensor, widened
from tokitai_verify.graph.reductions import AlternatingSum
from tokitai_verify.producers.rules.cochains import squared
from tokitai_verify.provers.constants import check
from tokitai_verify.sheaves.base import Base, is_odd
from tokitai_verify.sheaves.diagram import Diagram, shown
from tokitai_verify.sheaves.maps import largest, negative
from tokitai_verify.sparse.matrix import Matrix


def fitted(diagram: Diagram, x: Any, degree: int) -> Any:
    """A cochain, or a column for each of several."""
    if not isinstance(x, Tensor):
        x = in_domain(x.to_dense() if isinstance(x, Matrix) else x, diagram.domain, "the cochain")
    elif x.domain != diagram.domain:
        raise InputError(f"the sheaf is in {diagram.domain}, and the cochain in {x.domain}")
    size = int(diagram.offsets(degree)[-1])
    if x.ndim not in (1, 2) or not isinstance(x.shape[0], int) or x.shape[0] != size:
        raise InputError(
            f"a cochain of degree {degree} has shape [{size}], or [{size}, K] for K of them, "
            f"and not {list(x.shape)}"
        )
    return x


def _simplex(base: Base, name: Any, degree: int) -> tuple[int, bool]:
    """Its place among those of its degree, and whether the name turns it round."""
    cell, carriers = base.number(name), base.level(degree).carriers
    if not (len(carriers) and carriers[0] <= cell <= carriers[-1]):
        raise InputError(f"{name!r} is no simplex of degree {degree}")
    if not degree or isinstance(name, set | frozenset):
        return int(cell - carriers[0]), False
    order = [base.names[cell].index(label) for label in name[: degree + 1]]
    return int(cell - carriers[0]), bool(is_odd(np.array([order]))[0])


def of_dict(diagram: Diagram, values: Any, degree: int) -> np.ndarray:
    if not isinstance(values, Mapping):
        raise InputError(f"values is a dict by cell, not a {type(values).__name__}")
    base, offsets, seen = diagram.base, diagram.offsets(degree), set()
    chains = None if base.cellular or not degree else base.simplices(degree)
    places = {name: n for n, name in enumerate(chains or ())}
    whole = filled(diagram.domain, offsets[-1])
    for name, value in values.items():
        if chains is not None and name not in places:
            raise InputError(f"{name!r} is no chain of {degree + 1} points, from the lowest")
        n, turned = _simplex(base, name, degree) if chains is None else (places[name], False)
        own = np.atleast_1d(in_domain(value, diagram.domain, f"the value at {name!r}"))
        part = whole[offsets[n] : offsets[n + 1]]
        if own.shape != part.shape:
            raise InputError(f"the value at {name!r} has shape {[*own.shape]}, not {[*part.shape]}")
        if n in seen:
            raise InputError(f"the value at {name!r} is given twice")
        seen.add(n)
        part[:] = negative(own, diagram.domain) if turned else own
    return whole


def require_section(diagram: Diagram, x: np.ndarray) -> None:
    errors = Matrix._of(diagram.coboundary(0)) @ x
    if diagram.domain.rounding:
        wrong = ~(np.abs(errors) <= diagram.tolerance * largest(diagram.arrows.table) * largest(x))
    else:
        wrong = errors.astype(bool)
    for row in np.nonzero(wrong)[0]:
        n = np.searchsorted(offsets := diagram.offsets(1), row, "right") - 1
        raise InputError(
            f"this is no global section: its values disagree by "
            f"{shown(errors[offsets[n] : offsets[n + 1]])} on {diagram.base.simplices(1)[n]!r}"
        )


def traced_coboundary(diagram: Diagram, x: Tensor, degree: int) -> Tensor:
    """A sparse product restricts it from each face, and the faces are then summed by turns."""
    cofaces, builder, rest = diagram.cofaces(degree).in_blocks(), x._builder, x.shape[1:]
    shape = (degree + 2, cofaces.shape[0] // (degree + 2), *rest)
    if not len(cofaces.rows):
        return x._unit("zero").broadcast_to(shape[1:])

    def summed(values: Tensor, x: Tensor) -> Tensor:
        indices, pointers = (builder.constant(each, i64) for each in cofaces.pattern)
        columns = x.reshape(x.shape[0], 1, *rest or [1])
        faces = unguarded(values, indices, pointers, columns).reshape(shape)
        plain = builder.add(AlternatingSum(0, False), faces)
        return builder.add(AlternatingSum(0, False, True), faces) if _cancels(plain) else plain

    return widened(summed, builder.constant(cofaces.blocks, x.domain), x)


def _cancels(x: Tensor) -> bool:
    """The planner sees no constants, so it is told whether admission's check of them will pass."""
    draft = x._builder.draft
    if (found := squared(draft, draft[x._name])) is None:
        return False
    try:
        check(of_constants(draft, draft[x._name], found.use), x._builder.constants)
    except RefutedError:
        return False
    return True
