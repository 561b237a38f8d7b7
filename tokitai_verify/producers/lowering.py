"""From a node's definition to stages, with a witness for each equation used on the way.

Stages name their sizes and buffers by position, so nodes that differ only in those share a kernel.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from tokitai_verify.algebra.domains import domain_named, is_finite
from tokitai_verify.algebra.expr import (
    ONE,
    ZERO,
    App,
    Const,
    Expr,
    Fold,
    Function,
    Read,
    Var,
    cast,
    substitute,
    transform,
    walk,
)
from tokitai_verify.algebra.laws import EQUATIONS, HOLE, Use
from tokitai_verify.algebra.types import INTEGER, MAX_SIZE
from tokitai_verify.checker.equality import instantiate, needed_laws
from tokitai_verify.graph.graph import Draft, Node, axes
from tokitai_verify.graph.ops import Operand
from tokitai_verify.stages.ir import ACC, COUNTER, Buffer, Scan, Stages

_WORD = 2**32


def use_at(root: Expr, place: Expr, equation: str, **values: Expr | Function) -> Use:
    """The use of an equation whose left side is `place`, a part of `root`."""
    context = transform(root, lambda node: Var(HOLE, node.type) if node == place else node)
    bound = ((n, v if isinstance(v, Function) else Function((), v)) for n, v in values.items())
    return Use(equation, context, tuple(bound))


def _first(root: Expr, test: Callable[[Expr], bool]) -> Expr | None:
    return next((node for node in walk(root) if test(node)), None)


@dataclass(frozen=True)
class Lowering:
    """A node's element, as it stands after `uses`."""

    element: Expr
    uses: tuple[Use, ...]
    inputs: dict[str, Buffer]
    output: Buffer
    sizes: dict[Expr, Expr]
    """For each of the node's axes, the variable that stands for it."""
    allows: Callable[[str], bool]
    """Whether the operands' domain obeys the laws of an equation."""
    modulus: int | None
    bound: Expr | None = None

    @property
    def folds(self) -> list[Fold]:
        return list(dict.fromkeys(node for node in walk(self.element) if isinstance(node, Fold)))

    def _using(self, place: Expr, equation: str, **values: Expr | Function) -> "Lowering":
        use = use_at(self.element, place, equation, **values)
        return replace(self, element=instantiate(use)[1], uses=(*self.uses, use))

    def in_lanes(self, lanes: int) -> "Lowering | None":
        """The one reduction, run in independent lanes, if the laws allow it."""
        match self.folds:
            case [Fold(k, _, extent, _, App("fma", (a, b, _))) as fold]:
                equation, terms = "dot_in_lanes", {"a": a, "b": b}
            case [Fold(k, _, extent, _, App("add" | "max" as op, (_, a))) as fold]:
                equation, terms = {"add": "sum_in_lanes", "max": "max_in_lanes"}[op], {"a": a}
            case _:
                return None
        if self.modulus or extent == ONE or not self.allows(equation):
            return None
        functions = {name: Function((k,), term) for name, term in terms.items()}
        return self._using(fold, equation, K=extent, W=Const(lanes), **functions)

    def unfused(self) -> "Lowering":
        """Each `fma` as a product and a sum, if the laws allow it."""
        found = _first(self.element, lambda node: isinstance(node, App) and node.op == "fma")
        if found is None or not self.allows("fma_def"):
            return self
        return self._using(found, "fma_def", **dict(zip("xyz", found.parts, strict=True))).unfused()

    def delayed(self) -> "Lowering":
        """A sum mod p that is shrunk only as often as a 64-bit accumulator demands."""
        match self.folds:
            case [Fold(k, _, extent, _, App("mod", (App("add", (_, term)), p))) as fold]:
                assert self.modulus is not None
                if extent == ONE:
                    return replace(self, bound=p - 1)
                product = isinstance(term, App) and term.op == "mul"
                largest = (self.modulus - 1) ** (2 if product else 1)
                shrunk = (_WORD - 1) * (_WORD % self.modulus + 1)
                delay = min((_WORD**2 - 1 - shrunk) // largest, MAX_SIZE)
                given: dict[str, Expr | Function] = {
                    "D": Const(delay),
                    "B": Const(_WORD, INTEGER),
                    "f": Function((k,), term),
                }
                lazy = self._using(fold, "delayed_reduction", K=extent, p=p, **given)
                since = (App("cast", (COUNTER,), INTEGER) - 1) % delay + 1
                return replace(lazy, bound=since * largest + shrunk)
        return self

    def _on_machine(self, node: Expr) -> Expr:
        """Residues are read in their storage type, and worked on in 64 bits."""
        if node.type != INTEGER:
            return node
        match node:
            case Read(name, index):
                storage = next(b.type for b in self.inputs.values() if b.name == name)
                return cast(Read(name, index, storage), "n64")
            case App("mod", (Const(a), Const(b))):
                return Const(a % b, "n64")
            case App("mul", args):
                return App("mul32", args, "n64")
        return replace(node, type="n64")  # type: ignore[type-var]

    def stages(self) -> Stages:
        sizes = tuple(var.name for var in self.sizes.values() if isinstance(var, Var))
        scans: dict[tuple[Expr, Expr], Scan] = {}

        def lifted(node: Expr) -> Expr:
            if not isinstance(node, Fold):
                return node
            free = sorted((node.init.free | (node.step.free - {node.counter, node.acc})) - {*sizes})
            own = {name: Var("outer" if name == COUNTER.name else name) for name in free}
            init = substitute(node.init, own)
            step = substitute(
                node.step, own | {node.counter: COUNTER, node.acc: Var(ACC, node.type)}
            )
            params = tuple(var.name for var in own.values())
            scan = scans.setdefault(
                (init, step), Scan(f"s{len(scans)}", params, init, step, self.bound)
            )
            return scan.after(tuple(map(Var, free)), node.extent)

        result = transform(transform(self.element, self._on_machine), lifted)
        names = tuple(f"i{axis}" for axis in range(len(self.output.shape)))
        inputs, stored = tuple(self.inputs.values()), cast(result, self.output.type)
        return Stages(sizes, inputs, self.output, names, tuple(scans.values()), stored)

    def actual(self, root: Expr) -> Expr:
        """An expression in the stages' names, in those of the graph."""
        values = {buffer.name: value for value, buffer in self.inputs.items()}
        root = transform(
            root, lambda n: replace(n, name=values[n.name]) if isinstance(n, Read) else n
        )
        return substitute(
            root, {v.name: axis for axis, v in self.sizes.items() if isinstance(v, Var)}
        )

    def actual_uses(self) -> tuple[Use, ...]:
        return tuple(
            Use(
                use.equation,
                self.actual(use.context),
                tuple((name, Function(f.params, self.actual(f.body))) for name, f in use.bindings),
            )
            for use in self.uses
        )


def lower(draft: Draft, node: Node, numerics: str) -> Lowering:
    sizes: dict[Expr, Expr] = {ONE: ONE}

    def buffer(name: str, value: str) -> Buffer:
        type = draft.types[value]
        shape = tuple(sizes.setdefault(axis, Var(f"n{len(sizes) - 1}")) for axis in type.shape)
        return Buffer(name, type.domain.storage, shape)

    def generic(part: Expr) -> Expr:
        if isinstance(part, Fold) and part.extent.free.isdisjoint({"k"}):
            return replace(part, extent=sizes.setdefault(part.extent, Var(f"n{len(sizes) - 1}")))
        return part

    def operand(value: str) -> Operand:
        type = draft.types[value]
        return Operand(type, lambda index: Read(inputs[value].name, index, type.domain.name))

    def allows(equation: str) -> bool:
        folds = [part for part in walk(defined) if isinstance(part, Fold)]
        laws = frozenset(needed_laws(EQUATIONS[equation]))
        scope = numerics if is_finite(*(fold.step for fold in folds)) else "exact"
        return all(domain_named(fold.type).contract_for(laws, scope) for fold in folds)

    inputs = {value: buffer(f"x{n}", value) for n, value in enumerate(dict.fromkeys(node.args))}
    output, domain = buffer("out", node.name), draft.types[node.name].domain
    index = [
        ZERO if size == ONE else i
        for i, size in zip(axes(len(output.shape)), output.shape, strict=True)
    ]
    defined = node.op.define(tuple(index), [operand(value) for value in node.args])
    element = transform(domain.represent(defined), generic)
    return Lowering(element, (), inputs, output, sizes, allows, domain.modulus)
