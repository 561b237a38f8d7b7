"""From a program or a saved file to a plan that suits the options and this machine."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokitai_verify.algebra.codec import TOO_LARGE
from tokitai_verify.algebra.domains import Domain
from tokitai_verify.checker.proposal import Rewrite
from tokitai_verify.defaults import DEFAULT_TIMEOUT
from tokitai_verify.errors import InputError, RefutedError, ToolchainError, UnprovedError
from tokitai_verify.frontend.programs import model_of
from tokitai_verify.graph.custom import Opaque
from tokitai_verify.graph.graph import Model
from tokitai_verify.handwritten import proving
from tokitai_verify.handwritten.language import Handwritten
from tokitai_verify.kernel.devices import DEVICES, Device
from tokitai_verify.plan import ALL_ON_CPU, Options, Plan
from tokitai_verify.planfile import is_saved_plan, read_plan
from tokitai_verify.producers import records
from tokitai_verify.producers.choices import DEFAULT, Policy
from tokitai_verify.producers.cost import weights_named
from tokitai_verify.producers.planner import propose
from tokitai_verify.progress import bar_if_slow
from tokitai_verify.provers.discharge import Effort, cores
from tokitai_verify.rulebook.firing import listed_rules, rewrites_by
from tokitai_verify.rulebook.language import Rule
from tokitai_verify.runtime.gpu.device import any_gpu
from tokitai_verify.signatures import KeyFile
from tokitai_verify.source import isa

_YOUNG_OBJECTS = 50_000


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Expressions are many and live long, so Python's collector would take a fifth of the time."""
    young, *older = gc.get_threshold()
    if raised := 0 < young < _YOUNG_OBJECTS:
        gc.set_threshold(_YOUNG_OBJECTS, *older)
    try:
        yield
    finally:
        if raised:
            gc.set_threshold(young, *older)


def device_for(target: str, absent: Callable[[ToolchainError], object] = str) -> Device | None:
    """The GPU that a target asks kernels for, here. `absent` is told why `auto` has none."""
    try:
        return any_gpu().device if target == "auto" else DEVICES.get(target)
    except ToolchainError as error:
        absent(error)
        return None


def tuning_for(options: Options, domains: Iterable[Domain]) -> tuple[records.Record, ...]:
    if options.target in (*DEVICES, "reference") or not options.policy.tuned:
        return ()
    threads, weights = int(options.threads or cores()), options.policy.weights.name
    return records.stored(isa.chosen(), threads, weights, (domain.name for domain in domains))


def planned(model: Model, options: Options, first: tuple[Rewrite, ...] = ()) -> Plan:
    options.effort.progress("planning", 0, 0)
    if options.target == "reference":
        return Plan(model, None, options)
    reasons: list[object] = []
    if opaque := next((node for node in model.graph.live if isinstance(node.op, Opaque)), None):
        reason = f"{opaque.span}: {opaque.op} is not proved, and only what is proved runs on a GPU"
        if options.target in DEVICES:
            raise InputError(f"{reason}; it has no kernel for {options.target}")
        reasons, options = [reason] * (options.target == "auto"), replace(options, target="cpu")
    vectors = None if options.target in DEVICES else isa.chosen()
    device = device_for(options.target, reasons.append)
    if options.rules:
        first = rewrites_by(options.rules, model.graph, options.numerics, options.effort)

    def under(policy: Policy) -> Plan:
        try:
            proposal = propose(model.graph, options.numerics, vectors, policy, device, first)
        except RecursionError:
            raise InputError(TOO_LARGE) from None
        return Plan(model, proposal, replace(options, policy=policy), first=first)

    policy = options.policy
    domains = {type.domain for type in model.graph.types.values()}
    if policy.way is None:
        policy = replace(policy, records=tuning_for(options, domains))
    try:
        plan = under(policy)
    except (RefutedError, UnprovedError):
        if not policy.records:
            raise
        # A record can cost speed, but not a plan.
        plan = under(replace(policy, records=()))
    plan.ledger.fallbacks.extend(f"{ALL_ON_CPU}: {reason}" for reason in reasons)
    return plan


def _suits(plan: Plan) -> bool:
    """Whether it is what would be planned here; for a signed one, just whether it can run here."""
    target, proposal = plan._options.target, plan._proposal
    if proposal is None or target in DEVICES:
        return True
    if plan._signer:
        return isa.ISAS[proposal.isa] in isa.available()
    device = device_for(target)
    return proposal.isa == isa.chosen().name and (not device or device.name == plan.ledger.device)


@_collecting_seldom()
def reopened(
    path: Path,
    options: Options,
    *,
    as_saved: bool = False,
    keep_target: bool = False,
    trust: KeyFile | None = None,
) -> Plan:
    """Prove what the file holds. Then plan afresh, unless it suits the options and machine."""
    saved = read_plan(path, trust)
    stored = replace(options, target=saved.target, numerics=saved.numerics)
    plan = Plan(saved.model, saved.proposal, stored, saved.signer)
    saved.check_copies(plan._sources(), plan.ledger)
    # A plan that is exact is also right over the reals, so reopening never weakens a claim.
    numerics = "exact" if "exact" in (saved.numerics, options.numerics) else "real"
    target = saved.target if keep_target and saved.proposal else options.target
    wanted = replace(options, target=target, numerics=numerics)
    steered = options.rules or options.policy != DEFAULT
    if as_saved or (wanted == stored and _suits(plan) and not steered):
        return plan
    if proving.is_handwritten(plan):
        return proving.moved(plan, wanted)
    # The uses of a user's rules come first, and their proofs serve any target.
    rewrites = saved.proposal.rewrites if saved.proposal and numerics == saved.numerics else ()
    count = max((n for n, each in enumerate(rewrites, 1) if each.lemmas), default=0)
    try:
        return planned(saved.model, wanted, rewrites[:count])
    except UnprovedError as error:
        if not saved.signer:
            raise
        on_cpu = saved.target not in DEVICES
        vectors = f" with {saved.proposal.isa}" if saved.proposal and on_cpu else ""
        raise UnprovedError(
            f"{path} is signed for {saved.target}{vectors} and {saved.numerics} numerics, and any "
            f"other plan must be proved: {error}"
        ) from error


@_collecting_seldom()
def proved(
    program: Any, options: Options, *, keep_target: bool = False, trust: KeyFile | None = None
) -> Plan:
    """A plan that is admitted, and not yet built. `keep_target` is for a saved plan's own."""
    if is_saved_plan(program):
        return reopened(Path(program), options, keep_target=keep_target, trust=trust)
    if trust is not None:
        raise InputError(f"only a .tkplan can be signed, and so trusted; {program} is not one")
    if isinstance(program, Handwritten):
        return proving.proved(program, options, keep_target)
    return planned(model_of(program), options)


@_collecting_seldom()
def built(plan: Plan) -> Plan:
    _ = plan._executable
    if plan._options.mode == "research":
        plan._research()
    return plan


def compile(
    program: Any,
    *,
    target: str | None = None,
    numerics: str = "real",
    threads: int | None = None,
    mode: str = "fast",
    timeout: float = DEFAULT_TIMEOUT,
    rules: Sequence[Rule] = (),
    weights: str = "balanced",
    allow_unproved: bool = False,
) -> Plan:
    """Optimise, prove and build a `@tv.program`, an `onnx.ModelProto` or a program's file.

    The target is by default the CPU, or a saved plan's own. Opaque ops need `allow_unproved`.
    """
    with bar_if_slow() as bar:
        effort = Effort(timeout, progress=bar)
        options = Options("cpu" if target is None else target, numerics, threads, mode, effort)
        options = replace(options, rules=listed_rules(rules), policy=Policy(weights_named(weights)))
        options = replace(options, allow_unproved=allow_unproved is True)
        return built(proved(program, options, keep_target=target is None))


def load_plan(
    path: str | os.PathLike[str],
    *,
    threads: int | None = None,
    mode: str = "fast",
    timeout: float = DEFAULT_TIMEOUT,
    trust: KeyFile | None = None,
) -> Plan:
    """Open a saved plan. Its obligations are derived again, and its source is printed again.

    They are proved again too, unless the public key in the file `trust` signed it.
    """
    with bar_if_slow() as bar:
        options = Options(threads=threads, mode=mode, effort=Effort(timeout, progress=bar))
        return built(reopened(Path(path), options, keep_target=True, trust=trust))
