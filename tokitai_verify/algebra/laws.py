"""Laws, which a domain obeys, and theorems, which follow from laws."""

from collections.abc import Callable

from tokitai_verify.algebra.cochains import COBOUNDARY_SQUARED
from tokitai_verify.algebra.congruences import CONGRUENCES
from tokitai_verify.algebra.equations import Equation
from tokitai_verify.algebra.expr import (
    App,
    Const,
    Expr,
    Read,
    Var,
    apply,
    equal,
    fold,
    retype,
    select,
    within,
)
from tokitai_verify.algebra.softmax import ONLINE_SOFTMAX
from tokitai_verify.algebra.types import CARRIER, INDEX, INTEGER
from tokitai_verify.algebra.words import signed

_x, _y, _z, _s = (Var(name, CARRIER) for name in "xyzs")
_zero, _one, _lowest = (App(name, (), CARRIER) for name in ("zero", "one", "lowest"))
_K, _L, _W = Var("K"), Var("L"), Var("W")


def _max(a: Expr, b: Expr) -> Expr:
    return apply("max", a, b)


_LAWS = (
    Equation("add_assoc", (_x + _y) + _z, _x + (_y + _z)),
    Equation("add_comm", _x + _y, _y + _x),
    Equation("add_zero", _x + _zero, _x),
    Equation("zero_add", _zero + _x, _x),
    Equation("sub_zero", _x - _zero, _x),
    Equation("sub_def", _x - _y, _x + apply("neg", _y)),
    Equation("sub_self", _x - _x, _zero),
    Equation("neg_neg", apply("neg", apply("neg", _x)), _x),
    Equation("mul_assoc", (_x * _y) * _z, _x * (_y * _z)),
    Equation("mul_comm", _x * _y, _y * _x),
    Equation("mul_one", _x * _one, _x),
    Equation("one_mul", _one * _x, _x),
    Equation("mul_zero", _x * _zero, _zero),
    Equation("mul_add", _x * (_y + _z), _x * _y + _x * _z),
    Equation("add_mul", (_x + _y) * _z, _x * _z + _y * _z),
    Equation("sub_mul", (_x - _y) * _z, _x * _z - _y * _z),
    Equation("fma_def", apply("fma", _x, _y, _z), _z + _x * _y),
    Equation("max_assoc", _max(_max(_x, _y), _z), _max(_x, _max(_y, _z))),
    Equation("max_comm", _max(_x, _y), _max(_y, _x)),
    Equation("max_lowest", _max(_x, _lowest), _x),
    Equation("max_again", _max(_max(_x, _y), _y), _max(_x, _y)),
)


def _twin_fma(x: Expr, y: Expr, z: Expr) -> Expr:
    return apply("twin_fma", apply("to_twin", x), apply("to_twin", y), z)


# A field may have an isomorphic twin in which the hardware multiplies.
_TWIN_LAWS = (
    Equation("twin_zero", apply("from_twin", _zero), _zero),
    Equation(
        "twin_step",
        apply("from_twin", _twin_fma(_x, _y, _z)),
        apply("fma", _x, _y, apply("from_twin", _z)),
    ),
)
LAWS = {law.name: law for law in (*_LAWS, *_TWIN_LAWS)}
ORDER_LAWS = frozenset(name for name in LAWS if name.startswith("max_"))
TWIN_LAWS = frozenset(law.name for law in _TWIN_LAWS)
RING_LAWS = frozenset(LAWS) - ORDER_LAWS - TWIN_LAWS


def _at(name: str, *index: Expr, type: str = CARRIER) -> Expr:
    return Read(name, index, type)


def _dot(stem: str, size: Expr, a: Callable[[Expr], Expr], b: Callable[[Expr], Expr]) -> Expr:
    return fold(stem, size, _zero, lambda k, acc: apply("fma", a(k), b(k), acc))


def _vector(name: str) -> Callable[[Expr], Expr]:
    return lambda k: _at(name, k)


def _in_lanes(
    name: str,
    theorem: str,
    laws: tuple[str, ...],
    start: Expr,
    join: str,
    step: Callable[[Expr, Expr], Expr],
) -> Equation:
    """A reduction may run in W lanes that are then joined, with the last K mod W terms after."""

    def lane(position: Expr) -> Expr:
        return fold("q", _K // _W, start, lambda q, acc: step(q * _W + position, acc))

    joined = fold("l", _W, start, lambda position, acc: apply(join, acc, lane(position)))
    with_tail = fold("t", _K % _W, joined, lambda t, acc: step(_K // _W * _W + t, acc))
    return Equation(name, fold("k", _K, start, step), with_tail, theorem, laws, (_W > 0,))


def _in_strides(
    name: str,
    theorem: str,
    laws: tuple[str, ...],
    start: Expr,
    join: str,
    step: Callable[[Expr, Expr], Expr],
) -> Equation:
    """A reduction may run in W lanes of equal length, which skip the terms past the end."""

    def guarded(k: Expr, acc: Expr) -> Expr:
        return select(k < _K, step(k, acc), acc)

    def lane(position: Expr) -> Expr:
        # K + W - 1 would spare an idle round where W divides K, but has no Lean spelling.
        return fold("q", (_K + _W) // _W, start, lambda q, acc: guarded(q * _W + position, acc))

    joined = fold("l", _W, start, lambda position, acc: apply(join, acc, lane(position)))
    return Equation(name, fold("k", _K, start, step), joined, theorem, laws, (_W > 0,))


def _in_slabs() -> Equation:
    """A dot product may be the sum of Q shorter ones. Slab q has the `n[q]` terms from `q * W`."""
    slabs, q = Var("Q"), Var("q")

    def slab(q: Expr) -> Expr:
        terms = _at("n", q, type=INDEX)
        return _dot("t", terms, lambda t: _a(q * _W + t), lambda t: _b(q * _W + t))

    terms, end = _at("n", q, type=INDEX), q * _W + _at("n", q, type=INDEX)
    return Equation(
        "dot_in_slabs",
        _dot("k", _K, _a, _b),
        fold("q", slabs, _zero, lambda q, acc: acc + slab(q)),
        "dot_in_slabs",
        (*_SUMS, "fma_def"),
        (
            slabs * _W >= _K,
            within(terms, _W + 1) & (end <= _K) & (equal(terms, _W) | equal(end, _K)),
        ),
        counters=(("q", slabs),),
    )


def _padded(term: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    return lambda k: select(k < _K, term(k), _zero)


_SUMS = ("add_assoc", "add_comm", "add_zero")
_a, _b, _c = _vector("a"), _vector("b"), _vector("c")

# Each reduction's laws, start, join and step.
_SUM = (_SUMS, _zero, "add", lambda k, acc: acc + _a(k))
_MAX = (("max_assoc", "max_comm", "max_lowest"), _lowest, "max", lambda k, acc: _max(acc, _a(k)))
_DOT = ((*_SUMS, "fma_def"), _zero, "add", lambda k, acc: apply("fma", _a(k), _b(k), acc))

_THEOREMS = (
    _in_lanes("sum_in_lanes", "fold_in_lanes", *_SUM),
    _in_lanes("max_in_lanes", "fold_in_lanes", *_MAX),
    _in_lanes("dot_in_lanes", "dot_in_lanes", *_DOT),
    _in_strides("sum_in_strides", "fold_in_strides", *_SUM),
    _in_strides("max_in_strides", "fold_in_strides", *_MAX),
    _in_strides("dot_in_strides", "dot_in_strides", *_DOT),
    _in_slabs(),
    Equation(
        "dot_padded",
        _dot("k", _K, _a, _b),
        _dot("k", _L, _padded(_a), _padded(_b)),
        "dot_padded",
        ("add_zero", "mul_zero", "fma_def"),
        (_K <= _L,),
    ),
    Equation(
        "matmul_assoc",
        _dot("l", _L, lambda m: _dot("k", _K, _a, lambda k: _at("b", k, m)), _c),
        _dot("k", _K, _a, lambda k: _dot("l", _L, lambda m: _at("b", k, m), _c)),
        "matmul_assoc",
        (*_SUMS, "mul_assoc", "mul_comm", "mul_zero", "mul_add", "fma_def"),
    ),
    Equation(
        "matmul_add",
        _dot("k", _K, _a, lambda k: _b(k) + _c(k)),
        _dot("k", _K, _a, _b) + _dot("k", _K, _a, _c),
        "matmul_add",
        (*_SUMS, "mul_add", "fma_def"),
    ),
    Equation(
        "dot_scale",
        _dot("k", _K, _a, _b) * _s,
        _dot("k", _K, _a, lambda k: _b(k) * _s),
        "dot_scale",
        ("mul_assoc", "mul_comm", "mul_zero", "add_mul", "fma_def"),
    ),
    Equation(
        "matmul_transpose",
        _dot("k", _K, _a, _b),
        _dot("k", _K, _b, _a),
        "matmul_transpose",
        ("mul_comm", "fma_def"),
    ),
    Equation(
        "dot_in_twin",
        _dot("k", _K, _a, _b),
        apply("from_twin", fold("k", _K, _zero, lambda k, acc: _twin_fma(_a(k), _b(k), acc))),
        "dot_in_twin",
        ("twin_zero", "twin_step"),
    ),
    COBOUNDARY_SQUARED,
)


def modular(node: Expr, modulus: Expr) -> Expr:
    """What a ring operator means on residues in `[0, modulus)`, given as integers."""
    match node:
        case App("zero"):
            return Const(0, INTEGER)
        case App("one"):
            return Const(1, INTEGER)
        case App("add", (x, y)):
            return (x + y) % modulus
        case App("sub", (x, y)):
            return (x + (modulus - y)) % modulus
        case App("neg", (x,)):
            return (modulus - x) % modulus
        case App("mul", (x, y)):
            return x * y % modulus
        case App("fma", (x, y, z)):
            return (z + x * y) % modulus
        case App("truncate", (x,)):
            return x % modulus
        case App("signed", (x,)):
            return signed(x) % modulus
    raise ValueError(f"residues have no operator {node.head()}")


def _coarse(name: str, of: Callable[[Callable[[Expr], Expr]], Expr]) -> Equation:
    """An op on residues mod m, taken mod a divisor q, is the op on its operands mod q."""
    m, q = Var("m", INTEGER), Var("q", INTEGER)

    def side(modulus: Expr, operand: Callable[[Expr], Expr]) -> Expr:
        return retype(of(operand), CARRIER, INTEGER, lambda node: modular(node, modulus))

    sides = side(m, lambda x: x) % q, side(q, lambda x: apply("truncate", x))
    name = f"coarse_{name}"
    return Equation(name, *sides, name, (), (equal(m % q, 0),), module="Valuations")


_COARSE = (
    _coarse("add", lambda cut: cut(_x) + cut(_y)),
    _coarse("sub", lambda cut: cut(_x) - cut(_y)),
    _coarse("mul", lambda cut: cut(_x) * cut(_y)),
    _coarse("neg", lambda cut: apply("neg", cut(_x))),
    _coarse("truncate", lambda _: apply("truncate", _x)),
    _coarse("sum", lambda cut: fold("k", _K, _zero, lambda k, acc: acc + cut(_at("f", k)))),
    _coarse("dot", lambda cut: _dot("k", _K, lambda k: cut(_a(k)), lambda k: cut(_b(k)))),
)
THEOREMS = {
    theorem.name: theorem for theorem in (*_THEOREMS, ONLINE_SOFTMAX, *CONGRUENCES, *_COARSE)
}
EQUATIONS = LAWS | THEOREMS


def dot_error(u: Expr, eta: Expr, terms: Expr, magnitude: Expr) -> Expr:
    """How far a float sum of products can lie from the true one, in any order of summation.

    `u` is the unit roundoff, `eta` the most that one underflow loses, and `magnitude` the sum of
    the absolute products. Lean proves this formula, and the cross-check evaluates it.
    """
    one, two = Const(1, u.type), Const(2, u.type)
    growth = App("pow", (one + u, terms), u.type)
    return (growth - one) * magnitude + two * App("cast", (terms,), u.type) * eta * growth
