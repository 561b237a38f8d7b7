"""From a tensor's element to stages, with a witness for each equation used on the way."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from tokitai_verify.algebra.domains import Domain, TensorType, is_finite
from tokitai_verify.algebra.equations import HOLE, Use
from tokitai_verify.algebra.exact import domain_named, spelled
from tokitai_verify.algebra.expr import (
    ONE,
    TRUE,
    App,
    Const,
    Expr,
    Fold,
    Function,
    Read,
    Var,
    apply,
    cast,
    minimum,
    substitute,
    swapped,
    transform,
    walk,
)
from tokitai_verify.algebra.laws import EQUATIONS
from tokitai_verify.algebra.types import INTEGER, MACHINE, MAX_SIZE
from tokitai_verify.algebra.words import WORD
from tokitai_verify.checker.equality import contract_of, instantiate, needed_laws
from tokitai_verify.checker.proposal import Variant
from tokitai_verify.checker.stages import as_integers
from tokitai_verify.kernel.ir import Kernel
from tokitai_verify.stages.ir import ACC, COUNTER, Buffer, Scan, Stages


def use_at(root: Expr, place: Expr, equation: str, **values: Expr | Function) -> Use:
    """The use of an equation whose left side is `place`, a part of `root`."""
    context = swapped(root, {place: Var(HOLE, place.type)})
    bound = ((n, v if isinstance(v, Function) else Function((), v)) for n, v in values.items())
    return Use(equation, context, tuple(bound))


def lacking(equation: str, domain: Domain, numerics: str) -> tuple[str, list[str]]:
    """Why a domain may not use an equation, and the laws that it lacks."""
    wanted = EQUATIONS[equation]
    laws = [
        law for law in needed_laws(wanted) if not domain.contract_for(frozenset({law}), numerics)
    ]
    needs = "the laws of the reals" if wanted.real or not laws else ", ".join(laws)
    return f"{equation} needs {needs}, which {domain} lacks under {numerics} numerics", laws


def converted(value: Expr, type: str) -> Expr:
    """A natural in another type, with no detour through a third."""
    detour = isinstance(value, App) and value.op == "cast" and value.args[0].type in MACHINE
    return cast(value.parts[0] if detour else value, type)


def reduced(value: Expr, modulus: Expr, wide: bool) -> Expr:
    """A ring operation on residues. Only a product needs a division, of 128 bits if `wide`."""
    match value:
        case App("mul32", factors) if wide:
            return apply("mul_mod", *factors, modulus)
        case App("add", (z, App("mul32", factors))) if wide:
            return apply("fma_mod", *factors, z, modulus)
        case App("add", (_, App("mul32"))):
            pass
        case App("add", terms):
            return apply("add_mod", *terms, modulus)
        case App("sub"):
            return apply("trim", value, modulus)
    return value % modulus


def _first(root: Expr, test: Callable[[Expr], bool]) -> Expr | None:
    return next((node for node in walk(root) if test(node)), None)


@dataclass(frozen=True)
class Lowering:
    """A tensor's element, as it stands after `uses`. Parts of it may have machine types already."""

    element: Expr
    uses: tuple[Use, ...]
    inputs: dict[str, Buffer]
    output: Buffer
    sizes: dict[Expr, Expr]
    """For each of the node's axes, the variable that stands for it."""
    operands: Mapping[str, TensorType]
    type: TensorType
    numerics: str = "exact"
    bound: Expr | None = None
    floor: Expr | None = None
    given: tuple[Expr, ...] = ()
    regular: bool = True
    """Whether each index is one counter that runs over a whole axis."""
    declines: Callable[..., None] | None = field(default=None, compare=False)
    """It is told of each equation that was wanted, and why it is not allowed."""

    @property
    def modulus(self) -> int | None:
        return self.type.domain.modulus

    def allows(self, equation: str) -> bool:
        """Whether the domain of its sums obeys the laws of an equation."""
        wanted, folds = EQUATIONS[equation], self.folds
        finite = is_finite(*(fold.step for fold in folds))
        found = (contract_of(wanted, domain_named(f.type), self.numerics) for f in folds)
        return not self.modulus and all(c and (finite or c.model != "real") for c in found)

    def _grants(self, equation: str) -> bool:
        allowed = self.allows(equation)
        if self.declines and not (allowed or self.modulus):
            domains = [domain_named(fold.type) for fold in self.folds]
            barred = [d for d in domains if not contract_of(EQUATIONS[equation], d, self.numerics)]
            infinite = (f"{equation} holds of finite terms alone, and these may be infinite", ())
            why = lacking(equation, barred[0], self.numerics) if barred else infinite
            self.declines(equation.replace("_", " "), *why)
        return allowed

    @property
    def folds(self) -> list[Fold]:
        return list(dict.fromkeys(node for node in walk(self.element) if isinstance(node, Fold)))

    def _using(self, place: Expr, equation: str, **values: Expr | Function) -> "Lowering":
        use = use_at(self.element, place, equation, **values)
        return replace(self, element=instantiate(use)[1], uses=(*self.uses, use))

    def replaced(
        self, place: Expr, new: Expr, equation: str, **values: Expr | Function
    ) -> "Lowering":
        """`new` in the stead of `place`. Read as integers, they are the equation's two sides."""
        plain = {
            name: Function(v.params, as_integers(v.body))
            if isinstance(v, Function)
            else as_integers(v)
            for name, v in values.items()
        }
        use = use_at(as_integers(self.element), as_integers(place), equation, **plain)
        return replace(self, element=swapped(self.element, {place: new}), uses=(*self.uses, use))

    def in_twin(self) -> "Lowering":
        """The one dot product, taken in the field's twin, if it has one."""
        match self.folds:
            case [Fold(k, _, extent, _, App("fma", (a, b, _))) as fold] if self.allows(
                "dot_in_twin"
            ):
                return self._using(
                    fold, "dot_in_twin", K=extent, a=Function((k,), a), b=Function((k,), b)
                )
        return self

    def in_lanes(self, lanes: int, fits: Callable[[Fold], bool]) -> "Lowering | None":
        """Each reduction that `fits`, run in independent lanes, if the laws allow it."""
        # The outermost goes first. The folds that a split makes have other counters.
        for fold in reversed(self.folds):
            whole = fold.counter.rstrip("_") == COUNTER.name and fits(fold)
            if whole and (split := self._in_parallel(fold, "lanes", lanes)):
                return split.in_lanes(lanes, fits) or split
        return None

    def in_strides(self, lanes: int) -> "Lowering | None":
        """The one reduction, in lanes that skip the terms past the end, and so leave no tail."""
        fold, *others = self.folds
        return None if others else self._in_parallel(fold, "strides", lanes)

    def _in_parallel(self, fold: Fold, way: str, lanes: int) -> "Lowering | None":
        match fold:
            case Fold(k, _, extent, _, App("fma", (a, b, _))):
                equation, terms = f"dot_in_{way}", {"a": a, "b": b}
            case Fold(k, _, extent, _, App("add" | "max" as op, (Var(), a))):
                equation, terms = f"{'sum' if op == 'add' else op}_in_{way}", {"a": a}
            case _:
                return None
        plain = all(fold.acc not in term.free for term in terms.values())
        if extent == ONE or not plain or not self._grants(equation):
            return None
        if fold.init != domain_named(fold.type).constant("lowest" if "max" in equation else "zero"):
            return None
        functions = {name: Function((k,), term) for name, term in terms.items()}
        return self._using(fold, equation, K=extent, W=Const(lanes), **functions)

    def in_slabs(self, depth: int) -> "Lowering | None":
        """The one dot product, as a sum of shorter ones, if the laws allow it."""
        return self._of_dot(
            "dot_in_slabs",
            lambda terms: {
                "W": Const(depth),
                "Q": (terms + (depth - 1)) // depth,
                "n": Function(("q",), minimum(depth, terms - Var("q") * depth)),
            },
        )

    def padded(self, depth: int) -> "Lowering | None":
        """The one dot product, with zeros up to a multiple of so many terms, likewise."""
        return self._of_dot(
            "dot_padded", lambda terms: {"L": (terms + (depth - 1)) // depth * depth}
        )

    def _of_dot(
        self, equation: str, given: Callable[[Expr], Mapping[str, Expr | Function]]
    ) -> "Lowering | None":
        match self.folds:
            case [Fold(k, _, extent, _, App("fma", (a, b, _))) as fold] if self._grants(equation):
                factors = {"a": Function((k,), a), "b": Function((k,), b)}
                return self._using(fold, equation, K=extent, **factors, **given(extent))
        return None

    def unfused(self) -> "Lowering":
        """Each `fma` as a product and a sum, if the laws allow it."""
        found = _first(self.element, lambda node: isinstance(node, App) and node.op == "fma")
        if found is None or not self._grants("fma_def"):
            return self
        return self._using(found, "fma_def", **dict(zip("xyz", found.parts, strict=True))).unfused()

    def fused(self) -> "Lowering":
        """Each sum with a product as an `fma`, likewise."""
        for node in (n for n in walk(self.element) if isinstance(n, App) and n.op == "add"):
            match node.args:
                case _ if node.type not in MACHINE or not contract_of(
                    EQUATIONS["fma_def"], domain_named(node.type), self.numerics
                ):
                    continue
                case z, App("mul", (x, y)):
                    new = apply("fma", x, y, z)
                    element = swapped(self.element, {node: new})
                    use = replace(use_at(element, new, "fma_def", x=x, y=y, z=z), backwards=True)
                    return replace(self, element=element, uses=(*self.uses, use)).fused()
                case App("mul") as x, y:
                    return self._using(node, "add_comm", x=x, y=y).fused()
        return self

    def delayed(self) -> "Lowering":
        """A sum mod p that is shrunk only as often as a 64-bit accumulator demands."""
        match self.folds:
            case [Fold(k, _, extent, _, App("mod", (App("add", (_, term)), p))) as fold]:
                assert self.modulus is not None
                product = isinstance(term, App) and term.op == "mul"
                largest = (self.modulus - 1) ** (2 if product else 1)
                shrunk = (WORD - 1) * (WORD % self.modulus + 1)
                delay = min((WORD**2 - 1 - shrunk) // largest, MAX_SIZE)
                if extent == ONE or delay < 2 or self.modulus > WORD:
                    return replace(self, bound=p - 1)
                given: dict[str, Expr | Function] = {
                    "D": Const(delay),
                    "B": Const(WORD, INTEGER),
                    "f": Function((k,), term),
                }
                lazy = self._using(fold, "delayed_reduction", K=extent, p=p, **given)
                since = (App("cast", (COUNTER,), INTEGER) - 1) % delay + 1
                return replace(lazy, bound=since * largest + shrunk)
        return replace(self, bound=Const((self.modulus or 1) - 1, INTEGER))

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
            case App("mod", (value, Const(n) as modulus)) if n == self.modulus:
                return reduced(value, modulus, n > WORD)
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
            # The counters of folds around it are named alike, so that equal folds are one scan.
            around = [name for name in free if name.rstrip("_") == COUNTER.name]
            own = {name: Var(name) for name in free}
            own |= {name: Var("outer" + "_" * n) for n, name in enumerate(around)}
            init = substitute(node.init, own)
            step = substitute(
                node.step, own | {node.counter: COUNTER, node.acc: Var(ACC, node.type)}
            )
            params = tuple(var.name for var in own.values())
            scan = scans.setdefault(
                (init, step), Scan(f"s{len(scans)}", params, init, step, self.bound, self.floor)
            )
            return scan.after(tuple(map(Var, free)), node.extent)

        result = transform(transform(spelled(self.element), self._on_machine), lifted)
        names = tuple(f"i{axis}" for axis in range(len(self.output.shape)))
        inputs, stored = tuple(self.inputs.values()), converted(result, self.output.type)
        return Stages(sizes, inputs, self.output, names, (*scans.values(),), stored, self.given)

    def actual(self, root: Expr, size: Callable[[Expr], Expr] = lambda axis: axis) -> Expr:
        """An expression in the stages' names, in those of the graph. `size` renames its sizes."""
        values = {buffer.name: value for value, buffer in self.inputs.items()}
        root = transform(
            root,
            lambda n: replace(n, name=values.get(n.name, n.name)) if isinstance(n, Read) else n,
        )
        named = ((v.name, axis) for axis, v in self.sizes.items() if isinstance(v, Var))
        return substitute(root, {name: size(axis) for name, axis in named if name in root.free})

    def actual_uses(self) -> tuple[Use, ...]:
        return tuple(
            Use(
                use.equation,
                self.actual(use.context),
                tuple((name, Function(f.params, self.actual(f.body))) for name, f in use.bindings),
                use.backwards,
            )
            for use in self.uses
        )

    def variant(self, kernel: Kernel, work: Expr, when: Expr = TRUE) -> Variant:
        sizes = tuple(self.actual(Var(size)) for size in kernel.stages.sizes)
        return Variant(kernel, tuple(self.inputs), sizes, self.actual_uses(), when, work)
