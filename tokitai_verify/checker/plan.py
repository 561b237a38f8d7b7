"""From a graph and a proposal to what would run, and all that must be proved of it first."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from tokitai_verify.algebra.domains import NUMERICS, TensorType, is_finite
from tokitai_verify.algebra.expr import (
    Expr,
    Read,
    all_of,
    equal,
    inside,
    maximum,
    replace_reads,
    same_index,
    substitute,
)
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.laws import EQUATIONS, Use
from tokitai_verify.algebra.shapes import product
from tokitai_verify.algebra.types import BOOL, INDEX
from tokitai_verify.checker.equality import equal_by, needed_laws
from tokitai_verify.checker.kernel import kernel_obligations
from tokitai_verify.checker.obligation import Obligation, Query, require
from tokitai_verify.checker.proposal import Proposal, Rewrite, Variant
from tokitai_verify.checker.scope import Scope
from tokitai_verify.checker.stages import as_integers, range_obligations
from tokitai_verify.checker.statements import of_dot_error, of_flattening
from tokitai_verify.errors import InputError, RefutedError
from tokitai_verify.graph.graph import Draft, Graph, Node, axes
from tokitai_verify.kernel.ir import Kernel


@dataclass(frozen=True)
class Step:
    """One use of a rule, as the ledger records it."""

    rule: str
    span: str
    theorems: tuple[str, ...]
    """The equations that it rests on. With none, the two sides unfold to the same expression."""
    conditions: tuple[str, ...]
    """The laws that those need, each of them discharged for the domain."""
    obligations: tuple[str, ...]


@dataclass(frozen=True)
class Derivation:
    """The rewritten graph, the kernels for its nodes, and the obligations of the whole."""

    graph: Graph
    variants: dict[str, tuple[Variant, ...]]
    steps: tuple[Step, ...]
    obligations: tuple[Obligation, ...]

    def variant(self, name: str, sizes: Mapping[str, int]) -> Variant:
        """The first of a node's variants whose `when` holds, or else the last."""
        variants = self.variants[name]
        return next((each for each in variants if evaluate(each.when, sizes)), variants[-1])

    @property
    def kernels(self) -> list[Kernel]:
        return list({id(v.kernel): v.kernel for vs in self.variants.values() for v in vs}.values())


def derive(source: Graph, proposal: Proposal, numerics: str) -> Derivation:
    """The order of launches is the checker's own: each node comes after its operands."""
    require(numerics in NUMERICS, f"there are no numerics {numerics!r}")
    plan = _Plan(source, numerics)
    try:
        for rewrite in proposal.rewrites:
            plan.rewrite(rewrite)
        roots = [node.name for node in source.inputs.values()] + [n for _, n in source.outputs]
        outputs = tuple((label, plan.draft.current(name)) for label, name in source.outputs)
        graph = Graph(source.sizes, tuple(plan.draft.live(roots)), outputs)
    except InputError as error:
        raise RefutedError(f"the plan is malformed: {error}") from error
    offered = {launch.node: launch.variants for launch in proposal.launches}
    variants = {}
    for node in graph.nodes:
        if node.op.locality == "view":
            plan.view(node)
        elif node.op.locality != "given":
            require(offered.get(node.name), f"no kernel computes {node.name}")
            variants[node.name] = offered[node.name]
            for variant in variants[node.name]:
                plan.launch(node, variant)
    for statement in of_flattening():
        plan.add("", [Obligation("layout", f"row-major offsets: {statement.theorem}", statement)])
    return Derivation(graph, variants, tuple(plan.steps), tuple(plan.found.values()))


class _Plan:
    def __init__(self, source: Graph, numerics: str) -> None:
        self.draft, self.numerics, self.facts = Draft(source), numerics, source.size_facts
        self.sizes = Scope({size.var.name: INDEX for size in source.sizes})
        self.found: dict[str, Obligation] = {}
        self.steps: list[Step] = []
        self.checked: set[int] = set()

    def add(self, span: str, obligations: Iterable[Obligation]) -> tuple[str, ...]:
        placed = [replace(obligation, span=span) for obligation in obligations]
        for obligation in placed:
            self.found.setdefault(obligation.digest, obligation)
        return tuple(obligation.digest for obligation in placed)

    def record(self, rule: str, span: str, uses: Iterable[Use], digests: tuple[str, ...]) -> None:
        equations = [EQUATIONS[use.equation] for use in uses]
        laws = dict.fromkeys(law for equation in equations for law in needed_laws(equation))
        self.steps.append(Step(rule, span, tuple(e.name for e in equations), tuple(laws), digests))

    def at_an_element(self, type: TensorType) -> tuple[Expr, ...]:
        """Hypotheses for a claim about each element. Lest it be vacuous, empty counts as one."""
        shape = [maximum(size, 1) for size in type.shape]
        return (*self.facts, inside(axes(len(shape)), shape))

    def rewrite(self, rewrite: Rewrite) -> None:
        draft, rule = self.draft, rewrite.rule
        require(rewrite.target in draft.nodes, f"{rule} rewrites nothing")
        target = draft[rewrite.target]
        require(target.name in rewrite.unfolded, f"{rule} does not look at what it replaces")
        # The replacement is built from the target's own ancestors, so no cycle can form.
        visible, pending = set(), list(target.args)
        while pending:
            if (name := pending.pop()) not in visible:
                visible.add(name)
                pending += draft[name].args if name in rewrite.unfolded else ()
        for node in rewrite.nodes:
            require(visible.issuperset(node.args), f"{rule} reaches outside its match")
            require(node.op.locality != "given", f"{rule} makes up an input")
            for axis in draft.add(node).shape:
                self.sizes.check(axis, INDEX)
            visible.add(node.name)
            # The result is as finite as the target. Later steps take any other node for finite too.
            if node.name != rewrite.result and node.op.locality != "view":
                made = draft.operand(node.name, [node.name])
                finite = is_finite(made.at(axes(len(made.type.shape))))
                require(finite or self.numerics == "exact", f"{rule} brings in an infinity")
        require(rewrite.result in visible, f"{rule} reaches outside its match")
        type = draft.types[target.name]
        if draft.types[rewrite.result] != type:
            raise RefutedError(f"{rule} turns a {type} into a {draft.types[rewrite.result]}")
        before, after = (
            draft.operand(name, rewrite.unfolded).at(axes(len(type.shape)))
            for name in (target.name, rewrite.result)
        )
        claim, facts = f"{rule} keeps the value of {target.name}", self.at_an_element(type)
        found = equal_by("rewrite", claim, facts, before, rewrite.uses, after, self.numerics)
        self.record(rule, target.span, rewrite.uses, self.add(target.span, found))
        draft.move(target.name, rewrite.result)

    def view(self, node: Node) -> None:
        old, new = (product(self.draft.types[name].shape) for name in (node.args[0], node.name))
        claim = f"{node.name} views as many elements as {node.args[0]} has"
        self.add(node.span, [Obligation("binding", claim, Query(self.facts, equal(old, new)))])

    def launch(self, node: Node, variant: Variant) -> None:
        if id(variant.kernel) not in self.checked:
            self.add(node.span, kernel_obligations(variant.kernel))
            self.checked.add(id(variant.kernel))
        self.sizes.check(variant.when, BOOL)
        self.sizes.check(variant.work, INDEX)
        digests = self.add(node.span, self._lowering(node, variant))
        if variant.uses:
            self.record(f"lower to {variant.kernel.name}", node.span, variant.uses, digests)

    def _lowering(self, node: Node, variant: Variant) -> Iterator[Obligation]:
        """The stages, on the buffers and sizes that they are given, are the node's definition."""
        stages, type, name = variant.kernel.stages, self.draft.types[node.name], variant.kernel.name
        counts = (len(variant.args), len(variant.sizes)) == (len(stages.inputs), len(stages.sizes))
        require(counts and set(variant.args) <= set(node.args), f"{name} has the wrong arguments")
        for size in variant.sizes:
            self.sizes.check(size, INDEX)
        sizes = dict(zip(stages.sizes, variant.sizes, strict=True))
        bound = list(zip((*stages.inputs, stages.output), (*variant.args, node.name), strict=True))
        fits, moduli = [], {}
        for buffer, value in bound:
            given = self.draft.types[value]
            alike = (buffer.type, len(buffer.shape)) == (given.domain.storage, len(given.shape))
            require(alike, f"{name} takes {buffer}, and is given a {given}")
            fits.append(same_index([substitute(a, sizes) for a in buffer.shape], given.shape))
            if given.domain.modulus:
                moduli[buffer.name] = given.domain.modulus
        claim = f"{name} is given buffers of the shapes that it was proved for"
        yield Obligation("binding", claim, Query(self.facts, all_of(fits)))
        yield from range_obligations(stages, moduli)

        index, values = axes(len(type.shape)), {buffer.name: value for buffer, value in bound}
        at = sizes | dict(zip(stages.axes, index, strict=True))
        staged = substitute(as_integers(stages.as_folds(stages.result)), at)
        staged = replace_reads(staged, lambda read: Read(values[read.name], read.index, read.type))
        defined = self.draft.operand(node.name, [node.name]).at(index)
        yield from equal_by(
            "lowering",
            f"the stages of {name} compute {node.op}",
            self.at_an_element(type),
            type.domain.represent(defined),
            variant.uses,
            staged,
            self.numerics,
        )
        rounds = any(self.draft.types[arg].domain.rounding for arg in node.args)
        if rounds and any(op.sums for op in node.op.members):
            claim = "a float sum of products is within its error bound, in any order"
            yield Obligation("rounding", claim, of_dot_error())
