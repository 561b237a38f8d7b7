"""The only door to an executable."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tokitai_verify.checker.derivation import Derivation
from tokitai_verify.checker.obligation import Obligation
from tokitai_verify.checker.plan import derive
from tokitai_verify.checker.proposal import Proposal
from tokitai_verify.diagnosis import explained
from tokitai_verify.errors import RefutedError, TokitaiError, UnprovedError
from tokitai_verify.graph.graph import Model
from tokitai_verify.ledger import DISCHARGING, SIGNATURE, Entry, Ledger
from tokitai_verify.provers.constants import check
from tokitai_verify.provers.discharge import Counterexample, Effort, discharge, key_of, provers_of
from tokitai_verify.storage import digest


@dataclass(frozen=True)
class Admitted:
    """Made by `admit` alone, and the one thing that the runtime builds from."""

    model: Model
    derivation: Derivation
    ledger: Ledger

    def parts(self) -> dict[str, "Admitted"]:
        """The programs that its drivers call. Their obligations were among its own."""
        parts = self.derivation.parts.items()
        return {name: Admitted(Model(graph, {}), own, self.ledger) for name, (graph, own) in parts}


@dataclass(frozen=True)
class Refusal:
    """How far `admit` came. Its error carries this as `refusal`, for reports."""

    model: Model
    derivation: Derivation | None = None
    obligation: Obligation | None = None
    false: bool = False
    """Whether that obligation was refuted, and not merely left open."""

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        """An error that leaves its process takes no weights with it."""
        return type(None), ()


@contextmanager
def _refusing(model: Model, derivation: Derivation | None = None) -> Iterator[None]:
    try:
        yield
    except TokitaiError as error:
        # An error that words a counterexample is raised while that is handled.
        failed = getattr(error, "obligation", getattr(error.__context__, "obligation", None))
        vars(error)["refusal"] = Refusal(model, derivation, failed, isinstance(error, RefutedError))
        raise


Explain = Callable[[Counterexample, Model, Derivation, str], TokitaiError]


def admit(
    model: Model,
    proposal: Proposal,
    numerics: str,
    effort: Effort,
    signer: str | None = None,
    explain: Explain = explained,
    allow_unproved: bool = False,
) -> Admitted:
    """Derive the obligations from the proposal itself, and find each of them in the ledger.

    `signer` is a key that the user trusts, and that was seen to have signed this very model,
    proposal and numerics. Its word then stands in for the provers'. `explain` words a refusal.
    """
    effort.progress("checking", 0, 0)
    with _refusing(model):
        derivation = derive(model.graph, proposal, numerics)
    weak = [f"{n.span}: {n.op} is tested at best, and never proved" for n in derivation.unproved]
    for rule in derivation.unshown:
        why = rule.obstacle or "no proof was found"
        weak.append(f"{rule.span}: the {rule.use.kind} of {rule.use.name} is only tested: {why}")
    if weak and not allow_unproved:
        raise UnprovedError(
            f"{weak[0]}; to run it all the same, give allow_unproved=True, or --allow-unproved"
        )
    if not (obligations := derivation.obligations):
        raise UnprovedError("the plan has no obligations, so nothing would be shown of it")
    if signer:
        entries = tuple(signed_entry(obligation, signer) for obligation in obligations)
    else:
        with _refusing(model, derivation):
            try:
                entries = discharge(obligations, effort)
            except Counterexample as found:
                raise explain(found, model, derivation, numerics) from None
        _audit(obligations, entries)
    entries += tuple(check(each, model.constants) for each in derivation.checks)
    ledger = Ledger(model.graph.digest, numerics, entries, derivation.steps)
    ledger = replace(ledger, device=derivation.device, degradations=derivation.degradations)
    return Admitted(model, derivation, ledger)


def signed_entry(found: Obligation, signer: str) -> Entry:
    word = f"{SIGNATURE} {signer}"
    return Entry(
        digest(found.digest, word), found.kind, found.claim, found.span, "axiom", word, 0.0
    )


def _audit(obligations: Sequence[Obligation], entries: Sequence[Entry]) -> None:
    discharged = {entry.key for entry in entries if entry.level in DISCHARGING}
    for obligation in obligations:
        if discharged.isdisjoint(key_of(obligation, prover) for prover in provers_of(obligation)):
            raise UnprovedError(
                f"the ledger has no discharging entry for [{obligation.kind}] {obligation.claim}"
            )
