"""Evidence for the rules that transforms have applied: proofs, or failing those, tests."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing

from tokitai_verify.algebra.codec import decode, encode
from tokitai_verify.checker.claims import Claim
from tokitai_verify.checker.derivatives import Stated, stated
from tokitai_verify.checker.proposal import STORED_CLASSES, Proof, Proposal
from tokitai_verify.graph.graph import Model
from tokitai_verify.graph.registry import REGISTRY
from tokitai_verify.ledger import Entry
from tokitai_verify.producers.proofs.sifting import searched
from tokitai_verify.provers.discharge import Effort, Oracle
from tokitai_verify.rule_trials import Trial
from tokitai_verify.storage import Shelf, code_digest, digest


def _proof(trial: Trial, claim: Claim, oracle: Oracle) -> Proof:
    """z3's counterexample to a step may be none to the rule, so it is replayed as a lead."""
    shelf, said = Shelf("plans"), (claim.statement.when, claim.first, claim.second, *claim.facts)
    key = digest("rule", code_digest("."), *(each.digest for each in said))
    if (stored := shelf.get(key)) is None:
        if not (proof := searched(claim, oracle, trial.follow)):
            return ()
        shelf.put(key, stored := encode(Proposal("", (), (), proofs=(proof,))))
    return decode(stored, Proposal, STORED_CLASSES).proofs[0]


def proofs_for(model: Model, effort: Effort) -> tuple[Proof, ...]:
    """One for each claim, or an empty one. A rule that is seen to be wrong is refuted here."""
    proofs, rules = list[Proof](), stated(model.graph)
    users = {REGISTRY.of(mark.op).name for mark in model.marks}
    with closing(Oracle(effort.timeout)) as oracle:
        for done, rule in enumerate(rules):
            effort.progress("differentiating", done, len(rules))
            trial = Trial(model, rule)
            proofs += (own := [_proof(trial, claim, oracle) for _, claim in rule.claims])
            if rule.obstacle or not all(own):
                trial.run()
            elif rule.use.name in users:  # no claim is made where a body's op is at a kink
                _ = trial.agreements
    return tuple(proofs)


def tested(model: Model, rules: Sequence[Stated]) -> Iterator[Entry]:
    """None of these discharges anything."""
    for rule in rules:
        start, count = time.perf_counter(), Trial(model, rule).run()
        peer = "a loop over the batch" if rule.use.kind == "vmap" else "finite differences"
        claim = f"the {rule.use.kind} of {rule.use.name} agrees with {peer} at {count} inputs"
        key, seconds = digest(rule.use.kind, rule.use.graph.digest), time.perf_counter() - start
        yield Entry(key, rule.kind, claim, rule.span, "tested", "a corpus", seconds)
