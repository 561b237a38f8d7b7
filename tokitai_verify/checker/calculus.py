"""The derivative of an expression over the reals. All of this is trusted, and tested numerically.

`None` is a zero. At a kink the derivative is 0/0, so that nothing is claimed there.
"""

import math
import operator
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import cache, partial, reduce

from tokitai_verify.algebra.expr import (
    App,
    Const,
    Expr,
    Fold,
    Read,
    Var,
    apply,
    equal,
    fold,
    select,
    substitute,
)
from tokitai_verify.algebra.types import (
    FLOATING,
    ROUNDINGS,
    TRUTH,
    from_bits,
    to_bits,
)
from tokitai_verify.errors import InputError


def number(value: float, like: Expr) -> Expr:
    return Const(to_bits(value, like.type), like.type)


def _over(a: Expr | float, b: Expr) -> Expr:
    return apply("divide", a if isinstance(a, Expr) else number(a, b), b)


def _where(test: str, a: Expr, b: Expr, then: Expr, otherwise: Expr) -> Expr:
    return apply("where", App(test, (a, b), TRUTH), then, otherwise)


def _undefined(like: Expr) -> Expr:
    return _over(0, number(0, like))


def _picks(low: Expr, high: Expr) -> tuple[Expr, Expr]:
    """The first operand unless `low < high`, and then the second."""
    zero, one = number(0, low), number(1, low)
    return _where("less", low, high, zero, one), _where("less", low, high, one, zero)


def _arc(x: Expr) -> Expr:
    return _over(1, apply("sqrt", number(1, x) - x * x))


_neg = partial(apply, "neg")
PARTIALS: dict[str, Callable[..., tuple[Expr | None, ...]]] = {
    **dict.fromkeys(("sign", *ROUNDINGS), lambda y, x: (None,)),
    "floor_divide": lambda y, a, b: (None, None),
    "sub": lambda y, a, b: (number(1, y), number(-1, y)),
    "neg": lambda y, x: (number(-1, y),),
    "mul": lambda y, a, b: (b, a),
    "divide": lambda y, a, b: (_over(1, b), _neg(_over(y, b))),
    "remainder": lambda y, a, b: (number(1, y), _neg(apply("floor_divide", a, b))),
    "fmod": lambda y, a, b: (number(1, y), _neg(apply("trunc", _over(a, b)))),
    "max": lambda y, a, b: _picks(a, b),
    "min": lambda y, a, b: _picks(b, a),
    "abs": lambda y, x: (apply("sign", x),),
    "pow": lambda y, a, b: (b * apply("pow", a, b - number(1, b)), y * apply("log", a)),
    "sqrt": lambda y, x: (_over(0.5, y),),
    "exp": lambda y, x: (y,),
    "exp2": lambda y, x: (y * number(math.log(2), y),),
    "expm1": lambda y, x: (apply("exp", x),),
    "log": lambda y, x: (_over(1, x),),
    "log2": lambda y, x: (_over(_over(1, x), number(math.log(2), y)),),
    "log1p": lambda y, x: (_over(1, number(1, x) + x),),
    "erf": lambda y, x: (number(2 / math.sqrt(math.pi), y) * apply("exp", _neg(x * x)),),
    "tanh": lambda y, x: (number(1, y) - y * y,),
    "sin": lambda y, x: (apply("cos", x),),
    "cos": lambda y, x: (_neg(apply("sin", x)),),
    "tan": lambda y, x: (number(1, y) + y * y,),
    "asin": lambda y, x: (_arc(x),),
    "acos": lambda y, x: (_neg(_arc(x)),),
    "atan": lambda y, x: (_over(1, number(1, x) + x * x),),
}
"""From the result and the operands to the partial derivatives. The constants log 2 and 2/sqrt(pi)
are rounded to the operands' type."""
_KINKED = ("max", "min", "abs")


def _sum(terms: Iterable[Expr | None]) -> Expr | None:
    kept = [term for term in terms if term is not None]
    return reduce(operator.add, kept) if kept else None


def _or_zero(value: Expr | None, like: Expr) -> Expr:
    return number(0, like) if value is None else value


Term = Callable[[Expr], Expr]


def joined(whole: Fold) -> tuple[str, Term, Callable[[Expr, Expr, Expr], Expr]] | None:
    """If each step that changes the value joins a term to it: by what, and the term at a counter.

    The last is `guarded(k, new, acc)`, which is `new` just in those steps.
    """
    step, acc, test = whole.step, Var(whole.acc, whole.type), Const(1, "bool")
    match step:
        case App("select", (condition, then, otherwise)) if otherwise == acc:
            test, step = condition, then  # type: ignore[assignment]

    def at(part: Expr, k: Expr) -> Expr:
        return substitute(part, {whole.counter: k})

    match step:
        case App(op, (first, term)) if first == acc and acc.name not in term.free | test.free:
            return op, partial(at, term), lambda k, new, old: select(at(test, k), new, old)
    return None


class _Derivative:
    def __init__(self, name: str, tangent: Callable[[Read], Expr]) -> None:
        self.name, self.tangent = name, tangent
        self.carried: dict[str, Expr] = {}
        """For the running value of each fold that is open, that of its derivative."""
        self.of, self.moves = cache(self._of), cache(self._moves)

    def _moves(self, node: Expr) -> bool:
        own = isinstance(node, Read | Var) and (node.name == self.name or node.name in self.carried)
        return own or any(map(self.moves, node.parts))

    def _of(self, node: Expr) -> Expr | None:
        if node.type not in FLOATING or not self.moves(node):
            return None
        match node:
            case Read(name):
                return self.tangent(node) if name == self.name else None
            case Var(name):
                return self.carried[name]
            case Fold():
                return self._of_fold(node)
            case App("add", args):
                return _sum(map(self.of, args))
            case App("fma", (a, b, c)):
                return _sum([self.of(c), self.of(a * b)])
            case App("convert" | "convert_odd" as op, (x,), type):
                return None if (own := self.of(x)) is None else App(op, (own,), type)
            case App("select" | "where" | "choose" as op, (test, a, b)):
                picked = apply(op, test, _or_zero(self.of(a), a), _or_zero(self.of(b), b))
                return self._off_the_edge(test, picked)
            case App(op, args) if op in PARTIALS:
                pairs = zip(PARTIALS[op](node, *args), map(self.of, args), strict=True)
                total = _sum(p * d for p, d in pairs if p is not None and d is not None)
                if op in _KINKED and total is not None:
                    other = number(0, node) if op == "abs" else args[1]
                    return self._unless_crossing(args[0], other, total)
                return total
        raise InputError(f"the table of derivatives has no {node.head()}")

    def _unless_crossing(self, a: Expr, b: Expr, value: Expr) -> Expr:
        """There is a kink where the two meet, and move apart."""
        da, db = (_or_zero(self.of(each), each) for each in (a, b))
        return _where("equal", a, b, _where("equal", da, db, value, _undefined(value)), value)

    def _off_the_edge(self, test: Expr, value: Expr) -> Expr:
        match test:
            case App("less" | "less_equal" | "equal", (a, b)) if a.type in FLOATING:
                return self._unless_crossing(a, b, value) if self.moves(test) else value
            case App(_, parts, "bool_"):
                return reduce(lambda value, part: self._off_the_edge(part, value), parts, value)
        return value

    def _of_fold(self, whole: Fold) -> Expr:
        found, start = joined(whole), _or_zero(self.of(whole.init), whole)
        if not found or found[0] not in ("max", "min", "mul"):
            return fold("k", whole.extent, start, partial(self._of_step, whole))
        op, term, guarded = found
        zero, one = number(0, whole), number(1, whole)

        def over(join: str, init: Expr, each: Term) -> Expr:
            return fold(
                "k", whole.extent, init, lambda k, a: guarded(k, apply(join, a, each(k)), a)
            )

        def slope(k: Expr) -> Expr:
            return _or_zero(self.of(term(k)), whole)

        def but(k: Expr) -> Expr:
            return whole.init * over("mul", one, lambda n: select(equal(n, k), one, term(n)))

        def where_extreme(init: Expr, each: Term) -> Expr:
            first = (
                zero if _is_infinite(whole.init) else _where("equal", whole.init, whole, init, zero)
            )
            return over("add", first, lambda k: _where("equal", term(k), whole, each(k), zero))

        if op == "mul":  # Leibniz's rule
            first = start * over("mul", one, term) if self.moves(whole.init) else zero
            return over("add", first, lambda k: slope(k) * but(k))
        # That of the extreme term, where there is just one.
        count = where_extreme(one, lambda k: one)
        return _where("equal", count, one, where_extreme(start, slope), _undefined(zero))

    def _of_step(self, whole: Fold, k: Expr, so_far: Expr) -> Expr:
        assert isinstance(so_far, Var)
        self.carried[name := f"{so_far.name} value"] = so_far
        own = _or_zero(self.of(whole.step_at(k, Var(name, whole.type))), whole)
        return substitute(own, {name: replace(whole, extent=k)})


def derivative(root: Expr, name: str, tangent: Callable[[Read], Expr]) -> Expr:
    """As each element of the tensor of this name moves by its `tangent`."""
    return _or_zero(_Derivative(name, tangent).of(root), root)


def _is_infinite(node: Expr) -> bool:
    return isinstance(node, Const) and math.isinf(from_bits(node.value, node.type))


def is_linear(root: Expr, names: Collection[str]) -> bool:
    """In these tensors together, as it is written. It is then its own derivative."""

    carried = Var("so far")

    @cache
    def fixed(node: Expr) -> bool:
        own = isinstance(node, Read | Var) and node.name in (*names, carried.name)
        return not own and all(map(fixed, node.parts))

    @cache
    def linear(node: Expr) -> bool:
        match node:
            case Const(pattern, type):
                return bool(from_bits(pattern, type) == 0)
            case Var() | Read():
                return not fixed(node) and all(map(fixed, node.parts))
            case Fold(counter, _, extent, init, _, type):
                step = node.step_at(Var(counter), replace(carried, type=type))
                return fixed(extent) and linear(init) and linear(step)
            case App("add" | "sub" | "neg" | "convert" | "convert_odd", args):
                return all(arg.type in FLOATING and linear(arg) for arg in args)
            case App("mul", (a, b)):
                return (fixed(a) and linear(b)) or (linear(a) and fixed(b))
            case App("fma", (a, b, c)):
                return linear(a * b + c)
            case App("divide", (a, b)):
                return linear(a) and fixed(b)
            case App("select" | "where" | "choose", (test, a, b)):
                return fixed(test) and linear(a) and linear(b)
        return False

    return linear(root)
