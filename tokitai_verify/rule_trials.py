"""A rule on the reference, beside finite differences of the op or a loop over the batch."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from types import SimpleNamespace
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import NATIVE, Domain
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.types import float_limits, is_float
from tokitai_verify.checker.derivatives import Stated
from tokitai_verify.errors import InputError, RefutedError, UnprovedError
from tokitai_verify.graph.custom import Opaque
from tokitai_verify.graph.graph import Model
from tokitai_verify.graph.leaves import Constant
from tokitai_verify.provers.solver import Answer
from tokitai_verify.reference import samples
from tokitai_verify.reference.arithmetic import Wrapping, exact_arithmetic
from tokitai_verify.reference.evaluate import evaluated
from tokitai_verify.runtime.tasks import shape_at
from tokitai_verify.unproved import admitted_sizes, examples

_CASES, _PLACES = 4, 8
_MOST_ELEMENTS = 2**22
"""In any one value of a case. The nearer a case comes to it, the fewer places are tried."""
_IN_DOUBLES = 2.0**-44
"""Their unit of rounding, with room for long sums."""
_SEED = -1.5
"""The one element of a tangent or cotangent that is not 0. A nonlinear rule shows at it."""
Place = tuple[int, ...]


class _Doubles(Wrapping):
    """Every float is a double, so that a narrow one's rounding hides no fault, and makes none."""

    @classmethod
    def of(cls, domain: Domain) -> Any:
        return cls(domain) if domain in NATIVE else exact_arithmetic(domain)

    def given(self, array: np.ndarray) -> Any:
        return array.astype(np.float64) if is_float(array.dtype) else array

    def converted(self, x: Any, domain: Domain, saturate: bool = False) -> Any:
        if not domain.rounding:
            return super().converted(x, domain)
        most = float(float_limits(domain.dtype).max) if saturate else np.inf
        return np.clip(x.astype(np.float64), -most, most)


class Trial:
    def __init__(self, model: Model, rule: Stated) -> None:
        self.model, self.rule, self.graph = model, rule, rule.use.graph
        self.outputs = dict(self.graph.outputs)
        self.types = {label: self.graph.types[n.name] for label, n in self.graph.inputs.items()}
        self.types |= {label: self.graph.types[name] for label, name in self.graph.outputs}
        self.opaque = any(isinstance(node.op, Opaque) for node in self.graph.nodes)
        units = ((type.domain.rounding or (0.0,))[0] for type in self.graph.types.values())
        self.unit = max(units) if self.opaque else _IN_DOUBLES
        self.doubt: RefutedError | None = None
        """A NaN of the rule's. A kink may excuse one, so it stands only if no case agrees."""

    def _value(self, label: str, changed: Mapping[str, Any] | None = None) -> np.ndarray:
        model: Any = SimpleNamespace(graph=self.graph, constants=self.model.constants)
        arithmetic = exact_arithmetic if self.opaque else _Doubles.of
        inputs, root = {**self.inputs, **(changed or {})}, [self.outputs[label]]
        sizes = {name: n for name, n in self.sizes.items() if name not in self.graph.binds}
        *_, (_, value) = evaluated(model, inputs, sizes, arithmetic, roots=root)
        return np.asarray(value, np.float64 if self.types[label].domain.rounding else None)

    def _table(self, label: str) -> np.ndarray | None:
        """The operand, if it is a constant. An op may count on the structure of its indices."""
        nodes = self.model.graph.by_name
        node = nodes.get(self.rule.copies.get(self.graph.inputs[label].name, ""))
        while node and node.demands:
            node = nodes[node.args[0]]
        op = node.op if node else None
        return self.model.constants[op.digest] if isinstance(op, Constant) else None

    def _draw(self, case: int) -> dict[str, np.ndarray]:
        """Every other case is within the domains of log, sqrt and asin."""
        inputs = {}
        for label in self.graph.inputs:
            domain, shape = self.types[label].domain, self._shape(label)
            if label[0] in "tg":
                inputs[label] = np.zeros(shape, domain.dtype)
            elif not domain.rounding and (table := self._table(label)) is not None:
                inputs[label] = table.copy()
            elif domain.rounding and case % 2:
                inputs[label] = np.asarray(self.random.uniform(0.1, 0.9, shape), domain.dtype)
            elif domain.dtype.kind in "iu" and not domain.size:
                inputs[label] = samples.small_integers(self.random, domain.dtype, shape)
            else:
                inputs[label] = samples.ordinary(self.random, domain.dtype, shape, domain.size)
        if isinstance(op := self.graph.by_name[self.outputs["y"]].op, Opaque):
            self._draw_examples(op, inputs)
        return inputs

    def _draw_examples(self, op: Opaque, inputs: dict[str, np.ndarray]) -> None:
        shapes = [inputs[f"x{n}"].shape for n in range(op.count_operands())]
        inputs |= {f"x{n}": x for n, x in enumerate(examples(op.call, shapes, self.random))}
        for member in range(self._shape("b")[0] if "b" in self.types else 0):
            for n, x in enumerate(examples(op.call, shapes, self.random)):
                if f"b{n}" in inputs:
                    inputs[f"b{n}"][member] = x

    def _shape(self, label: str) -> Place:
        return shape_at(self.types[label], self.sizes)

    def _refutation(self, kind: str, found: str) -> RefutedError:
        sizes = [f"{name[1:]} = {n}" for name, n in self.sizes.items() if name in self.rule.sizes]
        shown = (
            f"\n  {label} = {np.array2string(x, threshold=24, prefix=' ' * 7)}"
            for label, x in self.inputs.items()
            if label[0] == "b" or (label[0] == "x" and f"b{label[1:]}" not in self.inputs)
        )
        return RefutedError(
            f"refuted: the {kind} of {self.rule.use.name} (at {self.rule.span})\n"
            f"  replayed at {', '.join(sizes) or 'its sizes'}: {found}{''.join(shown)}"
        )

    def _places(self, label: str, index: str) -> list[Place]:
        """The lead's, the last, the first, and some more."""
        count = math.prod(shape := self._shape(label))
        flat = (
            [count - 1, 0, *self.random.permutation(count)[:_PLACES]][: self.tries] if count else []
        )
        found = [tuple(map(int, np.unravel_index(n, shape))) for n in flat]
        lead = tuple(int(self.lead.get(f"{index}{axis}", -1)) for axis in range(len(shape)))
        inside = all(0 <= at < length for at, length in zip(lead, shape, strict=True))
        return [*dict.fromkeys([lead] * inside + found)]

    def _seeded(self, output: str, label: str, place: Place) -> np.ndarray:
        if output not in self.outputs:
            return np.zeros(self._shape("y" if output == "t" else f"x{output[1:]}"))
        (seed := self.inputs[label].copy())[place] = _SEED
        return np.asarray(self._value(output, {label: seed}) / _SEED + 0.0)

    def _differences(self, label: str, place: Place) -> tuple[np.ndarray, np.ndarray]:
        """A column of the Jacobian, and a bound on its error that a kink near by makes large."""
        unit, x = self.unit, self.inputs[label]
        x = x.astype(x.dtype if self.opaque else np.float64)
        step = 4 * unit**0.5 * max(abs(float(x[place])), 1)
        xs, ys = (float(x[place]) + step * np.arange(-2, 3)).astype(x.dtype), list[np.ndarray]()
        for value in xs:
            x[place] = value
            ys.append(self._value("y", {label: x.copy()}))
        slopes = np.stack([(ys[n + 1] - ys[n]) / float(xs[n + 1] - xs[n]) for n in range(4)])
        largest = np.abs(ys[2][np.isfinite(ys[2])]).max(initial=1)
        noise = 16 * unit * largest / step + max(unit**0.5, 1e-5) * np.abs(slopes).max(0)
        return slopes.mean(0), np.ptp(slopes, axis=0) + noise

    def _derivatives(self) -> bool:
        kind, compared, lost = self.rule.use.kind, False, False
        if not self.rows:
            return False
        for n in sorted(label[1:] for label in self.graph.inputs if label[0] == "t"):
            rows: dict[Place, np.ndarray] = {}
            for j in self._places(f"x{n}", "j"):
                column, error = self._differences(f"x{n}", j)
                entries: list[tuple[str, Place, float]] = []
                if kind == "jvp" or "t" in self.outputs:
                    found = self._seeded("t", f"t{n}", j)
                    entries.append(("jvp", i := _worst(np.abs(found - column) - error), found[i]))
                for i in [_worst(np.abs(column)), *self.rows] if kind == "vjp" else ():
                    rows[i] = rows[i] if i in rows else self._seeded(f"g{n}", "g", i)
                    entries.append(("vjp", i, rows[i][j]))
                for rule, i, value in entries:
                    compared |= bool(np.isfinite(value + column[i]))
                    if np.isfinite(error[i]) and not abs(value - column[i]) <= error[i]:
                        self.doubt = self._refutation(
                            rule,
                            f"it makes the derivative of y{[*i]} by x{n}{[*j]} {value:.6g}, and "
                            f"finite differences of the op give {column[i]:.6g} ± {error[i]:.1g}",
                        )
                        if not (lost := bool(np.isnan(value))):
                            raise self.doubt
        return compared and not lost

    def _batches(self) -> bool:
        found, labels = self._value("b"), [label for label in self.inputs if label[0] == "b"]
        share = self.unit**0.5 + 1e-5
        for member in sorted({place[0] for place in self._places("b", "i")}):
            want = self._value("y", {f"x{b[1:]}": self.inputs[b][member, ...] for b in labels})
            got = np.asarray(found[member])
            if self.types["b"].domain.rounding:
                most = share * np.abs(want[finite := np.isfinite(want)]).max(initial=1)
                wrong = (np.abs(got - want) > most) | (finite & np.isnan(got))
            else:
                wrong = got != want
            if wrong.any():
                i = _worst(wrong)
                said = f"it gives {got[i]} at {[member, *i]}, and the op {want[i]}"
                raise self._refutation("vmap", said)
        return bool(found.size)

    @np.errstate(all="ignore")
    def _case(self, sizes: dict[str, int], case: int, lead: Answer) -> bool:
        """Whether anything was compared."""
        self.sizes, self.lead, self.random = sizes, lead.values, np.random.default_rng(case)
        largest = max(math.prod(shape_at(type, sizes)) for type in self.graph.types.values())
        if largest > _MOST_ELEMENTS:
            return False
        self.tries = min(_PLACES, 1 + _MOST_ELEMENTS // (16 * largest + 1))
        self.inputs, self.rows = self._draw(case), self._places("y", "i")
        for (label, place), value in lead.elements.items():
            if label[0] in "xb" and label in self.inputs and min(place, default=0) >= 0:
                with suppress(IndexError, OverflowError):
                    self.inputs[label][place] = value
        return self._batches() if self.rule.use.kind == "vmap" else self._derivatives()

    def follow(self, lead: Answer) -> None:
        """At the sizes of a counterexample of z3's, with its values and with others."""
        source = self.model.graph
        sizes = {s.var.name: int(lead.values.get(s.var.name, max(s.min, 1))) for s in source.sizes}
        own = (fact for fact in source.size_facts if fact.free <= self.rule.sizes)
        if lead.verdict == "refuted" and all(evaluate(fact, sizes) for fact in own):
            for case, each in enumerate((replace(lead, elements={}), lead)):
                with suppress(InputError):
                    self._case(sizes, case, each)
        _ = self.agreements

    @cached_property
    def agreements(self) -> int:
        if not (count := sum(islice(filter(None, self._corpus()), _CASES))) and self.doubt:
            raise self.doubt
        return count

    def _corpus(self) -> Iterator[bool]:
        found = admitted_sizes(self.model.graph, np.random.default_rng(0))
        for case, sizes in enumerate(islice(found, 8 * _CASES)):
            with suppress(InputError):  # a guard, or a kernel, may refuse these values
                yield self._case(sizes, case, Answer(""))

    def run(self) -> int:
        """The number of inputs at which it agrees."""
        if self.agreements:
            return self.agreements
        use = self.rule.use
        raise UnprovedError(
            f"{self.rule.span}: the {use.kind} of {use.name} is not proved, and no input was found "
            "to test it at"
        )


def _worst(scores: Any) -> Place:
    ranked = np.nan_to_num(np.asarray(scores, np.float64), nan=-np.inf)
    return tuple(map(int, np.unravel_index(np.argmax(ranked), ranked.shape)))
