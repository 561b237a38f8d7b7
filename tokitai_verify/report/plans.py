"""The page of a plan, or of a compilation that was refused."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tokitai_verify.admission import Refusal
from tokitai_verify.algebra.text import text
from tokitai_verify.checker.derivation import Derivation, Subject
from tokitai_verify.checker.lowering import passes
from tokitai_verify.checker.proposal import Part, Rewrite
from tokitai_verify.display.drawing import MOVES, title_of
from tokitai_verify.display.markup import clipped, counted
from tokitai_verify.graph.custom import Opaque
from tokitai_verify.graph.graph import Graph, Node
from tokitai_verify.kernel.ir import Kernel
from tokitai_verify.kernel.text import kernel_text
from tokitai_verify.ledger import Entry
from tokitai_verify.listing import SOURCES
from tokitai_verify.plan import Plan
from tokitai_verify.report.evidence import Docket, tallies
from tokitai_verify.report.graphs import Pane, guards, signature, sizes
from tokitai_verify.report.page import Group, Head, Link, Listing, Section, Step, page
from tokitai_verify.source.printer import entry_names

_NUMERICS = {
    "exact": "exact: bit for bit as the reference, with all NaNs alike",
    "real": "real: equal over the reals, wherever the inputs and values are all finite",
}
_ON_EACH_CALL = "Each call checks its inputs' domains, shapes and sizes"
_WHOLE = {
    "gluings": "The gluings of the program",
    "layout": "Row-major layout",
    "transforms": "The rules that transforms applied",
}


def _origins(source: Graph, rewrites: Iterable[Rewrite]) -> dict[str, set[str]]:
    """The program's nodes behind each node. A transposition that moves on takes none with it."""
    origins = defaultdict(set, {node.name: {node.name} for node in source.nodes if node.args})
    for rewrite in rewrites:
        working = [node.name for node in rewrite.nodes if node.op.locality not in MOVES]
        behind = [origins[name] for name in (rewrite.target, *rewrite.unfolded)]
        origins[working[-1] if working else rewrite.result].update(*behind)
    return origins


def _functions(kernels: Sequence[Kernel], sources: Mapping[str, str]) -> dict[int, Listing]:
    """Each kernel's part of the very file that is compiled. Blank lines part its functions."""
    found = {}
    for device, file in SOURCES.items():
        own = [kernel for kernel in kernels if kernel.device == device]
        if own and file in sources:
            _, *texts = sources[file].rsplit("\n\n", len(own))
            for kernel, name, source in zip(own, entry_names(own), texts, strict=True):
                assert f" {name}(" in source
                found[id(kernel)] = Listing(f"{name}, in {file}", source)
    return found


def _debts(derivation: Derivation) -> dict[int, tuple[Subject, list[str]]]:
    """By the identity of their subjects. A part's kernels come with it."""
    found: dict[int, tuple[Subject, list[str]]] = {}
    called = (debt for _, part in derivation.parts.values() for debt in part.debts)
    for subject, digests in (*derivation.debts, *(d for d in called if isinstance(d[0], Kernel))):
        found.setdefault(id(subject), (subject, []))[1].extend(digests)
    return found


class _Steps:
    """A derivation's steps, which are linked to the nodes of both graphs as they are made."""

    def __init__(
        self, source: Graph, derivation: Derivation, docket: Docket, sources: Mapping[str, str]
    ) -> None:
        self.derivation, self.docket, self.sources = derivation, docket, sources
        self.before = Pane("a", "The program", source)
        self.after = Pane("b", "After rewriting and fusion", derivation.graph)
        self.debts, kernels = _debts(derivation), derivation.kernels
        self.kernels: dict[int, Link] = {}
        for device in SOURCES:
            own = [kernel for kernel in kernels if kernel.device == device]
            for kernel, name in zip(own, entry_names(own), strict=True):
                link = Link(f"k{len(self.kernels)}", name.removeprefix("tokitai_"))
                self.kernels[id(kernel)] = link
        self.applied = [each for each, _ in self.debts.values() if isinstance(each, Rewrite)]
        self.callers: dict[int, list[str]] = defaultdict(list)

    def _dealt(self, step: Step, subject: Subject, nodes: Iterable[str] = ()) -> Step:
        step = self.docket.deal(step, self.debts[id(subject)][1])
        for pane in (self.before, self.after) if isinstance(subject, Rewrite) else (self.after,):
            for name in pane.anchors.keys() & nodes:
                pane.relate(name, "Steps", [Link(step.anchor, step.title)])
                if step.flag:
                    pane.marks[name] = "fault" if step.flag == "refuted" else "open"
        return step

    def rewrites(self) -> list[Group]:
        known, by_rule = dict(self.before.graph.by_name), defaultdict(list)
        for number, rewrite in enumerate(self.applied):
            made = [node.name for node in rewrite.nodes]
            known |= {node.name: node for node in rewrite.nodes}
            matched = dict.fromkeys([*rewrite.unfolded, rewrite.target])
            old = [known[name] for name in matched if name in known and name not in made]
            lines = [f"- {_line(node)}" for node in old] + [f"+ {_line(n)}" for n in rewrite.nodes]
            equations = ", ".join(dict.fromkeys(use.equation for use in rewrite.uses))
            touched = [*(node.name for node in old), *made, rewrite.result]
            step = Step(
                f"r{number}",
                f"{number + 1}. {rewrite.rule}: {rewrite.target} → {rewrite.result}",
                known[rewrite.target].span,
                f"By {equations}." if equations else "",
                {"Before": self.before.links(touched), "After": self.after.links(touched)},
                listings=[Listing("What it matched, and what it made", "\n".join(lines))],
            )
            by_rule[rewrite.rule].append(self._dealt(step, rewrite, touched))
        return [Group(rule, steps) for rule, steps in by_rule.items()]

    def _ways(self, node: Node) -> Iterator[tuple[str, list[Kernel]]]:
        for variant in self.derivation.variants.get(node.name, ()):
            launches = [*passes(node.name, self.after.graph.types[node.name], variant)]
            kernels = [each.variant.kernel for each in launches]
            said = (
                f"when {text(variant.when)}: {', '.join(self.kernels[id(k)].text for k in kernels)}"
            )
            if uses := [use.equation for each in launches for use in each.variant.uses]:
                said += f"  # by {', '.join(dict.fromkeys(uses))}"
            yield said, kernels + ([variant.in_place] if variant.in_place else [])

    def lowerings(self) -> list[Group]:
        by_op = defaultdict(list)
        for number, node in enumerate(self.after.graph.nodes):
            if node.op.locality == "given":
                continue
            ways = [*self._ways(node)]
            kernels = {id(k): self.kernels[id(k)] for _, own in ways for k in own}
            for key in kernels:
                self.callers[key].append(node.name)
            self.after.relate(node.name, "Kernels", kernels.values())
            opaque = isinstance(node.op, Opaque)
            step = Step(
                f"l{number}",
                f"{node.name}: {clipped(title_of(node), 60)}",
                node.span,
                "Its code is the user's, and no obligation is about it." * opaque,
                {"Node": self.after.links([node.name]), "Kernels": [*kernels.values()]},
                listings=[
                    Listing("Definition, and variants", "\n".join([_line(node), *dict(ways)]))
                ],
                flag="not proved" * opaque,
            )
            by_op[title_of(node)].append(self._dealt(step, node, [node.name]))
        return [Group(title, steps) for title, steps in by_op.items()]

    def kernel_steps(self) -> list[Step]:
        kernels, steps = self.derivation.kernels, []
        functions = _functions(kernels, self.sources)
        for kernel in kernels:
            link, callers = self.kernels[id(kernel)], self.callers[id(kernel)]
            listings = [functions[id(kernel)]] if functions else []
            listings.append(Listing("As the checker saw it, with witnesses", kernel_text(kernel)))
            computes = dict.fromkeys(title_of(self.after.graph.by_name[n]) for n in callers)
            links = {"Computes": self.after.links(callers)}
            step = Step(link.anchor, link.text, "; ".join(computes), "", links, listings=listings)
            steps.append(step := self._dealt(step, kernel))
            if step.flag:
                self.after.marks |= dict.fromkeys(
                    callers, "fault" if step.flag == "refuted" else "open"
                )
        for device, file in SOURCES.items():
            if file in self.sources:
                count = sum(kernel.device == device for kernel in kernels)
                start = Listing(file, self.sources[file].rsplit("\n\n", count)[0])
                about = "the order of launches, and the instructions"
                steps.append(Step(f"k{len(steps)}", f"The head of {file}", about, listings=[start]))
        return steps

    def others(self) -> Iterator[Step]:
        for number, (subject, digests) in enumerate(self.debts.values()):
            if digests and isinstance(subject, str | Part):
                title = (
                    _WHOLE[subject] if isinstance(subject, str) else f"Strata in {subject.domain}"
                )
                yield self._dealt(Step(f"w{number}", title), subject)
        if self.docket.left:
            yield self.docket.deal(Step("rest", "Evidence that no prover gave"), self.docket.left)

    def trace_origins(self) -> None:
        origins = _origins(self.before.graph, self.applied)
        for node in self.after.graph.nodes:
            behind = sorted(origins[node.name], key=lambda n: int(self.before.anchors[n][1:]))
            self.after.relate(node.name, "Made from", self.before.links(behind))
            for name in behind:
                self.before.relate(name, "Becomes", self.after.links([node.name]))

    def sections(self) -> list[Section]:
        rewrites, lowerings = self.rewrites(), self.lowerings()
        kernels, others = [Group("", self.kernel_steps())], [Group("", [*self.others()])]
        self.trace_origins()
        return [
            Section(
                "rewrites", "Rewrites", "each must keep the value of what it replaces", rewrites
            ),
            Section("lowerings", "Lowerings", "a node's stages must be its definition", lowerings),
            Section("kernels", "Kernels", "each must be safe, and equal to its stages", kernels),
            Section("whole", "The whole", "what belongs to no one node", others),
        ]


def _line(node: Node) -> str:
    return f"{node.name} = {node.op}({', '.join(node.args)})"


def _bounds(graph: Graph, numerics: str) -> dict[str, list[str]]:
    found = {"Sizes": sizes(graph), "Guards": [_ON_EACH_CALL, *guards(graph)]}
    return {"Numerics": [_NUMERICS[numerics]], **found, **signature(graph)}


def _page(
    head: Head,
    graph: Graph,
    derivation: Derivation | None,
    docket: Docket,
    entries: Sequence[Entry] = (),
    sources: Mapping[str, str] | None = None,
) -> str:
    panes, sections = [Pane("a", "The program", graph)], []
    if derivation:
        steps = _Steps(graph, derivation, docket, sources or {})
        panes, sections = [steps.before, steps.after], steps.sections()
    return page(
        "proof.html",
        head,
        panes=panes,
        sections=[section for section in sections if section.steps],
        tallies=tallies(entries),
        amiss=[each for each in docket.items.values() if each.level in ("refuted", "unknown")],
        difference=None,
        digests={"The program": graph.digest},
    )


def plan_page(subject: str, plan: Plan) -> str:
    ledger, graph, proposal = plan.ledger, plan._model.graph, plan._proposal
    derivation = plan._admitted.derivation if plan._admitted else None
    target = [plan._options.target, *ledger.degradations, *ledger.fallbacks]
    if proposal and derivation:
        target[0] += f", with {proposal.isa} vectors" * (target[0] in ("cpu", "auto"))
        target[0] += f": {counted(len(derivation.kernels), 'kernel')}"
    bounds = _bounds(graph, ledger.numerics) | {"Target": target}
    if not ledger.entries:
        claim = "Nothing is proved: this plan runs the reference itself"
    else:
        claim = f"{'Proved only in part: the' if ledger.unproved else 'The'} plan is {ledger.claim}"
    head = Head(subject, ledger._verdict, claim, bounds, ledger.trusted, "\n".join(ledger.unproved))
    docket = Docket(derivation.obligations if derivation else (), ledger.entries)
    return _page(head, graph, derivation, docket, ledger.entries, plan._sources())


def refusal_page(subject: str, verdict: str, cause: str, refusal: Refusal | None) -> str:
    """A refused plan has no ledger, so only the obligation that stopped it is shown."""
    claim = "No plan was admitted, so nothing is proved and nothing may run"
    if refusal is None:
        return page("frame.html", Head(subject, verdict, claim, {}, cause=cause))
    graph, failed = refusal.model.graph, [refusal.obligation] if refusal.obligation else []
    bounds = {"Sizes": sizes(graph), **signature(graph)}
    level = "refuted" if refusal.false else "unknown"
    entries = [Entry("", each.kind, each.claim, each.span, level, "", 0.0) for each in failed]
    head = Head(subject, verdict, claim, bounds, cause=cause)
    return _page(head, graph, refusal.derivation, Docket(failed, entries))
