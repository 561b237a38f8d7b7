"""Why a plan is as it is. The planner is run again, and this time asked for its notes.

They are shown only if it comes to the very proposal that was admitted.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

from tokitai_verify.algebra.codec import encode
from tokitai_verify.algebra.expr import Const, is_true, substitute
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.layers import Decomposition
from tokitai_verify.algebra.text import text
from tokitai_verify.checker.derivation import Derivation
from tokitai_verify.checker.lowering import Pass, passes
from tokitai_verify.checker.proposal import Proposal, Rewrite, Variant
from tokitai_verify.errors import InputError
from tokitai_verify.graph.graph import Graph, Node
from tokitai_verify.kernel.devices import DEVICES
from tokitai_verify.kernel.grid import Boxes
from tokitai_verify.kernel.ir import Kernel
from tokitai_verify.kernel.text import kernel_text
from tokitai_verify.producers.choices import TYPICAL_SIZE, Candidate, Chooser, Policy, Taken
from tokitai_verify.producers.cost import INSTRUCTION, Cost
from tokitai_verify.producers.in_place import with_in_place
from tokitai_verify.producers.planner import plan
from tokitai_verify.producers.schedules.build import cuts_of
from tokitai_verify.producers.sites import names_in
from tokitai_verify.runtime.tasks import Tasks, arguments, bytes_at
from tokitai_verify.source.isa import ISAS

_MOST_BYTES = 2**32

Facts = dict[str, Any]


@dataclass(frozen=True)
class Planning:
    """What the planner was given, and what it made."""

    graph: Graph
    numerics: str
    target: str
    policy: Policy
    first: tuple[Rewrite, ...]
    proposal: Proposal
    derivation: Derivation

    @cached_property
    def constants(self) -> set[str]:
        """The nodes that only the first call computes."""
        tasks = Tasks(self.derivation, defaultdict[str, Any](object))
        return {name for name, value in tasks.numbers.items() if value in tasks.lasting}

    def again(self) -> tuple[Proposal, Chooser] | None:
        """The proposal, with the tiles of its kernels, and the notes; if it is the planner's."""
        chooser = Chooser(self.policy, self.graph.sizes, explains=True)
        isa = None if self.target in DEVICES else ISAS[self.proposal.isa]
        device = DEVICES.get(self.derivation.device or self.target)
        made = plan(self.graph, self.numerics, isa, self.policy, device, self.first, chooser)
        same = encode(with_in_place(made, self.graph)) == encode(self.proposal)
        return (made, chooser) if same else None


def sizes_in(graph: Graph, given: Mapping[str, Any]) -> dict[str, int]:
    """The sizes that a user names, by the names of their variables."""
    if not isinstance(given, Mapping):
        raise InputError(f"sizes are given as a dict by name, not as a {type(given).__name__}")
    known = {size.name: size for size in graph.sizes}
    for name, value in given.items():
        if (size := known.get(name)) is None:
            raise InputError(
                f"there is no size {name!r}; the program has {', '.join(known) or 'none'}"
            )
        if not (isinstance(value, Integral) and size.min <= int(value) <= size.max):
            wanted = f"a whole number from {size.min} to {size.max}"
            raise InputError(f"the size {name} must be {wanted}, not {value!r}")
    return {known[name].var.name: int(value) for name, value in given.items()}


def _filled(graph: Graph, given: dict[str, int]) -> dict[str, int]:
    """The other sizes are typical, or smaller if a value would then be beyond any memory."""
    for usual in (TYPICAL_SIZE, 100, 10, 1):
        sizes = {s.var.name: max(s.min, min(usual, s.max)) for s in graph.sizes} | given
        if all(bytes_at(type, sizes) <= _MOST_BYTES for type in {*graph.types.values()}):
            break
    return sizes


def _cut(cut: Decomposition) -> Facts:
    return {"layer": cut.layer, "reconstruction": cut.reconstruction, "text": str(cut)}


class _Explainer:
    def __init__(self, planning: Planning, given: Mapping[str, Any], threads: int) -> None:
        self.planning, self.threads, self.graph = planning, threads, planning.derivation.graph
        blank = Chooser(planning.policy, planning.graph.sizes)
        self.sizes = _filled(planning.graph, sizes_in(planning.graph, given))
        self.proposal, self.chooser = planning.again() or (planning.proposal, blank)
        self.known = self.chooser is not blank
        self.kernels: dict[int, tuple[int, Kernel]] = {}

    def candidate(self, candidate: Candidate) -> Facts:
        return {
            "name": candidate.name,
            "weighted": float(self.planning.policy.weights.of(candidate.cost)),
            "cost": {name: float(amount) for name, amount in asdict(candidate.cost).items()},
            "decompositions": [*map(_cut, candidate.cuts)],
        }

    def cuts(
        self, node: Node, variant: Variant, sizes: Mapping[str, int]
    ) -> Iterator[Decomposition]:
        kernel = variant.kernel
        given, most = arguments(variant, node, sizes, self.threads)
        named = dict(zip(kernel.stages.sizes, map(Const, given), strict=True))
        yield from (replace(cut, extent=substitute(cut.extent, named)) for cut in cuts_of(kernel))
        if not kernel.device and len((boxes := Boxes(kernel, given, most)).parts) > 1:
            yield boxes

    def launch(self, node: Node, step: Pass, sizes: Mapping[str, int]) -> Facts:
        kernel, split = step.variant.kernel, step.variant.split
        uses = (*(split.uses if split else ()), *step.variant.uses)
        return {
            "kernel": self.kernels.setdefault(id(kernel), (len(self.kernels), kernel))[0],
            "schedule": kernel.name,
            "makes": str(step.type),
            "equations": [*dict.fromkeys(use.equation for use in uses)],
            "decompositions": [*map(_cut, self.cuts(node, step.variant, sizes))],
        }

    def plain_cost(self, node: Node, steps: list[Pass]) -> Cost:
        types, sizes = self.graph.types, self.sizes
        kept = sum(bytes_at(step.type, sizes) for step in steps[:-1])
        moved = sum(bytes_at(types[name], sizes) for name in {node.name, *node.args})
        work = sum(
            evaluate(step.variant.work, sizes) for step in steps if not step.variant.kernel.device
        )
        return Cost(work * INSTRUCTION, moved + 2 * kept, kept)

    def variant(self, node: Node, variant: Variant, taken: Taken | None) -> Facts:
        steps = list(passes(node.name, self.graph.types[node.name], variant))
        found = Candidate(variant.kernel.name, self.plain_cost(node, steps))
        if taken:
            cost = taken.product.cost(taken.way, taken.at(self.sizes))
            cuts = (taken.product.digits,) if taken.way.family == "words" else ()
            found = Candidate(taken.product.title(taken.way), cost, cuts)
        return self.candidate(found) | {
            "when": None if is_true(variant.when) else text(variant.when),
            "device": variant.kernel.device or "cpu",
            "tuned": bool(taken and taken.tuned),
            "launches": [self.launch(node, step, self.sizes) for step in steps],
        }

    def role(self, node: Node) -> str:
        if node.op.driver or node.demands:
            return "driver" if node.op.driver else "guard"
        return "constant" if node.name in self.planning.constants else "launch"

    def node(self, node: Node, variants: tuple[Variant, ...]) -> Facts:
        notes = {id(taken.variant): taken for taken in self.chooser.taken.get(node.name, ())}
        runs = next((n for n, v in enumerate(variants) if evaluate(v.when, self.sizes)), 0)
        others = []
        if variants and (taken := notes.get(id(variants[runs]))):
            product, extents = taken.product, taken.at(self.sizes)
            ways = product.near(taken.way)
            others = [Candidate(product.title(way), product.cost(way, extents)) for way in ways]
        # The two opens of a check are no cover.
        own = (value for op in node.op.members if not op.is_check for value in vars(op).values())
        return {
            "name": node.name,
            "op": " of ".join(names_in(node.op)),
            "role": self.role(node),
            "operands": [str(self.graph.types[arg]) for arg in node.args],
            "type": str(self.graph.types[node.name]),
            "span": node.span,
            "decompositions": [_cut(x) for x in own if isinstance(x, Decomposition)],
            "runs": runs if variants else None,
            "variants": [self.variant(node, v, notes.get(id(v))) for v in variants],
            "alternatives": sorted(map(self.candidate, others), key=lambda x: x["weighted"]),
        }

    def facts(self) -> Facts:
        planning, chooser = self.planning, self.chooser
        launches = {launch.node: launch.variants for launch in self.proposal.launches}
        shown = (n for n in self.graph.nodes if n.name in launches or n.op.driver or n.demands)
        nodes = [self.node(node, launches.get(node.name, ())) for node in shown]
        return {
            "numerics": planning.numerics,
            "target": planning.target,
            "isa": None if planning.target in DEVICES else self.proposal.isa,
            "threads": self.threads,
            "weights": planning.policy.weights.name if self.known else None,
            "sizes": {size.name: self.sizes[size.var.name] for size in planning.graph.sizes},
            "graph": {"before": str(planning.graph), "after": str(self.graph)},
            "rewrites": [
                {"rule": step.rule, "span": step.span, "laws": step.conditions}
                for step in planning.derivation.steps
            ],
            "choices": [
                {
                    "question": choice.question,
                    "span": choice.node.span,
                    "chosen": choice.chosen.name,
                    "candidates": [*map(self.candidate, choice.candidates)],
                }
                for choice in chooser.choices.values()
            ],
            "declined": [
                {"rule": x.rule, "span": x.node.span, "reason": x.reason, "missing": x.missing}
                for x in chooser.declined.values()
            ],
            "nodes": nodes,
            "parts": [
                {"domain": part.domain, "schedules": [*dict.fromkeys(_schedules(part.proposal))]}
                for part in self.proposal.parts
            ],
            "kernels": [
                {"schedule": kernel.name, "stages": str(kernel.stages), "text": kernel_text(kernel)}
                for _, kernel in self.kernels.values()
            ],
        }


def _schedules(proposal: Proposal) -> Iterator[str]:
    for variant in (variant for launch in proposal.launches for variant in launch.variants):
        earlier = (each.variant for each in variant.split.temporaries) if variant.split else ()
        yield " then ".join(each.kernel.name for each in (*earlier, variant))


def facts_of(planning: Planning, sizes: Mapping[str, Any], threads: int) -> Facts:
    return _Explainer(planning, sizes, threads).facts()
