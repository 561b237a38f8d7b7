"""Schedules: steps on the specification's own loop nest. They end as the text of a kernel."""

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from tokitai_verify.algebra.exact import domain_named
from tokitai_verify.algebra.expr import Const, Expr, Read, Var, transform, walk
from tokitai_verify.checker.kernel import LANES, MAX_UNROLL
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.tracer import Program, last_line
from tokitai_verify.handwritten import language
from tokitai_verify.handwritten.specification import Specification
from tokitai_verify.handwritten.values import Formula
from tokitai_verify.stages.ir import ACC, COUNTER


@dataclass(frozen=True)
class Loop:
    """It moves along an axis by `stride`, for `span` elements or to the end."""

    axis: str
    stride: int = 1
    span: int | None = None

    def __repr__(self) -> str:
        return f"{self.axis}_by{self.stride}"


class Nest:
    """`loops` has one for each axis of the output, and then one for the reduction, if any."""

    def __init__(self, wanted: Specification) -> None:
        stages = self._stages = wanted.stages
        if len(stages.scans) > 1:
            raise InputError("a schedule takes at most one reduction; write a kernel for more")
        self._labels = {buffer.name: label for label, buffer in wanted.inputs.items() if buffer}
        self.loops = tuple(map(Loop, (*stages.axes, *[COUNTER.name] * len(stages.scans))))
        self._order, self._kinds = [*self.loops], dict[Loop, str]()
        self._packs: dict[str, Loop] = {}
        self._stage: Loop | None = None

    def _places(self, *loops: Loop) -> list[int]:
        for loop in loops:
            if loop not in self._order:
                raise InputError(f"{loop!r} is not among the loops, which are {self._order}")
        return [self._order.index(loop) for loop in loops]

    def split(self, loop: Loop, /, *tiles: int) -> tuple[Loop, ...]:
        """A loop over the tiles of each size in turn, and one over the elements of the last."""
        (place,) = self._places(loop)
        sizes = tiles and all(type(n) is int and n > 1 for n in tiles)
        if not sizes or any(a % b or a == b for a, b in pairwise(tiles)):
            raise InputError("each tile is a whole number over 1, and a part of the one before")
        if loop not in self.loops or loop in (*self._kinds, *self._packs.values(), self._stage):
            raise InputError(
                "an axis is split once, into all its tiles, before other steps name it"
            )
        parts = tuple(map(Loop, [loop.axis] * (len(tiles) + 1), (*tiles, 1), (None, *tiles)))
        self._order[place : place + 1] = parts
        return parts

    def reorder(self, *loops: Loop) -> None:
        """These take one another's places, outermost first."""
        if len({*loops}) < len(loops):
            raise InputError("reorder names a loop twice")
        for place, loop in zip(sorted(self._places(*loops)), loops, strict=True):
            self._order[place] = loop

    def _mark(
        self, kind: str, loops: Sequence[Loop], fits: Callable[[Loop], object], rule: str
    ) -> None:
        self._places(*loops)
        if not all(map(fits, loops)):
            raise InputError(rule)
        self._kinds |= dict.fromkeys(loops, kind)

    def parallel(self, *loops: Loop) -> None:
        rule = "the terms of a reduction cannot be shared out among threads"
        self._mark("parallel", loops, lambda x: x.axis != COUNTER.name, rule)

    def unroll(self, *loops: Loop) -> None:
        rule = f"an unrolled loop lies inside a tile, and has at most {MAX_UNROLL} iterations"
        self._mark("unrolled", loops, lambda x: x.span and x.span // x.stride <= MAX_UNROLL, rule)

    def vectorise(self, loop: Loop, /) -> None:
        rule = (
            "a vector is the last part of a split axis of the output, of 2, 4, ... or 64 elements"
        )
        self._mark(
            "vector",
            [loop],
            lambda x: x.axis != COUNTER.name and x.stride == 1 and x.span in LANES,
            rule,
        )

    def pack(self, name: str, /, *, before: Loop) -> None:
        """Just before the loop, copy what it reads of this input, in the order in which it does."""
        self._places(before)
        if name not in self._labels.values():
            raise InputError(f"there is no input {name!r}")
        self._packs[name] = before

    def stage(self, *, around: Loop) -> None:
        """While this loop of the reduction runs, keep its sums in a buffer of the thread's own."""
        self._places(around)
        if around.axis != COUNTER.name:
            raise InputError("sums are staged around a loop of the reduction")
        self._stage = around


def _parameter(label: str) -> str:
    """No other name in the text starts so."""
    return f"input_{label}"


class _Text:
    def __init__(self, nest: Nest) -> None:
        self.stages, self.order, self.kinds = nest._stages, nest._order, nest._kinds
        self.stage, self.words = nest._stage, dict[str, Any](vars(language), range=range, min=min)
        self.inputs = {name: _parameter(label) for name, label in nest._labels.items()}
        self.packs = {name: nest._packs[x] for name, x in nest._labels.items() if x in nest._packs}
        self.vector = next((x for x in self.order if self.kinds.get(x) == "vector"), None)
        if self.vector not in (None, *self.order[-1:]):
            raise InputError("the vector is the innermost loop; reorder it there")
        self.sizes = {axis: f"out.shape[{n}]" for n, axis in enumerate(self.stages.axes)}
        self.out = Read("out", tuple(map(Var, self.stages.axes)), self.stages.output.type)
        for scan in self.stages.scans:
            read = next(
                x for x in walk(self.stages.result) if isinstance(x, Read) and x.name == scan.name
            )
            self.words["terms"], self.sizes[COUNTER.name] = read.index[-1], "terms"
            if read.index[-1].free - {*self.stages.sizes}:
                raise InputError("a schedule takes a reduction of one length; write a kernel")

    def place(self, axis: str, loops: Sequence[Loop]) -> str:
        return " + ".join(f"{x!r}" for x in loops if x.axis == axis and x != self.vector) or "0"

    def element(self, read: Read, clamped: bool = True) -> str:
        def at(index: Expr) -> str:
            if isinstance(index, Const):
                return str(index.value)
            if not (
                isinstance(index, Var) and index.name in self.sizes and read.index.count(index) == 1
            ):
                raise InputError("a schedule takes no index arithmetic; write a kernel")
            place, size = self.place(index.name, self.order), self.sizes[index.name]
            if self.vector and self.vector.axis == index.name:
                return f"{place} : min({place} + {self.vector.span}, {size})"
            return f"min({place}, {size} - 1)" if clamped and index.name in self.ragged else place

        return f"{self.inputs.get(read.name, read.name)}[{', '.join(map(at, read.index)) or '()'}]"

    @property
    def ragged(self) -> list[str]:
        """The axes of the output past whose end an unrolled tile may hang."""
        own = (x.axis for x in self.order if self.kinds.get(x) == "unrolled")
        return sorted({*own} - {COUNTER.name, self.vector and self.vector.axis})

    @property
    def inside(self) -> str:
        return (
            " and ".join(f"{self.place(x, self.order)} < {self.sizes[x]}" for x in self.ragged)
            or "True"
        )

    def buffer(self, name: str, loops: Sequence[Loop], type: str) -> tuple[str, str]:
        """Its declaration, and the cell for an iteration of these loops."""
        if not all(loop.span for loop in loops):
            raise InputError("a buffer holds whole tiles, so split each loop that it spans")
        shape = [(loop.span or 0) // loop.stride for loop in loops] or [1]
        cell = [":" if x == self.vector else f"{x!r} // {x.stride}" for x in loops] or ["0"]
        self.words[type] = domain_named(type)
        return f"{name} = local({str(shape)[1:-1]}, dtype={type})", f"{name}[{', '.join(cell)}]"

    def value(self, name: str, root: Expr, acc: str, packed: dict[Expr, str]) -> str:
        operands: dict[Expr, str] = {}

        def hole(node: Expr) -> Expr:
            if isinstance(node, Read) and node.name in self.inputs:
                operands.setdefault(node, packed.get(node) or self.element(node))
            elif isinstance(node, Read) or node == Var(ACC, node.type):
                operands.setdefault(node, acc)
            else:
                return node
            return Var(f"#{[*operands].index(node)}", node.type)

        self.words[name] = formula = Formula(transform(root, hole))
        if not formula.body.free.isdisjoint(self.sizes):
            raise InputError("a schedule takes no index arithmetic; write a kernel")
        return f"{name}({', '.join(operands.values())})"

    def head(self, loop: Loop) -> str:
        outer, kind = self.order[: self.order.index(loop)], self.kinds.get(loop, "range")
        stop = f"{self.sizes[loop.axis]} - ({self.place(loop.axis, outer)})"
        if loop.span:
            whole = kind == "parallel" or (kind == "unrolled" and loop.axis != COUNTER.name)
            stop = str(loop.span) if whole else f"min({loop.span}, {stop})"
        return f"for {loop!r} in {kind}(0, {stop}, {loop.stride}):"

    def over(self, loops: Sequence[Loop], *body: str) -> list[str]:
        lines = [*body]
        for loop in (each for each in reversed(loops) if each != self.vector):
            lines = [self.head(loop), *(f" {line}" for line in lines)]
        return lines

    def put(self, value: str) -> list[str]:
        return [f"if {self.inside}:", f" {self.element(self.out, False)} = {value}"]

    def lines(self, at: int, acc: str, packed: dict[Expr, str], begun: bool) -> Iterator[str]:
        """The nest from this loop inwards. `acc` is where the sums are, once they have `begun`."""
        rest, scan, result = (
            self.order[at:],
            next(iter(self.stages.scans), None),
            self.stages.result,
        )
        loop, root = next(iter(rest), None), scan.step if scan else result
        for read in dict.fromkeys(x for x in walk(root) if isinstance(x, Read)):
            if loop and self.packs.get(read.name) == loop:
                own = [x for x in rest if x.axis in read.free]
                declaration, cell = self.buffer(f"packed{len(packed)}", own, read.type)
                yield from (declaration, *self.over(own, f"{cell} = {self.element(read)}"))
                packed = packed | {read: cell}
        tile, before, behind = [x for x in rest if x.axis != COUNTER.name], [], []
        if scan and loop and loop == self.stage:
            declaration, cell = self.buffer("sums", tile, scan.type)
            first = self.value("start", scan.init, "", {})
            first = f"{acc} if {self.inside} else {first}" if begun else first
            before = [declaration, *self.over(tile, f"{cell} = {first}")]
            behind = self.over(
                tile, *self.put(cell if begun else self.value("result", result, cell, {}))
            )
            acc, begun = cell, True
        elif scan and loop and loop.axis == COUNTER.name and not begun:
            if scan.type != self.out.type:
                raise InputError(
                    f"the output cannot hold sums in {scan.type}; stage them around {loop!r}"
                )
            before, begun = self.over(tile, *self.put(self.value("start", scan.init, "", {}))), True
            if not isinstance(result, Read):
                behind = self.over(tile, *self.put(self.value("result", result, acc, {})))
        yield from before
        if loop:
            yield from self.over([loop], *self.lines(at + 1, acc, packed, begun))
        else:
            step = self.value("step", root, acc, packed)
            yield from [f"{acc} = {step}"] if self.stage else self.put(step)
        yield from behind


def schedule(
    specification: Program, /
) -> Callable[[Callable[[Nest], object]], language.Handwritten]:
    """A function that is given the specification's loop nest, and applies steps to it."""
    language.require_program(specification)

    def applied(function: Callable[[Nest], object]) -> language.Handwritten:
        if (code := getattr(function, "__code__", None)) is None:
            raise InputError("a schedule is a function of a loop nest")
        file, line = Path(code.co_filename).name, code.co_firstlineno
        try:
            wanted = Specification(specification._model, "exact")
            function(nest := Nest(wanted))
            text = _Text(nest)
            body = [*text.lines(0, text.element(text.out, False), {}, False)]
        except InputError as error:
            place = last_line(error, code.co_filename) or f":{line}"
            raise InputError(f"{file}{place}: {error}") from None
        names = [*map(_parameter, wanted.inputs)]
        (definition,) = ast.parse(
            "\n ".join([f"def schedule({', '.join([*names, 'out'])}):", *body])
        ).body
        assert isinstance(definition, ast.FunctionDef)
        for node in ast.walk(definition):
            if isinstance(node, ast.stmt):
                node.lineno = line
        return language.Handwritten(specification, file, definition, text.words)

    return applied
