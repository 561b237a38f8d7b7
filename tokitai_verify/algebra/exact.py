"""The exact domains, their names, and what their operators are on what is stored."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce
from typing import Any

import numpy as np

from tokitai_verify.algebra import polynomials
from tokitai_verify.algebra.domains import NATIVE, Contract, Domain, TensorType
from tokitai_verify.algebra.expr import App, Const, Expr, apply, transform
from tokitai_verify.algebra.laws import RING_LAWS, TWIN_LAWS, modular
from tokitai_verify.algebra.polynomials import Quotient, digits
from tokitai_verify.algebra.primes import is_prime, prime_power
from tokitai_verify.algebra.types import BOOL, INDEX, INTEGER, MACHINE
from tokitai_verify.algebra.viewed import viewed_named
from tokitai_verify.errors import InputError

MAX_BITS = 2**16
"""The longest modulus."""
MAX_PADIC_BITS = MAX_BITS // 2
MAX_FIELD_BITS = 2**12
MAX_DEGREE = 256
_TESTED = (Contract(RING_LAWS, "exact", "tested"),)
_AES = Quotient(2, digits(0x11B, 2))


def _whole(value: Any, what: str, least: int, bits: int = MAX_BITS) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise InputError(f"{what} must be an integer, not {value!r}") from None
    if number < least or number.bit_length() > bits:
        raise InputError(f"{what} must be at least {least}, and have at most {bits} bits")
    return number


def _written(number: int) -> str:
    """Python refuses to write very long integers in decimal."""
    return str(number) if number.bit_length() <= MAX_FIELD_BITS else hex(number)


def _residues(name: str, modulus: int, is_field: bool) -> Domain:
    if not 1 < modulus < 2**64:
        return Domain(name, "", _TESTED, modulus, is_field)
    storage = f"n{8 * np.min_scalar_type(modulus - 1).itemsize}"
    return Domain(name, storage, (Contract(RING_LAWS, "exact", "modular"),), modulus, is_field)


def Zmod(n: int) -> Domain:
    """The integers modulo any `n`."""
    return _zmod(_whole(n, "the modulus", 1))


@lru_cache(1024)
def _zmod(n: int) -> Domain:
    return _residues(f"Zmod({_written(n)})", n, n.bit_length() <= MAX_FIELD_BITS and is_prime(n))


def prime_power_ring(p: int, exponent: int) -> Domain:
    """`Zmod(p^exponent)`, with no limit on its size and no test of whether it is a field."""
    return _residues(f"Zmod({_written(p**exponent)})", p**exponent, exponent == 1)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Extension(Domain):
    """GF(p^k). An element is the integer whose digits in base p are a polynomial's coefficients."""

    ring: Quotient

    @property
    def degree(self) -> int:
        return len(self.ring.modulus) - 1

    @property
    def size(self) -> int:
        return int(self.ring.p**self.degree)

    def element(self, number: int) -> int:
        reduced = self.ring.plus((), digits(abs(number), self.ring.p), -1 if number < 0 else 1)
        return polynomials.number(reduced, self.ring.p)


class ByteField(Extension):
    """GF(2^8). Its twin is the field of AES, in which GFNI multiplies."""

    @cached_property
    def _maps(self) -> dict[str, list[int]]:
        """Each way, the image of every bit over that bit. The laws' proofs check them."""
        elements = [digits(n, 2) for n in range(256)]
        root = next(x for x in elements if not _AES.at(self.ring.modulus, x))
        image = [_AES.at(x, root) for x in elements]
        images = {
            "to_twin": image.__getitem__,
            "from_twin": lambda n: elements[image.index(elements[n])],
        }
        return {
            name: [
                polynomials.number(_AES.times(of(1 << n), _AES.power(elements[1 << n], 254)), 2)
                for n in range(8)
            ]
            for name, of in images.items()
        }

    def spelled(self, node: App) -> Expr:
        polynomial = Const(polynomials.number(self.ring.modulus, 2) % 256, "b8")
        match node.op, node.args:
            case "add" | "sub", (x, y):
                return apply("bit_xor", x, y)
            case "neg", (x,):
                return x
            case "mul", (x, y):
                return apply("mul_poly", x, y, polynomial)
            case "fma", (x, y, z):
                return apply("bit_xor", z, apply("mul_poly", x, y, polynomial))
            case "twin_fma", (x, y, z):
                return apply("bit_xor", z, apply("mul_aes", x, y))
            case "to_twin" | "from_twin" as way, (x,):
                terms = (
                    apply("mul_aes", apply("bit_and", x, Const(1 << n, "b8")), Const(factor, "b8"))
                    for n, factor in enumerate(self._maps[way])
                )
                return reduce(lambda a, b: apply("bit_xor", a, b), terms)
        raise InputError(f"{self} has no operator {node.op}")


def GF(q: int, *, modulus: int | Sequence[int] | None = None) -> Domain:
    """The field with `q` elements. For q = p^k, `modulus` is by default the Conway polynomial.

    A modulus is its coefficients, the highest first, or the integer with those digits in base p.
    """
    order = _whole(q, "the order of a field", 2, MAX_FIELD_BITS)
    p, degree = _prime_power(order)
    if degree == 1:
        if modulus is not None:
            raise InputError(f"GF({order}) is a prime field, so it takes no modulus")
        return _residues(f"GF({order})", order, True)
    if degree > MAX_DEGREE:
        raise InputError(f"GF({p}^{degree}) is past the limit of degree {MAX_DEGREE}")
    if modulus is None:
        polynomial = polynomials.conway(p, degree)
    elif np.ndim(modulus) == 1:
        given: Any = modulus
        polynomial = tuple(_whole(c, "a coefficient", -p) % p for c in given)[::-1]
    else:
        polynomial = digits(_whole(modulus, "the modulus", 1), p)
    if len(polynomial) != degree + 1 or polynomial[-1] != 1:
        raise InputError(f"the modulus of GF({p}^{degree}) must be monic, of degree {degree}")
    return _extension(Quotient(p, polynomial))


@lru_cache(1024)
def _prime_power(order: int) -> tuple[int, int]:
    if (found := prime_power(order)) is None:
        raise InputError(
            f"there is no GF({order}): {order} is not prime, nor a prime's power; see Zmod"
        )
    return found


@lru_cache(256)
def _extension(ring: Quotient) -> Domain:
    order, modulus = ring.p ** (len(ring.modulus) - 1), polynomials.number(ring.modulus, ring.p)
    if not ring.is_field():
        raise InputError(f"the modulus {list(ring.modulus[::-1])} is reducible over GF({ring.p})")
    name = f"GF({order}, modulus={modulus})"
    if order == 256:
        laws = (Contract(RING_LAWS | TWIN_LAWS, "exact", "finite"),)
        return ByteField(name, "b8", laws, None, True, ring=ring)
    return Extension(name, "", _TESTED, None, True, ring=ring)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Semiring(Domain):
    """Its sum and product are two of the machine's operators."""

    plus: str
    times: str
    zero: float
    one: float

    @property
    def size(self) -> int | None:
        return 2 if self.storage == "b8" else None

    @property
    def rounding(self) -> None:
        """No law of the reals is used, so its results are the reference's bit for bit."""

    def element(self, number: int) -> int:
        return int(number != 0)

    def constant(self, name: str) -> Const:
        return self.literal(self.one if name == "one" else self.zero)

    def spelled(self, node: App) -> Expr:
        match node.op, node.args:
            case "add" | "mul" as op, (x, y):
                return apply(self.plus if op == "add" else self.times, x, y)
            case "fma", (x, y, z):
                return apply(self.plus, z, apply(self.times, x, y))
        raise InputError(f"{self} has no operator {node.op}")


# Sums of doubles round, so the tropical product does not associate.
_TROPICAL = frozenset({"add_assoc", "add_comm", "add_zero", "zero_add", "mul_comm", "fma_def"})
_LOGIC = (Contract(_TROPICAL | {"mul_assoc", "mul_zero", "mul_add", "add_mul"}, "exact", "finite"),)
_PATHS = (Contract(_TROPICAL, "exact", "ieee"),)

boolean: Domain = Semiring("boolean", "b8", _LOGIC, plus="bit_or", times="bit_and", zero=0, one=1)
min_plus: Domain = Semiring("min_plus", "f64", _PATHS, plus="min", times="add", zero=np.inf, one=0)
max_plus: Domain = Semiring("max_plus", "f64", _PATHS, plus="max", times="add", zero=-np.inf, one=0)
ZZ = Domain("ZZ", "", _TESTED)
QQ = Domain("QQ", "", _TESTED, is_field=True)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PadicDomain(Domain):
    """Zp, which keeps `digits` digits in all, or the field Qp, which keeps them after the zeros."""

    prime: int
    digits: int

    def ring(self, fewer: int = 0) -> Domain:
        """The residues that have its digits, or so many fewer."""
        return prime_power_ring(self.prime, self.digits - fewer)

    @cached_property
    def held(self) -> "PadicDomain":
        """As a program holds it, if one can: each element is a residue, and has all its digits."""
        if self.is_field or not (ring := self.ring()).storage:
            return self
        return replace(self, storage=ring.storage, contracts=ring.contracts, modulus=ring.modulus)

    def __getitem__(self, shape: Any) -> TensorType:
        return Domain.__getitem__(self.held, shape)


def _padic(name: str, p: int, digits: int) -> PadicDomain:
    p, digits = _whole(p, "p", 2, MAX_FIELD_BITS), _whole(digits, "digits", 1)
    if not is_prime(p):
        raise InputError(f"{name} needs a prime, and {p} is not prime")
    if digits * p.bit_length() > MAX_PADIC_BITS:
        raise InputError(f"{name}({p}, {digits}) is past the limit of {MAX_PADIC_BITS} bits")
    return PadicDomain(
        f"{name}({p}, {digits})", "", _TESTED, None, name == "Qp", prime=p, digits=digits
    )


def Zp(p: int, digits: int) -> Domain:
    """The p-adic integers, to an absolute precision of at most `digits`."""
    return _padic("Zp", p, digits)


def Qp(p: int, digits: int) -> Domain:
    """The p-adic numbers, to a relative precision of at most `digits`."""
    return _padic("Qp", p, digits)


_PLAIN = {domain.name: domain for domain in (*NATIVE, boolean, min_plus, max_plus, ZZ, QQ)}
_POWER = re.compile(r"(0x[0-9a-f]{1,16384}|[0-9]{1,4000})(?:\^([0-9]{1,40}))?", re.I)


def _sum_of_powers(text: str) -> int:
    """An integer as people write moduli: `2^64 - 2^32 + 1`."""
    total = 0
    for sign, term in re.findall(r"([+-]?)([^+-]*)", text.replace("**", "^"))[:-1]:
        if not (found := _POWER.fullmatch(term)):
            raise ValueError(term)
        base, exponent = int(found[1], 16 if "x" in term.lower() else 10), int(found[2] or 1)
        if (base.bit_length() - 1) * exponent > MAX_BITS:
            raise InputError(f"{text} is past the limit of {MAX_BITS} bits")
        total += int(f"{sign}1") * base**exponent
    return total


@lru_cache(1024)
def domain_named(name: str) -> Domain:
    """The domain that prints so. Its numbers may also be sums of powers."""
    if name in _PLAIN:
        return _PLAIN[name]
    if viewed := viewed_named(name):
        return viewed
    call = re.fullmatch(
        r"(GF|Zmod|Zp|Qp)\(([^,]+)(?:,(?:modulus=|digits=)?([^,]+))?\)", name.replace(" ", "")
    )
    try:
        match call and (call[1], *(_sum_of_powers(text) for text in call.groups()[1:] if text)):
            case ("GF", int(q), *modulus):
                return GF(q, modulus=int(modulus[0]) if modulus else None)
            case ("Zmod", int(n)):
                return Zmod(n)
            case ("Zp" | "Qp" as kind, int(p), int(digits)):
                return _padic(str(kind), p, digits).held
    except InputError:
        raise
    except ValueError:
        pass
    raise InputError(
        f"there is no domain {name[:80]!r}; there are GF(q), GF(q, modulus=m), Zmod(n), "
        f"Zp(p, digits), Qp(p, digits), {', '.join(_PLAIN)}"
    )


def _stored(root: Expr, residues: bool) -> Expr:
    def change(node: Expr) -> Expr:
        if node.type in MACHINE or node.type in (INDEX, BOOL, INTEGER):
            return node
        domain = domain_named(node.type)
        if domain.modulus and not residues:
            return node
        moved = replace(node, type=INTEGER if domain.modulus else domain.storage)  # type: ignore[type-var]
        if not isinstance(moved, App) or moved.op in ("select", "where"):
            return moved
        return (
            modular(moved, Const(domain.modulus, INTEGER))
            if domain.modulus
            else domain.spelled(moved)
        )

    return transform(root, change)


def spelled(root: Expr) -> Expr:
    """With the machine's operators for those of semirings and of GF(2^8).

    Their laws are proved of every value of the storage type, so this may be done in any equation.
    """
    return _stored(root, residues=False)


def represented(definition: Expr) -> Expr:
    """With residues as integers as well, whose laws hold of reduced values alone."""
    return _stored(definition, residues=True)
