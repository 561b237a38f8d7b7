"""From a graph and a proposal to what would run, and all that must be proved of it first."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

from tokitai_verify.algebra.domains import NUMERICS, is_finite
from tokitai_verify.algebra.equations import Use
from tokitai_verify.algebra.exact import represented
from tokitai_verify.algebra.expr import (
    Const,
    Expr,
    equal,
)
from tokitai_verify.algebra.laws import EQUATIONS
from tokitai_verify.algebra.shapes import product
from tokitai_verify.algebra.types import BOOL, INDEX, INTEGER
from tokitai_verify.checker import claims, covers
from tokitai_verify.checker.block import degradations, kernel_obligations
from tokitai_verify.checker.constants import OfConstants, of_constants
from tokitai_verify.checker.derivation import Derivation, Step, Subject
from tokitai_verify.checker.derivatives import Stated, stated
from tokitai_verify.checker.equality import equal_by, needed_laws
from tokitai_verify.checker.halos import Evidence
from tokitai_verify.checker.infinities import needs_finite, require_total
from tokitai_verify.checker.kernel import Checker
from tokitai_verify.checker.lowering import Lowering, passes
from tokitai_verify.checker.obligation import Obligation, Query, require
from tokitai_verify.checker.proposal import Part, Proof, Proposal, Rewrite, Variant
from tokitai_verify.checker.scope import Scope
from tokitai_verify.checker.screens import screens_for
from tokitai_verify.checker.statements import of_dot_error, of_flattening, of_matrix_error
from tokitai_verify.checker.uses import claim_of, definedness
from tokitai_verify.errors import InputError, RefutedError
from tokitai_verify.graph.covers import Compatible
from tokitai_verify.graph.graph import Draft, Graph, Node, axes, sizes_of
from tokitai_verify.graph.indexing import Bind
from tokitai_verify.graph.moves import Transpose
from tokitai_verify.graph.precision import product_in
from tokitai_verify.kernel.ir import Kernel


def derive(source: Graph, proposal: Proposal, numerics: str) -> Derivation:
    """The order of launches is the checker's own: each node comes after its operands."""
    require(numerics in NUMERICS, f"there are no numerics {numerics!r}")
    try:
        return _derive(source, proposal, Deriving(source, numerics))
    except InputError as error:
        raise RefutedError(f"the plan is malformed: {error}") from error
    except RecursionError:
        raise RefutedError("the plan is malformed: a kernel is too long to follow") from None


def _derive(source: Graph, proposal: Proposal, plan: "Deriving") -> Derivation:
    guards = [node for node in plan.draft.live(source.roots) if node.demands]
    for node in plan.gluings.written:
        plan.turn_to("gluings")
        plan.rests_on("glue", node.span, plan.gluings.of_glue(node))
    for rewrite in proposal.rewrites:
        plan.turn_to(rewrite)
        plan.rewrite(rewrite)
    guards = [node for node in guards if node.name not in plan.gluings.waived]
    roots = [node.name for node in source.inputs.values()]
    roots += [name for name in covers.standing(source) if name not in plan.gluings.waived]
    outputs = tuple((label, plan.draft.current(name)) for label, name in source.outputs)
    graph = Graph(source.sizes, tuple(plan.draft.live(roots)), outputs)
    graph.check_binds()
    require([*graph.binds] == [*source.binds], "it binds other sizes than the program does")
    # A guard passes its operand on, so no equality of values would miss it.
    kept = {(node.name, node.op) for node in graph.nodes if node.demands}
    wanted = {(plan.draft.current(node.name), node.op) for node in guards}
    require(kept == wanted, "it has other guards than the program does")
    plan.know(bound := set[str]())
    offered = {launch.node: launch.variants for launch in proposal.launches}
    variants = {}
    for part in proposal.parts:
        plan.turn_to(part)
        plan.part(part)
    for node in graph.nodes:
        plan.turn_to(node)
        if node.op.locality == "view":
            plan.view(node)
            if isinstance(node.op, Compatible):
                plan.rests_on("check overlap", node.span, covers.of_check(node.op))
            if isinstance(node.op, Bind):
                plan.know(bound := bound | {node.op.var.name})
        elif node.op.driver:
            plan.drive(node)
        elif node.op.locality != "given":
            require(offered.get(node.name), f"no kernel computes {node.name}")
            variants[node.name] = offered[node.name]
            for variant in variants[node.name]:
                plan.launch(node, variant)
    plan.turn_to("layout")
    for statement in of_flattening():
        plan.add("", [Obligation("layout", f"row-major offsets: {statement.theorem}", statement)])
    for kernel in proposal.screens:
        plan.add("the guards", kernel_obligations(kernel), kernel)
        require(not degradations(kernel), "a screen has an inexact instruction")
    plan.turn_to("transforms")
    unshown = tuple(plan.transforms(proposal.proofs))
    obligations, steps = tuple(plan.found.values()), tuple(plan.steps)
    derivation = Derivation(
        graph, variants, steps, obligations, proposal.screens, plan.parts, unshown, (*plan.checks,)
    )
    derivation = replace(derivation, debts=tuple(plan.debts))
    devices = {kernel.device for kernel in derivation.kernels} - {""}
    screened = [kernel.stages for kernel in proposal.screens if kernel.device]
    require(len(devices) < 2, "it has kernels for two kinds of GPU")
    require(not devices or screened == screens_for(source), "an input of residues has no screen")
    return derivation


def _error_bound(node: Node, uses: Iterable[Use]) -> Obligation:
    """It is for the op's own terms, in any order and grouping, and with any zeros among them."""
    claim = "a float sum of products is within its error bound, in any order"
    for name in (use.equation for use in uses):
        # These are the equations that can bring in terms, or multiply them out.
        if needs_finite(EQUATIONS[name]) and name != "dot_padded":
            raise RefutedError(
                f"refuted: [rounding] {claim} (at {node.span})\n  its lowering uses {name}, "
                "and so does more than reorder the terms"
            )
    return Obligation("rounding", claim, of_dot_error())


class Deriving:
    """A program as it is rewritten and lowered, and the obligations so far."""

    def __init__(self, source: Graph, numerics: str) -> None:
        self.source, self.draft, self.numerics = source, Draft(source), numerics
        self.gluings = covers.Gluings(source, self.draft)
        self.know(())
        self.found: dict[str, Obligation] = {}
        self.steps: list[Step] = []
        self.checks: list[OfConstants] = []
        self.checked: set[Hashable] = set()
        self.parts: dict[str, tuple[Graph, Derivation]] = {}
        self.lowered: dict[Hashable, tuple[str, ...]] = {}
        self.subject: Subject = ""
        self.debts: list[tuple[Subject, tuple[str, ...]]] = []

    def turn_to(self, subject: Subject) -> None:
        self.subject = subject
        self.debts.append((subject, ()))

    def know(self, bound: Iterable[str]) -> None:
        """Of the sizes that depend on data, only these may now be named, or assumed guarded."""
        if unbound := self.source.binds.keys() - bound:
            self.facts = tuple(f for f in self.source.size_facts if unbound.isdisjoint(f.free))
        else:
            self.facts = self.source.size_facts
        names = (size.var.name for size in self.source.sizes)
        self.sizes = Scope({name: INDEX for name in names if name not in unbound})

    def add(
        self, span: str, obligations: Iterable[Obligation], kernel: Kernel | None = None
    ) -> tuple[str, ...]:
        placed = [replace(obligation, span=span) for obligation in obligations]
        for obligation in placed:
            self.found.setdefault(obligation.digest, obligation)
        digests = tuple(obligation.digest for obligation in placed)
        self.debts.append((kernel or self.subject, digests))
        return digests

    def record(self, rule: str, span: str, uses: Iterable[Use], digests: tuple[str, ...]) -> None:
        equations = [EQUATIONS[name] for name in dict.fromkeys(use.equation for use in uses)]
        laws = dict.fromkeys(law for equation in equations for law in needed_laws(equation))
        self.steps.append(Step(rule, span, tuple(e.name for e in equations), tuple(laws), digests))

    def rests_on(self, rule: str, span: str, proof: Evidence, *digests: str) -> None:
        theorems = tuple(fact.theorem for fact in proof.theorems)
        self.steps.append(
            Step(rule, span, theorems, (), digests + self.add(span, proof.obligations))
        )

    def rewrite(self, rewrite: Rewrite) -> None:
        draft, rule = self.draft, rewrite.rule
        require(rewrite.target in draft.nodes, f"{rule} rewrites nothing")
        target = draft[rewrite.target]
        twin = draft[rewrite.result] if rewrite.result in draft.nodes else target
        if twin.name != target.name and (twin.op, twin.args) == (target.op, target.args):
            self.record(rule, target.span, (), ())
            draft.move(target.name, twin.name)
            return
        if rewrite.on_cover and target.op.is_check:
            self.rests_on(rule, target.span, self.gluings.waiver(rewrite.target, rewrite.unfolded))
            self.gluings.waived.add(rewrite.target)
            return
        digests, before, after = self.staged(rewrite, by_lemmas=bool(rewrite.lemmas))
        if rewrite.on_cover:
            self.rests_on(rule, target.span, self.gluings.rewritten(rewrite, self.facts), *digests)
            draft.move(target.name, rewrite.result)
            return
        text, shape = f"{rule} keeps the value of {target.name}", draft.types[target.name].shape
        if rewrite.lemmas:
            require(not rewrite.uses, f"{rule} has both lemmas and equations")
            claim = claim_of(self.facts, shape, before, after, self.numerics)
            found = claims.obligations("rewrite", text, claim, rewrite.lemmas)
        else:
            if any(use.context.type == INTEGER for use in rewrite.uses):
                before, after = represented(before), represented(after)
            chain = self.facts, shape, before, rewrite.uses, after, self.numerics
            found = equal_by("rewrite", text, *chain, checks=True)
        self.record(rule, target.span, rewrite.uses, digests + self.add(target.span, found))
        for use in (use for use in rewrite.uses if EQUATIONS[use.equation].checked):
            self.checks.append(of_constants(draft, target, use))
        draft.move(target.name, rewrite.result)

    def staged(self, rewrite: Rewrite, by_lemmas: bool) -> tuple[tuple[str, ...], Expr, Expr]:
        """Add its nodes. Gives their obligations, and an element before and after."""
        draft, rule, target = self.draft, rewrite.rule, self.draft[rewrite.target]
        require(target.name in rewrite.unfolded, f"{rule} does not look at what it replaces")
        require(not target.op.is_check, f"{rule} replaces a check")
        # The replacement is built from the target's own ancestors, so no cycle can form.
        visible, pending = set(), list(target.args)
        while pending:
            if (name := pending.pop()) not in visible:
                visible.add(name)
                pending += draft[name].args if name in rewrite.unfolded else ()
        last = rewrite.nodes[-1] if rewrite.nodes else target
        turned = last.name == rewrite.result and type(last.op) is Transpose
        moved = last.args if turned or covers.by_opens(rewrite) else ()
        if self.source.binds:
            # What a size is computed from never names it, so a match that does comes after it.
            matched = (sizes_of(draft[name], draft.types) for name in (target.name, *visible))
            self.know(frozenset[str]().union(*matched))
        digests: tuple[str, ...] = ()
        for node in rewrite.nodes:
            require(visible.issuperset(node.args), f"{rule} reaches outside its match")
            require(node.op.locality != "given", f"{rule} makes up an input")
            for axis in draft.add(node).shape:
                self.sizes.check(axis, INDEX)
            known = sizes_of(node, draft.types) <= self.sizes.variables.keys()
            require(known and not isinstance(node.op, Bind), f"{rule} names a size out of scope")
            visible.add(node.name)
            digests += self.add(target.span, self.requirements(rule, node))
            # The result is as finite as the target. Later steps take any other node for finite too.
            if node.name not in (rewrite.result, *moved) and node.op.locality != "view":
                made = draft.operand(node.name, [node.name])
                if self.numerics == "real":
                    element = made.at(axes(len(made.type.shape)))
                    require(is_finite(element), f"{rule} brings in an infinity")
                    if by_lemmas:
                        defined = definedness(draft, rewrite, node.name, self.facts)
                        digests += self.add(target.span, defined)
                    else:
                        require_total(rule, element)
        require(rewrite.result in visible, f"{rule} reaches outside its match")
        own = draft.types[target.name]
        if draft.types[rewrite.result] != own:
            raise RefutedError(f"{rule} turns a {own} into a {draft.types[rewrite.result]}")
        before, after = (
            draft.operand(name, rewrite.unfolded).at(axes(len(own.shape)))
            for name in (target.name, rewrite.result)
        )
        return digests, before, after

    def requirements(self, rule: str, node: Node) -> Iterator[Obligation]:
        """No call guards a new node. It must read within its operands' shapes, for a later rewrite
        keeps their values there alone."""
        for condition, _ in node.op.requires([self.draft.types[arg] for arg in node.args]):
            if condition not in self.facts:
                claim = f"{rule} meets what {node.op} requires of the sizes"
                yield Obligation("rewrite", claim, Query(self.facts, condition))
        yield from covers.of_new(node)

    def transforms(self, proofs: Iterable[Proof]) -> Iterator[Stated]:
        """Gives the rules that are left unproved."""
        offered = iter(proofs)
        for rule in stated(self.source):
            own = [(text, claim, next(offered, ())) for text, claim in rule.claims]
            if rule.obstacle or not all(proof for _, _, proof in own):
                yield rule
            for text, claim, proof in own:
                self.add(
                    rule.span, claims.obligations(rule.kind, text, claim, proof) if proof else ()
                )

    def view(self, node: Node) -> None:
        types = (self.draft.types[name] for name in (node.args[0], node.name))
        old, new = (product([*t.shape, Const(t.domain.dtype.itemsize)]) for t in types)
        claim = f"{node.name} views as many bytes as {node.args[0]} has"
        self.add(node.span, [Obligation("binding", claim, Query(self.facts, equal(old, new)))])

    def drive(self, node: Node) -> None:
        """A node that no kernel computes rests on a theorem, or else is `Derivation.unproved`."""
        if fact := node.op.theorem:
            for ring in node.op.rings(self.draft.types[node.name]):
                require(ring.name in self.parts, f"no kernel computes {node.name} in {ring}")
            self.rests_on(f"lower to {node.op.driver}", node.span, Evidence({fact: None}))

    def part(self, part: Part) -> None:
        """Each call of it is guarded, like that of any plan."""
        require(not part.proposal.parts, "a part has parts")
        graph = product_in(part.domain, part.longest)
        self.parts[part.domain] = graph, (own := derive(graph, part.proposal, "exact"))
        require(not own.device, "a part runs on a GPU")
        self.add(f"strata in {part.domain}", own.obligations)
        self.steps += own.steps
        self.checks += own.checks

    def degraded(self, node: Node, kernel: Kernel) -> None:
        """A kernel's proof takes an instruction for its meaning, which may hold of reals alone."""
        if found := degradations(kernel):
            if self.numerics == "exact":
                raise RefutedError(f"{kernel.name} is barred under numerics='exact': {found[0]}")
            claim = "a sum by matrix instructions is within its error bound, however each rounds"
            self.add(node.span, [Obligation("rounding", claim, of_matrix_error())])

    def in_place(self, node: Node, variant: Variant, kernel: Kernel) -> None:
        """Its stages are the variant's, so all that is shown of those holds of it too."""
        inputs, position = kernel.stages.inputs, variant.overwritten
        alike = kernel.stages == variant.kernel.stages and 0 <= position < len(inputs)
        require(alike and not kernel.device, f"{kernel.name} cannot stand in for its variant")
        if (key := (id(kernel), position)) not in self.checked:
            # A replay would start from an unwritten output, and so blame the wrong thing.
            found = Checker(kernel, inputs[position]).run()
            self.add(node.span, (replace(obligation, kernel=None) for obligation in found), kernel)
            self.checked.add(key)

    def launch(self, node: Node, variant: Variant) -> None:
        type, operands = self.draft.types[node.name], {a: self.draft.types[a] for a in node.args}
        launches = list(passes(node.name, type, variant))
        names = [each.name for each in launches[:-1]]
        fresh = len(set(names)) == len(names) and self.draft.nodes.keys().isdisjoint(names)
        require(fresh, f"a temporary of {node.name} has the name of another value")
        for _, _, each in launches:
            if id(each.kernel) not in self.checked:
                self.add(node.span, kernel_obligations(each.kernel), each.kernel)
                self.checked.add(id(each.kernel))
            self.sizes.check(each.work, INDEX)
            self.degraded(node, each.kernel)
        self.sizes.check(variant.when, BOOL)
        if variant.in_place:
            self.in_place(node, variant, variant.in_place)
        alike: Hashable = None
        if not (variant.uses or variant.split) and operands.keys() >= {*variant.args}:
            # Such a variant names nothing but operands, so a repeated layer has the same queries.
            places = tuple(map(node.args.index, (*node.args, *variant.args)))
            own = (id(variant.kernel), variant.sizes, self.facts)
            if (alike := (node.op, *operands.values(), places, own)) in self.lowered:
                self.debts.append((self.subject, self.lowered[alike]))
                return
        defined = self.draft.operand(node.name, [node.name]).at(axes(len(type.shape)))
        lowering = Lowering(self.sizes, self.facts, self.numerics, operands, {})
        found = list(lowering.computes(variant, str(node.op), type, represented(defined)))
        uses = [use for _, _, each in launches if each.split for use in each.split.uses]
        uses += [use for _, _, each in launches for use in each.uses]
        rounds = any(operand.domain.rounding for operand in operands.values())
        if rounds and any(op.sums for op in node.op.members):
            found.append(_error_bound(node, uses))
        digests = self.lowered[alike] = self.add(node.span, found)
        if uses:
            if self.numerics == "real" and any(needs_finite(EQUATIONS[u.equation]) for u in uses):
                kept = (t for _, _, each in launches if each.split for t in each.split.temporaries)
                require_total("a temporary", *(temporary.element for temporary in kept))
            self.record(f"lower to {variant.kernel.name}", node.span, uses, digests)
