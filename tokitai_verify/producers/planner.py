"""From a graph to a proposal, through the cache."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from tokitai_verify.algebra.codec import decode, encode
from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.laws import EQUATIONS
from tokitai_verify.checker.covers import Gluings
from tokitai_verify.checker.equality import contract_of
from tokitai_verify.checker.proposal import STORED_CLASSES, Launch, Part, Proposal, Rewrite
from tokitai_verify.checker.screens import screens_for
from tokitai_verify.graph.covers import Coverwise, has_covers
from tokitai_verify.graph.graph import Graph, Node
from tokitai_verify.graph.op import Op
from tokitai_verify.graph.precision import product_in
from tokitai_verify.kernel.devices import Device
from tokitai_verify.producers.choices import DEFAULT, Chooser, Policy
from tokitai_verify.producers.fusion import Fusion
from tokitai_verify.producers.gpu.spread import spread
from tokitai_verify.producers.gpu.variants import gpu_variants
from tokitai_verify.producers.in_place import with_in_place
from tokitai_verify.producers.lowering import lacking
from tokitai_verify.producers.match import Rewriter
from tokitai_verify.producers.rules import ALGEBRA, FOR_A_CPU, PRECISION, Rule
from tokitai_verify.producers.rules.gluing import Gluer
from tokitai_verify.producers.rules.overlaps import reuse_checks
from tokitai_verify.producers.rules.precision import parts_of
from tokitai_verify.producers.rules.restriction import inwards
from tokitai_verify.producers.variants import variants
from tokitai_verify.source.isa import PORTABLE, Isa
from tokitai_verify.storage import Shelf, code_digest, digest


def _exhaust(graph: Rewriter, rules: Sequence[Rule], numerics: str) -> None:
    """Each rule shrinks the graph or its cost, or moves a transposition on, so this ends."""

    @cache
    def allowed(domain: Domain) -> list[Rule]:
        return [rule for rule in rules if _permits(domain, rule.equation, numerics)]

    def fire(node: Node) -> str | None:
        for rule in allowed(graph.draft.types[node.name].domain):
            if result := rule.apply(match := graph.match(node, rule.equation)):
                graph.commit(rule.name, match, result)
                return result
        return None

    before = -1
    while before < len(graph.rewrites):
        before = len(graph.rewrites)
        for node in graph.live():
            name: str | None = node.name
            while name and graph.readers[name]:
                name = fire(graph.draft[name])
    for node in graph.live() if graph.chooser.explains else ():
        domain = graph.draft.types[node.name].domain
        for rule in (rule for rule in rules if rule not in allowed(domain)):
            if rule.equation and graph.would_fire(graph.match(node, rule.equation), rule.apply):
                graph.chooser.decline(node, rule.name, *lacking(rule.equation, domain, numerics))


def _permits(domain: Domain, equation: str | None, numerics: str) -> bool:
    return not equation or bool(contract_of(EQUATIONS[equation], domain, numerics))


def share(graph: Rewriter) -> None:
    """Each op is applied to the same operands once."""
    first: dict[tuple[Op, tuple[str, ...]], str] = {}
    for node in graph.live():
        node = graph.draft[node.name]
        if (name := first.setdefault((node.op, node.args), node.name)) != node.name:
            graph.commit("share", graph.match(node), name)


def on_covers(graph: Rewriter, source: Graph) -> None:
    """Restrictions move towards the inputs and gluings towards the outputs, so this ends."""
    gluer, before = Gluer(graph, Gluings(source, graph.draft)), -1
    # These two go by how the program was traced, which sharing would blur.
    reuse_checks(graph, gluer.gluings)
    for node in reversed(graph.live()):
        if isinstance(node.op, Coverwise) and graph.readers[node.name]:
            gluer.coverwise(graph.draft[node.name], node.op)
    share(graph)
    while before < len(graph.rewrites):
        before = len(graph.rewrites)
        inwards(graph, gluer)
        if before == len(graph.rewrites):
            gluer.outwards()


def plan(
    graph: Graph,
    numerics: str,
    isa: Isa | None,
    policy: Policy = DEFAULT,
    device: Device | None = None,
    first: tuple[Rewrite, ...] = (),
    chooser: Chooser | None = None,
) -> Proposal:
    """Given both a device and an instruction set, each node gets kernels for either.

    `first` is what a user's rules have made of the graph. A `chooser` is for reading its notes.
    """
    chooser = chooser or Chooser(policy, graph.sizes)
    rewriter = Rewriter(graph, None if device else isa, chooser)
    for rewrite in first:
        rewriter.replay(rewrite)
    if has_covers(graph.nodes):
        on_covers(rewriter, graph)
    share(rewriter)
    _exhaust(rewriter, ALGEBRA, numerics)
    _exhaust(rewriter, PRECISION, numerics)
    _exhaust(rewriter, () if device else FOR_A_CPU, numerics)
    share(rewriter)
    Fusion(rewriter, bool(device)).run()

    def launch(node: Node) -> Launch:
        draft, facts = rewriter.draft, graph.size_facts
        on_gpu = gpu_variants(draft, node, numerics, device, chooser, facts) if device else ()
        on_cpu = variants(draft, node, numerics, isa, chooser, facts) if isa else ()
        return Launch(node.name, on_gpu + on_cpu)

    launched = (node for node in rewriter.live() if not node.op.driver)
    computed = (node for node in launched if node.op.locality not in ("given", "view"))
    screens = tuple(spread(stages, device) for stages in screens_for(graph)) if device else ()
    name = (isa or PORTABLE).name
    parts = (
        Part(
            ring, longest, plan(product_in(ring, longest), "exact", isa, replace(policy, trials=()))
        )
        for ring, longest in parts_of(rewriter).items()
    )
    return Proposal(name, (*rewriter.rewrites,), (*map(launch, computed),), screens, (*parts,))


def propose(
    graph: Graph,
    numerics: str,
    isa: Isa | None,
    policy: Policy = DEFAULT,
    device: Device | None = None,
    first: tuple[Rewrite, ...] = (),
) -> Proposal:
    shelf, options = Shelf("plans"), (isa, isa and isa.fuses, policy, device and device.name)
    # A rule is Python, so no digest of its text would tell what it does. Its uses do.
    used = encode(Proposal("", first, ()))
    key = digest(graph.digest, numerics, repr(options), used, code_digest("."))
    if (stored := shelf.get(key)) is None:
        planned = plan(graph, numerics, isa, policy, device, first)
        shelf.put(key, stored := encode(with_in_place(planned, graph)))
    # Even a fresh plan is decoded, so the checker sees exactly what a saved one will hold.
    return decode(stored, Proposal, STORED_CLASSES)
