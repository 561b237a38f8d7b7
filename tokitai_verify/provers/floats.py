"""The theory `machine`: floats in IEEE arithmetic, as `reference/operators.py` has them.

The elementary functions, `floor_divide` and the 8-bit floats that IEEE lacks are uninterpreted, and
`fmod` is only bounded. So a proof holds of them, but a counterexample may be none.
"""

from random import Random
from typing import Any

import numpy as np

from tokitai_verify.algebra.expr import App, Const, Expr
from tokitai_verify.algebra.types import (
    ELEMENTARY,
    FLOATS,
    MACHINE,
    NARROW,
    SIGNED,
    TRUTH,
    bits,
    float_limits,
    from_bits,
    to_bits,
)
from tokitai_verify.checker.obligation import Query
from tokitai_verify.provers.integers import WRAPPING, Integers, extremes
from tokitai_verify.provers.printer import integer_in

FLOATING = FLOATS + NARROW
_FORMATS = {"f8e5m2": "5 3", "f16": "5 11", "bf16": "8 8", "f32": "8 24", "f64": "11 53"}
_COSTLY = {
    "add": "(fp.add RNE {0} {1})",
    "mul": "(fp.mul RNE {0} {1})",
    "divide": "(fp.div RNE {0} {1})",
    "fma": "(fp.fma RNE {0} {1} {2})",
    "sqrt": "(fp.sqrt RNE {0})",
}
_IEEE = _COSTLY | {
    "neg": "(fp.neg {0})",
    "abs": "(fp.abs {0})",
    "sign": "(ite (fp.isNaN {0}) {0} (ite (fp.isZero {0}) (fp.abs {0}) "
    "(ite (fp.isNegative {0}) (fp.neg {one}) {one})))",
    "max": "(ite (or (fp.isNaN {0}) (fp.gt {0} {1}) "
    "(and (fp.eq {0} {1}) (fp.isPositive {0}))) {0} {1})",
    "min": "(ite (or (fp.isNaN {0}) (fp.lt {0} {1}) "
    "(and (fp.eq {0} {1}) (fp.isNegative {0}))) {0} {1})",
    "floor": "(fp.roundToIntegral RTN {0})",
    "ceil": "(fp.roundToIntegral RTP {0})",
    "round": "(fp.roundToIntegral RNE {0})",
    "trunc": "(fp.roundToIntegral RTZ {0})",
    "equal": "(fp.eq {0} {1})",
    "less": "(fp.lt {0} {1})",
    "less_equal": "(fp.leq {0} {1})",
    "is_nan": "(fp.isNaN {0})",
}
# All that is known of `r = fmod(x, y)`. z3's own remainder is too large to blast.
_FMOD = (
    "(ite (or (fp.isNaN {0}) (fp.isNaN {1}) (fp.isInfinite {0}) (fp.isZero {1})) (fp.isNaN {r}) "
    "(ite (fp.lt (fp.abs {0}) (fp.abs {1})) (= {r} {0}) "
    "(and (fp.lt (fp.abs {r}) (fp.abs {1})) (= (fp.isNegative {r}) (fp.isNegative {0})))))"
)
_REMAINDER = (
    "(ite (= (fp.isNegative {r}) (fp.isNegative {1})) {r} "
    "(ite (fp.isZero {r}) (fp.neg {r}) (fp.add RNE {r} {1})))"
)


def literal(value: Any, type: str) -> Const:
    return Const(to_bits(value, type), type)


class Floats(Integers):
    def __init__(self, query: Query, in_bits: bool, rounds: bool = True) -> None:
        self.rounds = rounds
        """If not, the costly operators are uninterpreted unless a factor or term is constant."""
        super().__init__(query, in_bits)

    def sort(self, type: str) -> str:
        if type in _FORMATS:
            return f"(_ FloatingPoint {_FORMATS[type]})"
        return "(_ BitVec 8)" if type in FLOATING else super().sort(type)

    def _to_float(self, node: App, x: Expr) -> str:
        if x.type == TRUTH:
            one, zero = (self.of(literal(n, node.type)) for n in (1, 0))
            return f"(ite {self.of(x)} {one} {zero})"
        if node.type not in _FORMATS or x.type not in (*_FORMATS, *WRAPPING):
            return self.uninterpreted(node, [self.of(x)])
        if x.type in _FORMATS:
            return f"((_ to_fp {_FORMATS[node.type]}) RNE {self.of(x)})"
        function = "to_fp" if x.type in SIGNED else "to_fp_unsigned"
        return f"((_ {function} {_FORMATS[node.type]}) RNE {self.as_bits(x)})"

    def _to_integer(self, x: Expr, type: str) -> str:
        """It saturates. The two bounds are 0 or powers of two, so they are exact."""
        (least, most), width, term = extremes(type), bits(type), self.of(x)
        low, high = (self.of(literal(float(bound), x.type)) for bound in (least, most + 1))
        inside = f"((_ fp.to_{'s' if type in SIGNED else 'u'}bv {width}) RTZ {term})"
        return self.from_bits(
            f"(ite (fp.isNaN {term}) (_ bv0 {width}) (ite (fp.leq {term} {low}) "
            f"(_ bv{-least} {width}) (ite (fp.geq {term} {high}) (_ bv{most} {width}) {inside})))",
            type,
        )

    def term(self, node: Expr, args: list[str]) -> str:
        match node:
            case Const(pattern, type) if type in _FORMATS:
                return f"((_ to_fp {_FORMATS[type]}) (_ bv{pattern} {bits(type)}))"
            case Const(pattern, type) if type in FLOATING:
                is_nan = np.isnan(from_bits(pattern, type))
                return f"(_ bv{to_bits(np.nan, type) if is_nan else pattern} 8)"
            case App("convert", (x,), type) if type in FLOATING:
                return self._to_float(node, x)
            case App("convert", (x,), type) if x.type in FLOATS and type in WRAPPING:
                return self._to_integer(x, type)
            case App("convert_odd"):
                short = self.named(f"((_ to_fp 8 24) RTZ {args[0]})", self.sort("f32"))
                # Standard SMT-LIB reads a float from bits, and has no way back.
                word = f"b{len(self.lines)}"
                self.lines[f"(declare-const {word} (_ BitVec 32))"] = None
                self.facts.append(f"(= ((_ to_fp 8 24) {word}) {short})")
                odd = f"((_ to_fp 8 24) (bvor {word} #x00000001))"
                return f"(ite (= ((_ to_fp 11 53) RNE {short}) {args[0]}) {short} {odd})"
            case App("sub", (x, y), "f32" | "f64"):
                return self.of(x + App("neg", (y,), y.type))
            case App("fmod", _, "f32" | "f64"):
                term = self.named(self.uninterpreted(node, args), self.sort(node.type))
                self.facts.append(_FMOD.format(*args, r=term))
                return term
            case App("remainder", parts, "f32" | "f64"):
                return _REMAINDER.format(*args, r=self.of(App("fmod", parts, node.type)))
            case App(op, (Expr(type=type), *_) as parts) if type in _FORMATS and op in _IEEE:
                if op in _COSTLY and not (
                    self.rounds or any(isinstance(p, Const) for p in parts[:2])
                ):
                    return self.commuting(node, args)
                return _IEEE[op].format(*args, one=self.of(literal(1, type)))
        return super().term(node, args)

    def probes(self, leaf: Expr) -> list[str]:
        if leaf.type in _FORMATS:
            term, nan = self.of(leaf), to_bits(np.nan, leaf.type)
            return [f"(ite (fp.isNaN {term}) {nan} (bv2nat (fp.to_ieee_bv {term})))"]
        return [f"(bv2nat {self.of(leaf)})"] if leaf.type in FLOATING else super().probes(leaf)

    def number(self, type: str, texts: list[str]) -> Any:
        if type in FLOATING:
            return from_bits(integer_in(texts[0]), type)
        return super().number(type, texts)

    def unknowns(self) -> list[Expr]:
        calls = (n for n in self.spelled if isinstance(n, App) and n.op in ELEMENTARY)
        return [*self.leaves, *calls]

    def guess(self, leaf: Expr, random: Random, edgy: bool) -> str:
        if leaf.type not in FLOATING:
            return super().guess(leaf, random, edgy)
        limits, plain = float_limits(MACHINE[leaf.type].dtype), random.randint(1, 99) / 10
        edges = (0.0, np.inf, np.nan, float(limits.max), float(limits.smallest_subnormal), plain)
        value = random.choice(edges) * random.choice((1, -1)) if edgy else plain
        return f"(= {self.of(leaf)} {self.of(literal(value, leaf.type))})"
