"""Every op by name, built in or a user's, with its rules for the transforms.

A node holds its op itself, so nothing that the checker or a plan does depends on this table.
"""

import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from functools import partial
from importlib import import_module
from typing import Any

from tokitai_verify.errors import InputError
from tokitai_verify.graph.op import Op
from tokitai_verify.graph.ops import OPS

PLUG_INS = "tokitai_verify.ops"
"""The group of entry points. Each names a module that defines ops when it is imported."""
BUILT_IN = "built in"
_LOADING = ContextVar("loading", default=False)
"""A plug-in may look up ops as it is imported."""

Rule = Callable[..., Any]
"""On traced tensors, where `None` is a zero, and a batch is the first axis:

    jvp(op, args, out, tangents)    the result's tangent
    vjp(op, args, out, cotangent)   a cotangent for each operand
    vmap(op, args, batched)         the result for each member of the batch
"""


@dataclass(frozen=True, eq=False, kw_only=True)
class Registered:
    """What is known of an op by its name."""

    name: str
    kind: str
    """`built in`, `defined` or `opaque`."""
    arity: int | None
    """`None` if its attributes decide it."""
    attributes: tuple[str, ...]
    locality: str
    laws: tuple[str, ...]
    _rules: Mapping[str, Rule] = field(default_factory=dict, repr=False)

    @property
    def rules(self) -> tuple[str, ...]:
        return tuple(sorted(self._rules))


class UnknownOp(InputError, KeyError):
    __str__ = InputError.__str__


def _name_of(kind: type[Op]) -> str:
    return kind.__name__.lower()


def _built_in(kind: type[Op]) -> Registered:
    return Registered(
        name=_name_of(kind),
        kind=BUILT_IN,
        arity=kind.arity if kind.count_operands is Op.count_operands else None,
        attributes=tuple(each.name for each in fields(kind)),
        locality=kind.locality,
        laws=kind.laws,
    )


class Registry(Mapping[str, Registered]):
    """Listing it, or looking up a name, loads the plug-ins."""

    def __init__(self) -> None:
        self.strict = False
        """Whether a name that is registered again, or a broken plug-in, is an error."""
        self._entries = {entry.name: entry for entry in map(_built_in, OPS)}
        self._broken: dict[str, str] | None = None
        self._direct: set[str] = set()
        self._lock = threading.Lock()

    def add(self, entry: Registered) -> None:
        with self._lock:
            if (old := self._entries.get(entry.name)) and old.kind == BUILT_IN:
                raise InputError(f"the op {entry.name} is built in, and cannot be replaced")
            if old and self.strict:
                raise InputError(f"the op {entry.name} is registered already")
            # Plug-ins load late, and count as having come before what a program registers itself.
            if not _LOADING.get():
                self._direct.add(entry.name)
            if not (_LOADING.get() and entry.name in self._direct):
                self._entries[entry.name] = entry
        if old:
            warnings.warn(f"the op {entry.name} is registered again, and replaced", stacklevel=3)

    def teach(self, kind: type[Op], **rules: Rule) -> None:
        """Give a built-in op some of its rules."""
        with self._lock:
            old = self._entries[_name_of(kind)]
            self._entries[old.name] = replace(old, _rules={**old._rules, **rules})

    def of(self, op: Op) -> Registered:
        """A user's op carries the entry that it was made from, whatever has its name now."""
        return op.call.definition if hasattr(op, "call") else self._entries[_name_of(type(op))]

    @property
    def broken(self) -> dict[str, str]:
        """The plug-ins that failed to load, each with the reason."""
        if self._broken is None and not _LOADING.get():
            found = _load_plug_ins()
            for problem in found.values():
                if self.strict:
                    raise InputError(problem)
                warnings.warn(problem, stacklevel=3)
            self._broken = found
        return dict(self._broken or {})

    def _loaded(self) -> dict[str, Registered]:
        _ = self.broken
        with self._lock:
            return dict(self._entries)

    def __getitem__(self, name: str) -> Registered:
        if name in (entries := self._loaded()):
            return entries[name]
        near = [f"there is {each}" for each in get_close_matches(str(name), entries, 1)]
        raise UnknownOp("; ".join([f"there is no op {name!r}", *near, *self.broken.values()]))

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._loaded()))

    def __len__(self) -> int:
        return len(self._loaded())


def _load_plug_ins() -> dict[str, str]:
    """It needs no lock, which could deadlock with Python's own: a module is imported only once."""
    broken = {}
    for point in import_module("importlib.metadata").entry_points(group=PLUG_INS):
        token = _LOADING.set(True)
        try:
            import_module(point.module)
        except Exception as error:
            broken[point.name] = f"the plug-in {point.name} ({point.value}) is broken: {error!r}"
        finally:
            _LOADING.reset(token)
    return broken


REGISTRY = Registry()


def has_rule(op: Op, kind: str) -> bool:
    return kind in REGISTRY.of(op)._rules


def rule_of(op: Op, kind: str) -> Rule:
    """Its `jvp`, `vjp` or `vmap`, as a function of all but the op."""
    entry = REGISTRY.of(op)
    if kind not in entry._rules:
        raise InputError(f"the op {entry.name} has no {kind} rule")
    return partial(entry._rules[kind], op)
