"""Ops on sections. A section over an open is a tensor, some of whose axes run over the open."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import TensorType, i64
from tokitai_verify.algebra.expr import Const, Expr
from tokitai_verify.algebra.opens import Atlas, Open
from tokitai_verify.algebra.types import is_float
from tokitai_verify.errors import GluingError, InputError
from tokitai_verify.graph.graph import Node
from tokitai_verify.graph.indexing import Gather
from tokitai_verify.graph.locality import Reach, pointwise
from tokitai_verify.graph.moves import Slice
from tokitai_verify.graph.op import Index, Op, Operand

MAX_OPENS = 128
"""In one op, whose kernel has an arm for each."""


@dataclass(frozen=True)
class Restrict(Slice):
    """To an interval of one axis. A box takes one for each axis."""

    @staticmethod
    def to(axis: int, start: int, stop: int) -> "Restrict":
        return Restrict(axis, Const(start), 1, Const(stop - start))

    @property
    def ends(self) -> tuple[int, int]:
        match self.start, self.step, self.length:
            case Const(start), 1, Const(length):
                return start, start + length
        raise InputError("an open is an interval with fixed ends")

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        _ = self.ends
        return super().infer(args)

    def __str__(self) -> str:
        return "restrict<axis={}, {}:{}>".format(self.axis, *self.ends)


@dataclass(frozen=True)
class RestrictTo(Gather):
    """To the points that its second operand lists."""


@dataclass(frozen=True)
class _OnCover(Op):
    """The space's axes start at `first`."""

    first: int
    atlas: Atlas

    def on_space(self, index: Index) -> Index:
        return index[self.first : self.first + len(self.atlas.shape)]

    def with_space(self, index: Index, own: Sequence[Expr]) -> Index:
        """An index or a shape, with other values on the space's axes."""
        return (*index[: self.first], *own, *index[self.first + len(own) :])

    def in_whole(self, index: Index, part: Open) -> Index:
        """Where an element of the section over an open lies in the whole."""
        return self.with_space(index, part.point(self.on_space(index), self.atlas.shape))

    def key(self, part: Open) -> tuple[Any, ...]:
        return (slice(None),) * self.first + part.key

    def _whole(self, sections: Sequence[TensorType]) -> TensorType:
        """The type of which these are sections over the opens."""
        atlas, model = self.atlas, sections[0]
        if len(atlas.opens) > MAX_OPENS:
            raise InputError(f"a program takes covers of {MAX_OPENS} opens, not {len(atlas.opens)}")
        if atlas.fault:
            raise InputError(atlas.fault)
        if not 0 <= self.first <= len(model.shape) - len(atlas.shape):
            raise InputError(f"{model} has no {len(atlas.shape)} axes from axis {self.first}")

        def over(shape: tuple[int, ...]) -> TensorType:
            return TensorType(model.domain, self.with_space(model.shape, [*map(Const, shape)]))

        for name, each, given in zip(atlas.names, atlas.opens, sections, strict=True):
            if (given.domain, given.shape) != (model.domain, over(each.shape).shape):
                raise InputError(f"open {name} needs a section {over(each.shape)}, not {given}")
        return over(atlas.shape)

    def along(self, axis: int, args: Sequence[TensorType]) -> Reach:
        if 0 <= axis - self.first < len(self.atlas.shape):
            return Reach("cover", (axis,) * len(args))
        return pointwise(*[axis] * len(args))

    def __str__(self) -> str:
        return f"{type(self).__name__.lower()}<axis={self.first}, {self.atlas!r}>"


@dataclass(frozen=True)
class Glue(_OnCover):
    """Each point has the value that its owner's section gives it. `Compatible` checks the rest.

    If an open is listed, the atlas's table of slots follows the sections.
    """

    locality = "reindexing"

    def count_operands(self) -> int:
        return len(self.atlas.opens) + self.atlas.is_listed

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        count = len(self.atlas.opens)
        whole = self._whole(args[:count] or [i64[()]])
        if any((x.domain, x.shape) != (i64, self.on_space(whole.shape)) for x in args[count:]):
            raise InputError(f"{args[-1]} has not one slot for each point")
        return whole

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        return self.atlas.owned(
            self.on_space(index),
            lambda owner, place: args[owner].at(self.with_space(index, place)),
            lambda point: args[-1].at((point,)),
        )

    def along(self, axis: int, args: Sequence[TensorType]) -> Reach:
        reach = super().along(axis, args[: len(self.atlas.opens)])
        return Reach(reach.kind, reach.axes + (None,) * self.atlas.is_listed)

    def assembled(self, *sections: np.ndarray) -> np.ndarray:
        filled = [pair for pair in zip(self.atlas.opens, sections, strict=True) if pair[0].size]
        like, stop = filled[0][1] if filled else sections[0], self.first + len(self.atlas.shape)
        shape = (*like.shape[: self.first], *self.atlas.shape, *like.shape[stop:])
        whole = np.zeros(shape, like.dtype)
        for each, section in reversed(filled):
            whole[self.key(each)] = section
        return whole

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return numbers.joined(args[: len(self.atlas.opens)], self.assembled)


@dataclass(frozen=True)
class Coverwise(_OnCover):
    """Its first operand. The others are the same, as computed on each open from a halo around it.

    The planner glues those instead, which the checker must then prove equal.
    """

    locality = "reindexing"

    def count_operands(self) -> int:
        return 1 + Glue(self.first, self.atlas).count_operands()

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        glued = Glue(self.first, self.atlas).infer(args[1:])
        if (glued.domain, glued.shape) != (args[0].domain, args[0].shape):
            raise InputError(f"the whole gives {args[0]}, and the opens give {glued}")
        return glued

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        return args[0].at(index)

    def along(self, axis: int, args: Sequence[TensorType]) -> Reach:
        return Reach(
            "cover", (axis,) * (1 + len(self.atlas.opens)) + (None,) * self.atlas.is_listed
        )

    def against_whole(self, number: int) -> "Compatible":
        """The check of one open's part against the result on the whole."""
        shape, own = self.atlas.shape, self.atlas.only(number)
        opens = (*own.opens, Open((0,) * len(shape), shape))
        return Compatible(self.first, Atlas(shape, opens, (*own.names, "whole")))

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return args[0]


@dataclass(frozen=True)
class Compatible(_OnCover):
    """A check that the sections over the atlas's two opens agree wherever both have a value."""

    tolerance: str = ""
    """How far apart floats may be, in decimal. With none they are identical, or both NaN."""
    arity, locality, is_check = 2, "view", True

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        if len(self.atlas.opens) != 2:
            raise InputError("an overlap is that of two opens")
        domain = self._whole(args).domain
        if self.tolerance and not (is_float(domain.dtype) and self._allowed >= 0):
            raise InputError(f"{domain} takes no tolerance of {self.tolerance[:40]}")
        return TensorType(domain, args[0].shape)

    @property
    def _allowed(self) -> float:
        try:
            return float(self.tolerance)
        except ValueError:
            return -1.0

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        return args[0].at(index)

    def along(self, axis: int, args: Sequence[TensorType]) -> Reach:
        return Reach("cover", (axis, axis))

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return args[0]

    def __str__(self) -> str:
        return super().__str__()[:-1] + f", within {self.tolerance}" * bool(self.tolerance) + ">"

    @cached_property
    def overlap(self) -> Open:
        first, second = self.atlas.opens
        return first.meet(second, self.atlas.shape)

    @cached_property
    def places(self) -> list[Open]:
        """Where each of the two sections has the overlap."""
        return [each.places(self.overlap, self.atlas.shape) for each in self.atlas.opens]

    def overlapping(self, *sections: Any) -> list[Any]:
        return [x[self.key(part)] for x, part in zip(sections, self.places, strict=True)]

    def demand(self, operands: Sequence[np.ndarray], sizes: Mapping[str, int]) -> None:
        a, b = self.overlapping(*operands)
        if (wrong := self._differ(a, b)).any():
            raise self.refusal(wrong, a, b)

    @np.errstate(all="ignore")
    def _differ(self, a: np.ndarray, b: np.ndarray) -> Any:
        if a.dtype.kind == "c":
            return self._differ(a.real, b.real) | self._differ(a.imag, b.imag)
        if not is_float(a.dtype):
            return a != b
        if (wrong := (a != b) | (np.signbit(a) != np.signbit(b))).any():
            wrong &= (a == a) | (b == b)
            if self.tolerance:
                wrong &= ~(_distance(a, b) <= self._allowed)
        return wrong

    @np.errstate(all="ignore")
    def refusal(self, wrong: np.ndarray, a: Any, b: Any) -> GluingError:
        """It names the first point at which the overlaps differ, or over floats the worst."""
        inexact = isinstance(a, np.ndarray) and (a.dtype.kind == "c" or is_float(a.dtype))
        badness = np.where(wrong, _distance(a, b), -1) if inexact else wrong
        at = tuple(map(int, np.unravel_index(np.argmax(badness), wrong.shape)))
        stop, overlap = self.first + len(self.atlas.shape), self.overlap
        place, rest = at[self.first : stop], at[: self.first] + at[stop:]
        found = overlap.table.entries[[*place]] if overlap.listed else np.add(place, overlap.start)
        point = int(found[0]) if len(found) == 1 else tuple(found.tolist())
        said = "opens {} and {} disagree".format(*self.atlas.names)
        said += f" at point {point}" + f", element {list(rest)}" * bool(rest)
        said += f": {a[at]!s} and {b[at]!s}"
        size = float(badness[at]) if inexact else None
        if inexact:
            said += f", which are {size:.3g} apart"
            said += f"; the tolerance is {self.tolerance}" if self.tolerance else " (no tolerance)"
        error = GluingError(f"{said}; {wrong.sum()} of {wrong.size} shared elements differ")
        error.opens, error.point = self.atlas.names, point
        error.values, error.distance = (a[at], b[at]), size
        return error


def mismatch(error: GluingError) -> str:
    """The failure of a check `against_whole`."""
    (name, _), (own, whole) = error.opens, error.values
    return f"at point {error.point}, open {name} gives {own!s} and the whole gives {whole!s}"


def has_covers(nodes: Iterable[Node]) -> bool:
    return any(isinstance(node.op, Restrict | RestrictTo | _OnCover) for node in nodes)


def _distance(a: np.ndarray, b: np.ndarray) -> Any:
    wide = np.complex128 if a.dtype.kind == "c" else np.float64
    return np.abs(a.astype(wide) - b.astype(wide))
