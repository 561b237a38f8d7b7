"""The only door to an executable."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokitai_verify.checker.obligation import Obligation
from tokitai_verify.checker.plan import Derivation, derive
from tokitai_verify.checker.proposal import Proposal
from tokitai_verify.diagnosis import explained
from tokitai_verify.errors import UnprovedError
from tokitai_verify.graph.graph import Model
from tokitai_verify.ledger import DISCHARGING, Entry, Ledger
from tokitai_verify.provers.discharge import Counterexample, Effort, discharge, key_of, provers_of


@dataclass(frozen=True)
class Admitted:
    """Made by `admit` alone, and the one thing that the runtime builds from."""

    model: Model
    derivation: Derivation
    ledger: Ledger


def admit(model: Model, proposal: Proposal, numerics: str, effort: Effort) -> Admitted:
    """Derive the obligations from the proposal itself, and find each of them in the ledger."""
    effort.progress("checking", 0, 0)
    derivation = derive(model.graph, proposal, numerics)
    try:
        entries = discharge(derivation.obligations, effort)
    except Counterexample as found:
        raise explained(found, model, derivation, numerics) from None
    _audit(derivation.obligations, entries)
    return Admitted(
        model, derivation, Ledger(model.graph.digest, numerics, entries, derivation.steps)
    )


def _audit(obligations: Sequence[Obligation], entries: Sequence[Entry]) -> None:
    if not obligations:
        raise UnprovedError("the plan has no obligations, so nothing would be shown of it")
    discharged = {entry.key for entry in entries if entry.level in DISCHARGING}
    for obligation in obligations:
        if discharged.isdisjoint(key_of(obligation, prover) for prover in provers_of(obligation)):
            raise UnprovedError(
                f"the ledger has no discharging entry for [{obligation.kind}] {obligation.claim}"
            )
