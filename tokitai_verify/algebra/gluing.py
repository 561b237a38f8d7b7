"""The theorems on covers. `checker/covers.py` turns their conditions into obligations.

There are C opens and N points. `s(i, p)` is what the section over open i has at a point p that
the open `holds`. An op works its element at p out of K elements that it reads, at `tap(p, k)`.
"""

from collections.abc import Callable

from tokitai_verify.algebra.expr import Expr, Read, Var, equal, fold, implies
from tokitai_verify.algebra.facts import Fact
from tokitai_verify.algebra.types import BOOL, CARRIER, INDEX

COUNT, SECOND = Var("C"), Var("v")
_N, _K, _i, _j, _k, _p, _u, _x = map(Var, "NKijkpux")
_COUNTERS = (("i", COUNT), ("j", COUNT), ("p", _N), ("k", _K))


def _tensor(name: str, type: str = CARRIER) -> Callable[..., Expr]:
    return lambda *index: Read(name, index, type)


_s, _whole, _given, _section, _start, _step = map(
    _tensor, ("s", "whole", "given", "part", "start", "step")
)
_holds, _halo = _tensor("holds", BOOL), _tensor("halo", BOOL)
_owner, _tap = _tensor("owner", INDEX), _tensor("tap", INDEX)
_q = _tap(_p, _k)


def _op(operand: Callable[[Expr], Expr], p: Expr) -> Expr:
    return fold("n", _K, _start(p), lambda k, acc: _step(p, k, acc, operand(_tap(p, k))))


def _op_on(i: Expr, p: Expr) -> Expr:
    return _op(lambda q: _section(i, q), p)


def _fact(theorem: str, claim: Expr, *conditions: Expr) -> Fact:
    used = tuple(pair for pair in _COUNTERS if any(pair[0] in each.free for each in conditions))
    return Fact(theorem, claim, conditions, used, "Gluing")


OWNED = (_owner(_p) < COUNT) & _holds(_owner(_p), _p)
"""The opens cover, and each point's owner holds it."""
SHARED = _holds(_u, _x) & _holds(SECOND, _x)
REACHED = implies(_holds(_i, _p), _halo(_i, _q))
"""The halo around an open is at least the op's radius."""
_AGREE = implies(_holds(_i, _p) & _holds(_j, _p), equal(_s(_i, _p), _s(_j, _p)))
_RESTRICTED = implies(_halo(_i, _q), equal(_section(_i, _q), _given(_q)))
_IN_OPEN = (_u < COUNT) & (_x < _N) & _holds(_u, _x)
_GLUED = _s(_owner(_x), _x)


def _restricts(i: Expr, p: Expr, whole: Expr) -> Expr:
    return implies(_holds(i, p), equal(_s(i, p), whole))


GLUES = _fact("glue_restricts", equal(_GLUED, _s(_u, _x)), OWNED, _AGREE, _IN_OPEN)
UNIQUE = _fact(
    "glue_unique", equal(_GLUED, _whole(_x)), OWNED, _restricts(_i, _p, _whole(_p)), _x < _N
)
OBSTRUCTED = _fact(
    "no_gluing",
    ~(_restricts(_u, _x, _whole(_x)) & _restricts(SECOND, _x, _whole(_x))),
    SHARED,
    ~equal(_s(_u, _x), _s(SECOND, _x)),
)
COMMUTES = _fact(
    "local_commutes", equal(_op_on(_u, _x), _op(_given, _x)), REACHED, _RESTRICTED, _IN_OPEN
)
COVERWISE = _fact(
    "coverwise_eq_global",
    equal(_GLUED, _op(_given, _x)),
    *(OWNED, REACHED, _RESTRICTED, _restricts(_i, _p, _op_on(_i, _p)), _x < _N),
)
GLUING = (GLUES, UNIQUE, OBSTRUCTED, COMMUTES, COVERWISE)
