"""`SparseProduct` of arrays in any domain. Trusted.

A domain that no kernel holds is cut into limbs or coefficients, as for dense products, and those
of the right operand go through the kernel side by side.
"""

from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tokitai_verify.algebra.arrays import each
from tokitai_verify.algebra.domains import Domain, i64
from tokitai_verify.algebra.exact import GF, QQ, Extension
from tokitai_verify.algebra.facts import LIMBS
from tokitai_verify.eager import Engine
from tokitai_verify.exact.elements import filled, over_denominators
from tokitai_verify.exact.products import coefficients, from_coefficients, product, remainders
from tokitai_verify.frontend.builder import Builder
from tokitai_verify.frontend.library.sparse import unguarded
from tokitai_verify.plan import Plan


class Pattern(NamedTuple):
    """Whoever makes one answers for it: no call checks it again."""

    indices: np.ndarray
    pointers: np.ndarray


@lru_cache(256)
def _plan(engine: Engine, domain: Domain, height: int, width: int, single: bool) -> Plan:
    builder = Builder(lambda: "tv.Matrix")
    types = {
        "blocks": domain["N", height, width],
        "indices": i64["N"],
        "pointers": i64["P"],
        "x": domain["C", width, 1 if single else "K"],
    }
    result = unguarded(*(builder.input(*given) for given in types.items()))
    return engine.compiled(builder.finish({"product": result}))


def sparse_product(
    pattern: Pattern, blocks: np.ndarray, x: np.ndarray, domain: Domain, engine: Engine
) -> Any:
    """Of arrays that are in the domain."""
    if domain.storage:
        plan = _plan(engine, domain, *blocks.shape[1:], x.shape[2] == 1)
        return plan.run({"blocks": blocks, "x": x, **pattern._asdict()})["product"]
    if not (blocks.size and x.size):
        shape = (len(pattern.pointers) - 1, blocks.shape[1], x.shape[2])
        return filled(domain, *shape)
    engine.rely_on(LIMBS)
    if isinstance(domain, Extension):
        return _of_polynomials(pattern, blocks, x, domain, engine)
    if domain == QQ:
        return _of_fractions(pattern, blocks, x, engine)
    whole = _of_integers(pattern, blocks.astype(object), x.astype(object), engine)
    return (whole % domain.modulus).astype(domain.dtype) if domain.modulus else whole


def _of_planes(
    pattern: Pattern, left: Any, right: Any, domain: Domain, engine: Engine
) -> np.ndarray:
    """At `[i, j]`, the product of plane i of the blocks and plane j of x."""
    beside = np.concatenate(right, 2)
    found = (sparse_product(pattern, plane, beside, domain, engine) for plane in left)
    return np.array([np.split(plane, len(right), 2) for plane in found])


def _limbs(a: np.ndarray, bits: int) -> list[np.ndarray]:
    """The lowest first. The last bears the sign, and none is larger than 2^bits."""
    limbs = []
    for _ in range((max(a.max(), -a.min()).bit_length() - 1) // bits):
        limbs.append((a & (1 << bits) - 1).astype(np.int64))
        a = a >> bits
    return [*limbs, a.astype(np.int64)]


def _of_integers(pattern: Pattern, blocks: np.ndarray, x: np.ndarray, engine: Engine) -> Any:
    terms = int(np.diff(pattern.pointers).max()) * blocks.shape[2]
    bits = (63 - terms.bit_length()) // 2  # so no sum leaves an i64
    planes = _of_planes(pattern, _limbs(blocks, bits), _limbs(x, bits), i64, engine)
    pairs = np.ndindex(planes.shape[:2])
    return sum(planes[i, j].astype(object) << bits * (i + j) for i, j in pairs)


def _of_fractions(pattern: Pattern, blocks: np.ndarray, x: np.ndarray, engine: Engine) -> Any:
    """Each row has a denominator of its own, for one of the whole matrix could be vast."""
    (left, below), (right, others) = map(over_denominators, (blocks, x))
    below, lengths = (below * others[pattern.indices]).ravel(), np.diff(pattern.pointers)
    common = np.ones(len(lengths), object)
    common[lengths > 0] = np.lcm.reduceat(below, pattern.pointers[:-1][lengths > 0])
    left = left * (np.repeat(common, lengths) // below)[:, None, None]
    whole = _of_integers(pattern, left, right, engine)
    return each(lru_cache(1024)(Fraction), whole, common[:, None, None])


def _of_polynomials(
    pattern: Pattern, blocks: np.ndarray, x: np.ndarray, field: Extension, engine: Engine
) -> np.ndarray:
    base, powers = GF(field.ring.p), np.add(*np.indices([field.degree] * 2)).ravel()
    left, right = (coefficients(operand, field) for operand in (blocks, x))
    planes = _of_planes(pattern, left, right, base, engine)
    reduced = product(remainders(field)[:, powers], planes.reshape(len(powers), -1), base, engine)
    return from_coefficients(reduced, field).reshape(planes.shape[2:])
