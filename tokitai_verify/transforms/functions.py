"""The transforms of a function that is called inside a program."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from numbers import Number
from typing import Any

import numpy as np

from tokitai_verify.algebra.shapes import require_equal
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.builder import Builder
from tokitai_verify.frontend.composites import zeros_like
from tokitai_verify.frontend.lengths import position
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.frontend.tracer import TRACING
from tokitai_verify.graph.leaves import Fill
from tokitai_verify.transforms.chain import Tape, Values
from tokitai_verify.transforms.nests import by_parts, in_view, mapped, parts_of, tensors_in
from tokitai_verify.transforms.sites import is_real

Function = Callable[..., Any]


def _builder(name: str, nest: Any) -> Builder:
    if builder := next((x._builder for x in tensors_in(nest)), TRACING.get()):
        return builder
    raise InputError(
        f"tv.{name} of a function is called inside a @tv.program; or transform a program, and "
        "compile the result"
    )


def _lifted(builder: Builder, x: Any) -> Tensor:
    return x if isinstance(x, Tensor) else builder.array(x, "an argument of a transform")


def has_derivative(x: Any) -> bool:
    return isinstance(x, Tensor) and all(is_real(part._type) for part in parts_of([x]))


def _watched(tape: Tape, primals: Any) -> Any:
    def watch(given: Any) -> Tensor | None:
        if given is None:
            return None
        if not has_derivative(x := _lifted(tape.builder, given)):
            raise InputError(
                f"a derivative is taken in floats or complex numbers, not in {x._type}"
            )
        return by_parts(tape.watched, x)

    return mapped(watch, primals)


def _pairs(what: str, nest: Any, others: Any) -> list[tuple[str, Tensor]]:
    """The name of each node of a nest, with its tangent or cotangent. `None` is a zero."""
    found: list[tuple[str, Tensor]] = []

    def pair(x: Any, given: Any) -> None:
        if given is not None and has_derivative(x):
            other = given if isinstance(given, Tensor) else x._lift(given)
            other = other if other is given or other.ndim else other.broadcast_to(x.shape)
            if other._type != x._type:
                raise InputError(f"the {what} of a {x._type} cannot be a {other._type}")
            found.extend(zip((p._name for p in parts_of([x])), parts_of([other]), strict=True))

    mapped(pair, nest, others)
    return found


def _read(values: Values, nest: Any) -> Any:
    """The tangents or cotangents of a nest. Here alone is a zero made a node."""

    def part(x: Tensor) -> Tensor:
        return values[x._name] if x._name in values else zeros_like(x)

    return mapped(lambda x: by_parts(part, x) if has_derivative(x) else None, nest)


def _split(name: str, result: Any, has_aux: bool) -> tuple[Any, list[Any]]:
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise InputError(f"with has_aux, the function of tv.{name} must return (value, aux)")
    value, *aux = result if has_aux else [result]
    return in_view(f"the result of the function of tv.{name}", value), aux


def vjp(
    function: Function, primals: Sequence[Any], has_aux: bool = False, name: str = "vjp"
) -> Any:
    tape = Tape(_builder(name, primals))
    args = _watched(tape, tuple(primals))
    value, aux = _split(name, function(*args), has_aux)

    def pull_back(cotangent: Any) -> Any:
        return _read(tape.cotangents(_pairs("cotangent", value, cotangent)), args)

    return value, pull_back, *aux


def jvp(function: Function, primals: Any, tangents: Any, has_aux: bool = False) -> Any:
    if not all(isinstance(each, tuple | list) for each in (primals, tangents)):
        raise InputError("tv.jvp takes a tuple of arguments, and a tuple of their tangents")
    tape = Tape(_builder("jvp", (primals, tangents)))
    args = mapped(lambda x, t: x if t is None else _watched(tape, x), tuple(primals), tangents)
    given = dict(_pairs("tangent", args, tangents))
    value, aux = _split("jvp", function(*args), has_aux)
    ends = [part._name for part in parts_of(tensors_in(value))]
    return value, _read(tape.tangents(given, ends), value), *aux


def _positional(function: Function, args: Any, kwargs: Any) -> tuple[list[Any], Any, list[str]]:
    """With arguments by position where they can be, and the names of those."""
    with suppress(ValueError, TypeError):  # the call itself will say what does not fit
        bound = inspect.signature(function).bind(*args, **kwargs)
        return [*bound.args], bound.kwargs, [*bound.arguments][: len(bound.args)]
    return [*args], kwargs, []


def chosen(wrt: Any, names: Sequence[str], count: int) -> list[int]:
    """The positions of the arguments that `wrt` names or counts."""

    def place(each: Any) -> int:
        if isinstance(each, str) and each in names:
            return names.index(each)
        if type(each) is not int or not -count <= each < count:
            listed = f": {', '.join(names)}" if names else ""
            raise InputError(f"{each!r} is none of the {count} arguments{listed}")
        return each % count

    places = [*map(place, wrt if isinstance(wrt, tuple | list) else [wrt])]
    if not places or len({*places}) < len(places):
        raise InputError(f"{wrt!r} must name some arguments, and each once")
    return places


def value_and_grad(function: Function, wrt: Any, has_aux: bool, given: Any, named: Any) -> Any:
    args, kwargs, names = _positional(function, given, named)
    places = chosen(wrt, names, len(args))

    def of_chosen(*own: Any) -> Any:
        changed = dict(zip(places, own, strict=True))
        return function(*(changed.get(n, arg) for n, arg in enumerate(args)), **kwargs)

    value, pull_back, *aux = vjp(of_chosen, [args[n] for n in places], has_aux, "grad")
    if not isinstance(value, Tensor) or value.ndim or not is_real(value._type):
        got = value._type if isinstance(value, Tensor) else type(value).__name__
        raise InputError(
            f"a gradient is that of one real scalar, not of a {got}; sum it, or use has_aux or "
            "tv.vjp"
        )
    grads = pull_back(1)
    return (value, *aux) if aux else value, grads if isinstance(wrt, tuple | list) else grads[0]


def _moved(x: Tensor, source: int, target: int) -> Tensor:
    order = [n for n in range(x.ndim) if n != source]
    return x._ordered(*order[:target], source, *order[target:])


def by_position(axes: Any, names: Sequence[str], count: int) -> list[Any]:
    """An entry for each argument, from one for all, from a tuple, or from a dict of some."""
    if isinstance(axes, dict):
        by_place = dict(zip(chosen([*axes], names, count), axes.values(), strict=True))
        return [*map(by_place.get, range(count))]
    if isinstance(axes, tuple | list) and len(axes) != count:
        raise InputError(f"tv.vmap is given {len(axes)} axes for {count} values")
    return [*axes] if isinstance(axes, tuple | list) else [axes] * count


def vmap(function: Function, in_axes: Any, out_axes: Any, given: Any, named: Any) -> Any:
    args, kwargs, names = _positional(function, given, named)
    tape, batches = Tape(_builder("vmap", args)), dict[str, Tensor]()

    def member(batch: Tensor) -> Tensor:
        """It stands for any one member, and nothing computes it."""
        size = next(iter(batches.values()), batch)._type.shape[0]
        require_equal(size, batch._type.shape[0], "the batches of tv.vmap differ in length")
        filled = tape.builder.add(Fill(batch.domain.name, batch._type.shape[1:], 0))
        stand_in = tape.watched(filled)
        batches[stand_in._name] = batch
        tape.builder.stand_ins.add(stand_in._name)
        return stand_in

    def split(given: Any, axis: Any) -> Any:
        if axis is None or given is None:
            return given
        x = _lifted(tape.builder, given)
        return by_parts(member, _moved(x, position(axis, x.ndim), 0))

    members = mapped(split, args, by_position(in_axes, names, len(args)))
    if not batches:
        raise InputError("tv.vmap needs an argument to map over, and in_axes gives none")
    result, size = function(*members, **kwargs), next(iter(batches.values())).shape[0]
    found = tape.batches(batches, [part._name for part in parts_of(tensors_in(result))])

    def whole(axis: Any, x: Tensor) -> Tensor:
        if axis is None:
            if x._name in found:
                raise InputError(f"out_axes is None for a {x._type} that differs along the batch")
            return x
        batch = found[x._name] if x._name in found else x.broadcast_to(size, *x.shape)
        return _moved(batch, 0, position(axis, batch.ndim))

    def joined(x: Any, axis: Any) -> Any:
        if not isinstance(x, Tensor | np.ndarray | Number):
            return x
        return by_parts(partial(whole, axis), _lifted(tape.builder, x))

    return mapped(joined, result, out_axes)
