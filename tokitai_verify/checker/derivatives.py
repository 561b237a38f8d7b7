"""What is claimed of each rule that a transform has applied, from the nodes that it made.

A `jvp` and a `vjp` are linear as written, so each is a matrix. Entry by entry, the `jvp`'s is the
Jacobian of the op's definition, and the `vjp`'s is the transpose of that.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from itertools import pairwise

from tokitai_verify.algebra.domains import f64
from tokitai_verify.algebra.expr import (
    TRUE,
    ZERO,
    App,
    Const,
    Expr,
    Fold,
    Read,
    Var,
    all_of,
    inside,
    maximum,
    replace_reads,
    same_index,
    select,
    transform,
)
from tokitai_verify.algebra.shapes import Shape
from tokitai_verify.algebra.types import FLOATING, MAX_SIZE, from_bits
from tokitai_verify.checker.calculus import derivative, is_linear, joined, number
from tokitai_verify.checker.claims import Claim, defined, is_number
from tokitai_verify.checker.lemmas import Lemma
from tokitai_verify.checker.obligation import require
from tokitai_verify.errors import InputError, RefutedError
from tokitai_verify.graph.graph import Graph, RuleUse, axes, sizes_of
from tokitai_verify.graph.leaves import Constant, Input, Iota
from tokitai_verify.graph.moves import Reshape
from tokitai_verify.graph.op import Index, Operand, result_of, stretch


@dataclass(frozen=True)
class Equality(Claim):
    """That the two sides are equal wherever `when` holds, whatever value x/0 may have."""

    when: Expr = TRUE

    @cached_property
    def statement(self) -> Lemma:
        return Lemma(self.when, self.first, self.second)


def _elements(graph: Graph) -> dict[str, Operand]:
    """Each output and input by its label, spelled out down to the inputs."""
    values: dict[str, Operand] = {}
    for node in graph.nodes:
        type, args = graph.types[node.name], [values[arg] for arg in node.args]
        match node.op:
            case Input(label=name) | Constant(digest=name):
                values[node.name] = Operand(type, partial(Read, name, type=type.domain.name))
            case Reshape() as op:
                values[node.name] = Operand(type, cache(partial(op.viewed, args[0])))
            case op:
                values[node.name] = result_of(op, args)
    inputs = [(label, node.name) for label, node in graph.inputs.items()]
    return {label: values[name] for label, name in (*inputs, *graph.outputs)}


def _in_reals(of_op: Sequence[Expr], of_rules: Sequence[Expr]) -> tuple[Sequence[Expr], Expr]:
    """With every float a real number, which no conversion rounds; and that maxima have terms.

    Such a maximum may start from its first term, which spares z3 the infinity. Only the op's own
    are assumed to have terms, or a rule could narrow what is claimed of it.
    """
    filled: dict[Expr, None] = {}

    def change(node: Expr, assumes: bool) -> Expr:
        match node:
            case _ if node.type not in FLOATING:
                return node
            case Const(pattern, type):
                return f64.literal(float(from_bits(pattern, type)))
            case App("convert" | "convert_odd", (x,)) if x.type == f64.name:
                return x
            case Fold(init=start, extent=extent) if start == f64.constant("lowest"):
                found = joined(node := _as_real(node))  # type: ignore[arg-type]
                plain = isinstance(node, Fold) and node.step.head() == "max"
                of_sizes = all(name[0] == "$" for name in extent.free)
                if found and plain and of_sizes and (assumes or (extent > 0) in filled):
                    filled[extent > 0] = None
                    return node.rebuilt((extent, found[1](ZERO), node.parts[2]))
        return _as_real(node)

    roots = [transform(root, partial(change, assumes=True)) for root in of_op]
    roots += [transform(root, partial(change, assumes=False)) for root in of_rules]
    return roots, all_of(filled)


def _as_real(node: Expr) -> Expr:
    return replace(node, type=f64.name)  # type: ignore[type-var]


def _any(stem: str, shape: Shape) -> Index:
    """An index of any element, spelled as broadcasting spells it."""
    return stretch(tuple(Var(f"{stem}{axis}") for axis in range(len(shape))), shape)


def _ranges(index: Index, shape: Shape) -> Expr:
    """It can hold even if an axis is empty, as facts must."""
    return inside(index, [maximum(length, 1) for length in shape])


def _slope(value: Operand | None, at: Index, name: str, place: Index) -> Expr:
    """The derivative of one element by one element of the named tensor."""

    def unit(read: Read) -> Expr:
        return select(same_index(read.index, place), number(1, read), number(0, read))

    return f64.literal(0) if value is None else derivative(value.at(at), name, unit)


def _of_derivatives(use: RuleUse, facts: tuple[Expr, ...]) -> Iterator[tuple[str, Claim]]:
    values = _elements(use.graph)
    y, tangents = values["y"], frozenset(label for label in use.graph.inputs if label[0] == "t")
    for label in (label for label, _ in use.graph.outputs if label != "y"):
        own, forwards = values[label], label == "t"
        require(own.type == values["y" if forwards else f"x{label[1:]}"].type, "it is ill typed")
        if not is_linear(own.at(axes(len(own.type.shape))), tangents if forwards else {"g"}):
            raise InputError(f"the {'jvp' if forwards else 'vjp'} is not linear as written")
    for n in sorted(label[1:] for label in tangents):
        i, j = _any("i", y.type.shape), _any("j", shape := values[f"x{n}"].type.shape)
        sides = {"the derivative of its definition": _slope(y, i, f"x{n}", j)}
        if use.kind == "jvp" or "t" in values:
            sides["its jvp"] = _slope(values.get("t"), i, f"t{n}", j)
        if use.kind == "vjp":
            sides["its vjp"] = _slope(values.get(f"g{n}"), j, "g", i)
        of_definition, *of_rules = sides.values()
        (value, *entries), filled = _in_reals([y.at(i), of_definition], of_rules)
        exists = (defined(each, frozenset()) & is_number(each) for each in (value, entries[0]))
        when = all_of([inside((*i, *j), (*y.type.shape, *shape)), filled, *exists])
        given = (*facts, _ranges((*i, *j), (*y.type.shape, *shape)))
        for (known, first), (own_name, second) in pairwise(zip(sides, entries, strict=True)):
            relation = "the adjoint of " * (own_name == "its vjp") + known
            text = f"the {own_name[4:]} of {use.name} is {relation}, in operand {n}"
            yield text, Equality(given, first, second, "real", when=when)


def _of_batches(use: RuleUse, facts: tuple[Expr, ...]) -> Iterator[tuple[str, Claim]]:
    values = _elements(use.graph)
    shape = values["b"].type.shape
    member, *rest = index = _any("i", shape)

    def of_member(read: Read) -> Expr:
        batched = read.name[0] == "x" and (name := f"b{read.name[1:]}") in values
        return Read(name, (member, *read.index), read.type) if batched else read

    require(shape[1:] == values["y"].type.shape, f"the vmap of {use.name} has another shape")
    first = replace_reads(values["y"].at(tuple(rest)), of_member)
    claim = Equality((*facts, _ranges(index, shape)), first, values["b"].at(index), "real")
    when = inside(index, shape) & defined(first, frozenset()) & is_number(first)
    yield f"the vmap of {use.name} is the op at each member", replace(claim, when=when)


@lru_cache(1024)
def _claims(use: RuleUse, facts: tuple[Expr, ...]) -> tuple[tuple[tuple[str, Claim], ...], str]:
    try:
        return tuple((_of_batches if use.kind == "vmap" else _of_derivatives)(use, facts)), ""
    except InputError as error:
        return (), str(error)
    except RecursionError:
        return (), "it is too long to follow"
    except LookupError as error:
        raise RefutedError(f"the plan is malformed: a rule's graph lacks {error}") from None


def _copies(source: Graph, use: RuleUse) -> dict[str, str]:
    """The program holds the very nodes that the claims are about, on the same operands."""
    outputs, own = dict(use.graph.outputs), use.graph.by_name
    problem = f"the program does not hold what the {use.kind} of {use.name} made"
    placed = outputs.keys() - {"t"} if use.kind == "vjp" else outputs.keys()
    require(use.kind in ("jvp", "vjp", "vmap"), f"there is no transform {use.kind[:40]!r}")
    require(dict(use.places).keys() == placed and "y" in placed, problem)
    copies, pending = dict[str, str](), [(outputs[label], name) for label, name in use.places]
    for name, copy in pending:
        if name not in copies:
            copies[name], node = copy, source.by_name.get(copy)
            require(node and source.types[copy] == use.graph.types[name], problem)
            if node and not isinstance(own[name].op, Input):
                require(node.op == own[name].op, problem)
                pending += zip(own[name].args, node.args, strict=True)
        require(copies[name] == copy, problem)
    return copies


@dataclass(frozen=True)
class Stated:
    """One rule at one type, which may have many uses."""

    use: RuleUse
    copies: Mapping[str, str]
    """For its nodes, those of the program at its first use."""
    span: str
    sizes: frozenset[str]
    claims: tuple[tuple[str, Claim], ...]
    obstacle: str
    """Why nothing can be claimed, if that is so."""

    @property
    def kind(self) -> str:
        return "batching" if self.use.kind == "vmap" else "derivative"


def stated(source: Graph) -> list[Stated]:
    found: dict[RuleUse, Stated] = {}
    for use in source.uses:
        copies = _copies(source, use)
        if (alike := replace(use, places=())) not in found:
            named = frozenset[str]().union(*(sizes_of(n, use.graph.types) for n in use.graph.nodes))
            # Each call guards every axis, and what counts along one must fit its integers.
            ops = (source.by_name[name].op for name in copies.values())
            lengths = (op.length for op in ops if isinstance(op, Iota) and op.length.parts)
            facts = (*source.size_facts, *(axis <= MAX_SIZE for axis in lengths))
            own = _claims(alike, tuple(dict.fromkeys(f for f in facts if f.free <= named)))
            span = source.by_name[dict(use.places)["y"]].span
            found[alike] = Stated(alike, copies, span, named, *own)
    return [*found.values()]
