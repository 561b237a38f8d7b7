"""`@tv.rule`: a function that returns two sides, and what its parameters range over."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, get_args, get_origin, overload

from tokitai_verify.algebra.domains import NATIVE, Domain, TensorType
from tokitai_verify.algebra.expr import Const
from tokitai_verify.algebra.shapes import Size
from tokitai_verify.algebra.types import FLOATS, MAX_RANK, SIGNED, TRUTH, UNSIGNED
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.frontend.tracer import annotation_of

REALS, RING = "reals", "ring"
GROUPS = {"integers": SIGNED + UNSIGNED, "signed": SIGNED, "unsigned": UNSIGNED, "floats": FLOATS}
DOMAINS = (TRUTH, *SIGNED, *UNSIGNED, REALS, *FLOATS, RING)
"""Where a rule is judged, unless all its tensors have domains of their own."""
_RANKS = range(4)


class Axis:
    """As a parameter's annotation: each axis of the rule's first tensor in turn."""


class Permutation:
    """As a parameter's annotation: each order of the axes of the rule's first tensor in turn."""


@dataclass(frozen=True)
class Parameter:
    """A tensor. With no domain it has the one under judgement."""

    domain: Domain | None
    axes: tuple[Any, ...]
    """Numbers, sizes and names. `...` is the common shape; a second one splits it at the axis."""

    @property
    def named(self) -> int:
        return len(self.axes) - self.axes.count(...)


@dataclass(frozen=True, eq=False, repr=False)
class Rule:
    """That one side may stand for another. Give it to `tv.check_rule`, or to `tv.compile`."""

    name: str
    _function: Callable[..., Any]
    _tensors: dict[str, Parameter]
    _numbers: tuple[str, ...]
    _choices: dict[str, Any]
    """For each attribute that is enumerated: its values, `Axis` or `Permutation`."""
    _holds: tuple[str, ...] | None
    _fails: tuple[str, ...]
    _ranks: tuple[int, ...] | None

    def __repr__(self) -> str:
        return f"Rule({self.name})"

    @property
    def _span(self) -> str:
        code = inspect.unwrap(self._function).__code__
        return f"{Path(code.co_filename).name}:{code.co_firstlineno}"

    @property
    def _proof_file(self) -> Path:
        source = Path(inspect.unwrap(self._function).__code__.co_filename)
        return source.with_name(f"{source.stem}.{self.name}.lean")

    @property
    def _ranked(self) -> Parameter | None:
        """The tensor whose rank is the rule's."""
        return next((each for each in self._tensors.values() if ... in each.axes), None)

    @property
    def _usual_ranks(self) -> tuple[int, ...]:
        least = self._ranked.named if self._ranked else 0
        return self._ranks or tuple(n for n in _RANKS if n >= least) or (least,)


def domains_named(words: object, what: str) -> tuple[str, ...]:
    """From a text such as `"signed reals f32"`."""
    known = GROUPS | {name: (name,) for name in (*DOMAINS, *(each.name for each in NATIVE))}
    if not isinstance(words, str):
        raise InputError(f'{what} takes a text such as "integers reals", not {words!r}')
    if unknown := [word for word in words.replace(",", " ").split() if word not in known]:
        raise InputError(f"{what} names {unknown[0]!r}; the domains are {', '.join(known)}")
    names = (name for word in words.replace(",", " ").split() for name in known[word])
    return tuple(dict.fromkeys(names))


def _tensor(name: str, declared: Any) -> Parameter | None:
    if declared in (inspect.Parameter.empty, Tensor):
        return Parameter(None, (...,))
    if isinstance(declared, TensorType):
        sizes = {size.var.name: size for size in declared.declared}
        shape = (n.value if isinstance(n, Const) else sizes[min(n.free)] for n in declared.shape)
        declared = Tensor.__class_getitem__((declared.domain, *shape))
    if get_origin(declared) is not Tensor:
        return None
    items = get_args(declared)
    domain = items[0] if items and isinstance(items[0], Domain) else None
    if domain and domain not in NATIVE:
        raise InputError(f"{name} is in {domain}; a rule takes floats, machine integers and bool_")
    axes = items[bool(domain) :]
    for axis in axes:
        if not (axis is ... or isinstance(axis, str | Size) or type(axis) is int):
            raise InputError(f"an axis of {name} is a number, a name, a Size or ..., not {axis!r}")
    if axes.count(...) > 2:
        raise InputError(f"the shape of {name} may hold ... twice at most")
    return Parameter(domain, axes)


def _checked_ranks(ranks: Any, first: Parameter | None) -> tuple[int, ...]:
    if first is None:
        raise InputError("ranks needs a tensor whose shape holds ...")
    given = list(ranks[: MAX_RANK + 2]) if isinstance(ranks, range | tuple | list) else [ranks]
    if not given or not all(
        isinstance(n, Integral) and first.named <= int(n) <= MAX_RANK for n in given
    ):
        raise InputError(f"ranks takes numbers from {first.named} to {MAX_RANK}, not {ranks!r}")
    return tuple(sorted({int(n) for n in given}))


def _defined(function: Callable[..., Any], holds: Any, fails: Any, ranks: Any) -> Rule:
    tensors, numbers, choices = {}, [], dict[str, Any]()
    for name, parameter in inspect.signature(function).parameters.items():
        declared = annotation_of(function, parameter)
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise InputError(f"parameter {name} must be an ordinary one, without * or /")
        if declared is int:
            numbers.append(name)
        elif declared is bool:
            choices[name] = (False, True)
        elif isinstance(declared, range | tuple | list) or declared in (Axis, Permutation):
            choices[name] = declared
        elif tensor := _tensor(name, declared):
            tensors[name] = tensor
        else:
            raise InputError(
                f"parameter {name} is annotated with {declared!r}; write nothing or "
                "tv.Tensor[...] for a tensor, int for any size, or the values that it may have"
            )
    if not tensors:
        raise InputError("a rule needs a tensor")
    if Axis not in choices.values() and any(t.axes.count(...) > 1 for t in tensors.values()):
        raise InputError("a shape that holds ... twice needs a parameter of the kind tv.Axis")
    claimed = None if holds is None else domains_named(holds, "holds")
    denied = domains_named(fails, "fails")
    if claimed == ():
        raise InputError("holds names no domain")
    if both := [name for name in denied if name in (claimed or ())]:
        raise InputError(f"both holds and fails name {both[0]}")
    first = next((each for each in tensors.values() if ... in each.axes), None)
    chosen = None if ranks is None else _checked_ranks(ranks, first)
    if not (name := function.__name__.strip("<>")).isidentifier():
        raise InputError("its name is part of a file's, and so must be an identifier")
    return Rule(name, function, tensors, tuple(numbers), choices, claimed, denied, chosen)


@overload
def rule(
    function: Callable[..., Any],
    /,
    *,
    holds: str | None = None,
    fails: str = "",
    ranks: int | Iterable[int] | None = None,
) -> Rule: ...
@overload
def rule(
    *, holds: str | None = None, fails: str = "", ranks: int | Iterable[int] | None = None
) -> Callable[[Callable[..., Any]], Rule]: ...
def rule(
    function: Callable[..., Any] | None = None,
    /,
    *,
    holds: str | None = None,
    fails: str = "",
    ranks: int | Iterable[int] | None = None,
) -> Any:
    """A function that returns `left, right`. `docs/rules.md` describes its parameters.

    It is claimed in the domains that `holds` names: by default, in all that have its ops, but for
    those in which it `fails`.
    """
    if function is None:
        return partial(rule, holds=holds, fails=fails, ranks=ranks)
    if not inspect.isfunction(function):
        raise InputError(f"tv.rule takes a function, not a {type(function).__name__}")
    try:
        return _defined(function, holds, fails, ranks)
    except InputError as error:
        raise InputError(f"rule {function.__name__}: {error}") from None
