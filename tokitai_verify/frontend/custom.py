"""`@tv.op` and `@tv.opaque`: a user's op, from its declaration to the nodes of each call."""

import inspect
import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import Domain, TensorType
from tokitai_verify.algebra.viewed import underlying
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.builder import Builder
from tokitai_verify.frontend.custom_rules import PASSING, bound, seen
from tokitai_verify.frontend.lengths import Relation, axis_of, spread
from tokitai_verify.frontend.library.operands import traced
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.custom import Call, Called, Opaque
from tokitai_verify.graph.registry import REGISTRY, Registered
from tokitai_verify.graph.staged import Require

Function = Callable[..., Any]
BACKENDS = ("cpu", "reference")
LOCALITIES = ("pointwise", "reindexing", "gather", "reduction", "contraction", "scan", "global")
"""An op that declares one may be made of the ops of that locality, and of those before it."""
LAWS: dict[str, tuple[int, int, Function]] = {
    "additive": (1, 2, lambda f, x, y: (f(x + y), f(x) + f(y))),
    "idempotent": (1, 1, lambda f, x: (f(f(x)), f(x))),
    "involution": (1, 1, lambda f, x: (f(f(x)), x)),
    "commutative": (2, 2, lambda f, x, y: (f(x, y), f(y, x))),
    "associative": (2, 3, lambda f, x, y, z: (f(f(x, y), z), f(x, f(y, z)))),
}
"""For each, the arity of the ops that may have it, the number of its variables, and its sides."""
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.-]{0,63}")


@dataclass(frozen=True, eq=False, kw_only=True)
class CustomOp(Registered):
    """Call it inside a program, with its operands in order and its attributes by name."""

    _function: Function = field(repr=False)
    """The body, or for an opaque op the inference of its type."""
    _requires: Function | None = field(repr=False)
    _invariant: Function | None = field(repr=False)
    _own_rules: frozenset[str] = field(repr=False)
    _kernels: Mapping[str, Function] = field(default_factory=dict, repr=False)
    _tolerance: float | None = field(default=None, repr=False)
    _examples: Function | None = field(default=None, repr=False)
    _serial: str = field(default_factory=lambda: uuid.uuid4().hex, repr=False)

    @property
    def __signature__(self) -> inspect.Signature:
        """So `tv.program` and the transforms know its operands by name."""
        return inspect.signature(self._function)

    def __call__(self, *operands: Any, **attributes: Any) -> Tensor:
        try:
            given = self.__signature__.bind(*operands, **attributes)
        except TypeError as error:
            raise InputError(f"the op {self.name}: {error}") from None
        given.apply_defaults()
        if not any(isinstance(x, Tensor) for x in given.args):
            raise InputError(f"the op {self.name} needs a traced value; call it in a @tv.program")
        first = traced(self.name, *given.args)
        xs, attributes = [*map(first._lift, given.args)], given.kwargs
        builder = first._builder
        try:
            conditions = [*self._conditions(builder, xs, attributes)]
            start = len(builder.draft.nodes)
            result = (self._boundary if self.kind == "opaque" else self._inlined)(xs, attributes)
        except InputError as error:
            error.args = (f"the op {self.name}: {error}",)
            raise
        for condition in conditions:
            own = {node._name for node in result._nodes}
            if own.issubset(islice(builder.draft.nodes, start, None)):
                builder.required_by[condition._name] = own
        return result

    def _conditions(
        self, builder: Builder, xs: list[Tensor], attributes: dict[str, Any]
    ) -> Iterator[Tensor]:
        compared, builder.compares = builder.compares, True
        try:
            conditions = self._requires(*xs, **attributes) if self._requires else {}
        finally:
            builder.compares = compared
        if not isinstance(conditions, Mapping) or not all(
            isinstance(each, Relation | bool | np.bool_) for each in conditions.values()
        ):
            raise InputError("requires gives a dict from what must hold to a comparison of sizes")
        for said, condition in conditions.items():
            if isinstance(condition, Relation):
                complaint = f"the op {self.name} requires that {said}"
                yield builder.add(Require(condition._test, complaint))
            elif not condition:
                raise InputError(f"it requires that {said}, and is given {_types(xs)}")

    def _call(self, xs: list[Tensor], attributes: dict[str, Any], result: Domain) -> Call:
        return Call(self, attributes, tuple(x.domain for x in xs), result)

    def _inlined(self, xs: list[Tensor], attributes: dict[str, Any]) -> Tensor:
        builder = xs[0]._builder
        marked = builder.marks and (self._own_rules or self._invariant)
        # The body is then a function of the mark's own operands, though they be complex.
        held = [x._stored() for x in xs] if marked else []
        xs = [*map(seen, held, (x.domain for x in xs))] or xs
        start, result = len(builder.draft.nodes), self._function(*xs, **attributes)
        if not isinstance(result, Tensor):
            raise InputError(f"it must return one traced value, not a {type(result).__name__}")
        self._check_body(start, xs, result)
        if not marked:
            return result
        mark = Called(self._call(xs, attributes, result.domain))
        return seen(builder.add(mark, result._stored(), *held), result.domain)

    def _check_body(self, start: int, xs: list[Tensor], result: Tensor) -> None:
        """The nodes from `start` on keep to its locality, and its rules know all that they read."""
        nodes = list(islice(xs[0]._builder.draft.nodes.values(), start, None))
        reached = {part._name for x in xs for part in x._nodes}
        read = {part._name for part in result._nodes}.union(*(n.args for n in nodes))
        if self._own_rules and read - reached - {node.name for node in nodes}:
            raise InputError("it has rules, so it may use no traced value but its operands")
        allowed = LOCALITIES[: LOCALITIES.index(self.locality) + 1]
        for node in () if "global" in allowed else nodes:
            if not reached.isdisjoint(node.args):
                reached.add(node.name)
                if {"view": "reindexing"}.get(own := node.op.locality, own) not in allowed:
                    raise InputError(f"it is declared {self.locality}, and uses {node.op}")

    def _boundary(self, xs: list[Tensor], attributes: dict[str, Any]) -> Tensor:
        builder = xs[0]._builder
        match self._function(*xs, **attributes):
            case (Domain() as domain, shape):
                domain = domain[()].domain  # as a program holds it, if one can
                axes = tuple(builder.normal(axis_of(n)) for n in spread([shape]))
            case other:
                raise InputError(f"its function returns a domain and a shape, not {other!r}")
        for name, value in attributes.items():
            if not _is_plain(value):
                raise InputError(
                    f"its attribute {name} must be a number, a text, a domain, None or a tuple "
                    f"of those, and is a {type(value).__name__}"
                )
        call, type_ = self._call(xs, attributes, domain), underlying(TensorType(domain, axes))
        identity = repr((self._serial, sorted(attributes.items()), call.operands, domain))
        op = Opaque(identity, type_.domain.name, type_.shape, call)
        return seen(builder.add(op, *(x._stored() for x in xs)), domain)


def _types(xs: Sequence[Tensor]) -> str:
    return " and ".join(str(x._type) for x in xs)


def _is_plain(value: Any) -> bool:
    """Whether it cannot change, and its `repr` tells it from any other."""
    if type(value) is tuple:
        return all(map(_is_plain, value))
    plain = type(value) in (bool, int, float, complex, str, type(None))
    return plain or isinstance(value, Domain | np.number | np.bool_)


def _declared(
    name: str,
    laws: Sequence[str],
    rules: Mapping[str, Function | None],
    given: dict[str, Any],
    function: Function,
) -> CustomOp:
    functions = {"function": function, **rules, **given.get("_kernels", {})}
    functions |= {key: given.get(f"_{key}") for key in ("requires", "invariant", "examples")}
    for key, value in functions.items():
        if not callable(value) and (value is not None or key in ("function", *BACKENDS)):
            raise InputError(f"the op {name} needs a function as its {key}, not {value!r}")
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        raise InputError(f"the op {name} needs a function that names its operands") from None
    attributes = tuple(p.name for p in parameters if p.kind == p.KEYWORD_ONLY)
    arity = sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)
    if not arity or arity + len(attributes) < len(parameters):
        raise InputError(f"the op {name} must name each operand, and each attribute after a *")
    for key, count in {"jvp": 3, "vjp": 3, "vmap": 2, "requires": arity}.items():
        try:
            if functions[key]:
                inspect.signature(functions[key]).bind(*range(count), **dict.fromkeys(attributes))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"the {key} of the op {name} must take {count} arguments, and the op's attributes "
                f"by name: {error}"
            ) from None
    laws = (laws,) if isinstance(laws, str) else tuple(laws or ())
    for law in laws:
        if law not in (known := [each for each, (own, _, _) in LAWS.items() if own == arity]):
            raise InputError(
                f"the op {name} cannot declare the law {law!r}; with {arity} operands there "
                f"{'are ' + ', '.join(known) if known else 'is none'}"
            )
    own = {kind: bound(kind, rule) for kind, rule in rules.items() if rule is not None}
    made = CustomOp(
        name=name,
        arity=arity,
        attributes=attributes,
        laws=laws,
        _rules=own if given["kind"] == "opaque" else PASSING | own,
        _own_rules=frozenset(own),
        _function=function,
        **given,
    )
    REGISTRY.add(made)
    return made


def _checked_name(name: Any) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(
            f"an op's name is a letter and up to 63 letters, digits, _, - or dots, not {name!r}"
        )
    return name


def op(
    name: str,
    *,
    locality: str = "global",
    laws: Sequence[str] = (),
    requires: Function | None = None,
    invariant: Function | None = None,
    jvp: Function | None = None,
    vjp: Function | None = None,
    vmap: Function | None = None,
) -> Callable[[Function], CustomOp]:
    """Register a function of traced tensors as an op. It is proved and fused like any program."""
    if locality not in LOCALITIES:
        raise InputError(f"locality is one of {', '.join(LOCALITIES)}, not {locality!r}")
    given = {"kind": "defined", "locality": locality, "_requires": requires}
    rules = {"jvp": jvp, "vjp": vjp, "vmap": vmap}
    return partial(_declared, _checked_name(name), laws, rules, given | {"_invariant": invariant})


def opaque(
    name: str,
    *,
    kernels: Mapping[str, Function],
    tolerance: float | None = None,
    examples: Function | None = None,
    laws: Sequence[str] = (),
    requires: Function | None = None,
    invariant: Function | None = None,
    jvp: Function | None = None,
    vjp: Function | None = None,
    vmap: Function | None = None,
) -> Callable[[Function], CustomOp]:
    """Register an op that Python computes. The function gives its result's domain and shape."""
    if not isinstance(kernels, Mapping) or not kernels or kernels.keys() - BACKENDS:
        raise InputError(
            f"the op {_checked_name(name)} needs kernels by backend, {' or '.join(BACKENDS)}; "
            "only what is proved runs on a GPU, so for one, define it with tv.op"
        )
    share: Any = tolerance
    if share is not None and not (isinstance(share, Real) and 0 <= float(share) < 1):
        raise InputError(f"a tolerance is a number from 0 up to 1, not {tolerance!r}")
    given = {"kind": "opaque", "locality": "opaque", "_requires": requires, "_invariant": invariant}
    own = {"_kernels": dict(kernels), "_tolerance": tolerance, "_examples": examples}
    rules = {"jvp": jvp, "vjp": vjp, "vmap": vmap}
    return partial(_declared, _checked_name(name), laws, rules, {**given, **own})
