"""From rules to their verdicts."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from numbers import Real
from string import digits

from tokitai_verify.defaults import RULE_TIMEOUT
from tokitai_verify.errors import InputError, UnprovedError
from tokitai_verify.provers import lean, lean_goals
from tokitai_verify.provers.discharge import Effort
from tokitai_verify.provers.lean_goals import Faults
from tokitai_verify.rulebook.instances import IMPOSSIBLE, Inapplicable, domains_of, require_stated
from tokitai_verify.rulebook.language import RING, Rule, domains_named
from tokitai_verify.rulebook.proof_files import read_proofs
from tokitai_verify.rulebook.trial import BY_HAND, Provers, Trial
from tokitai_verify.rulebook.verdicts import INAPPLICABLE, Finding, RuleVerdict


def _asking(prove: Callable[[list[str]], Faults], texts: Iterable[str | None]) -> Faults:
    """Without Lean, the verdicts that do not need it still stand."""
    wanted = list(dict.fromkeys(filter(None, texts)))
    try:
        return prove(wanted) if wanted else {}
    except UnprovedError as error:
        return dict.fromkeys(wanted, str(error))


class _Hearing:
    """One rule in all its domains. Making one takes it as far as z3 goes in the ring."""

    def __init__(self, rule: Rule, chosen: Sequence[str] | None, provers: Provers) -> None:
        start, self.rule, own = time.perf_counter(), rule, domains_of(rule)
        self.names = tuple(chosen or own)
        self.trials: dict[str, Trial] = {}
        self.excuses: dict[str, str] = {}
        for name in self.names:
            try:
                self.trials[name] = Trial(rule, name, provers)
            except Inapplicable as reason:
                self.excuses[name] = str(reason)
        self.fails = () if chosen else rule._fails
        usual = tuple(name for name in self.trials if name not in self.fails)
        self.holds = tuple(chosen or rule._holds or usual)
        self._check_claims(fixed=RING not in own)
        self.faults: dict[str, str] = {}
        self._read_proofs(provers.effort)
        if ring := self.trials.get(RING):
            ring.with_z3()
        self.seconds = time.perf_counter() - start

    def in_the_other_domains(self) -> None:
        start, hopeless = time.perf_counter(), dict[str, str]()
        for name, trial in self.trials.items():
            if name != RING:
                trial.with_z3(
                    hopeless.get(family := name.rstrip(digits), ""), self.trials.get(RING)
                )
                if trial.timed_out and not trial.counterexample:
                    hopeless.setdefault(family, name)
        self.seconds += time.perf_counter() - start

    def _check_claims(self, fixed: bool) -> None:
        name, own = self.rule.name, domains_of(self.rule)
        if not self.trials:
            if impossible := [said for said in self.excuses.values() if IMPOSSIBLE in said]:
                raise InputError(f"rule {name}: {impossible[0]}")
            require_stated(self.rule)
        for domain in (*self.holds, *self.fails) if self.trials else self.names:
            if fixed and domain not in own:
                raise InputError(
                    f"rule {name} gives each tensor a domain, so it is judged in "
                    f"{' and '.join(own)}, and not in {domain}"
                )
            if domain in self.excuses:
                raise InputError(f"rule {name} does not apply in {domain}: {self.excuses[domain]}")
        if not self.holds:
            raise InputError(f"rule {name} is claimed in no domain")

    @property
    def open(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if not trial.counterexample]

    def _read_proofs(self, effort: Effort) -> None:
        """They come before z3, which would only spend its time limit on the same goals again."""
        for file, source in read_proofs(self.rule).items():
            texts = (need.statement for trial in self.open for need in trial.needs)
            bind = partial(lean_goals.by_file, source=source, installs=effort.installs)
            faults = _asking(bind, texts)
            for trial in self.open:
                trial.credit(faults, BY_HAND)
            said = {text: f"{file.name}: {fault}" for text, fault in faults.items() if fault}
            self.faults = said | self.faults

    def verdict(self) -> RuleVerdict:
        findings = {
            name: self.trials[name].finding(self.faults)
            if name in self.trials
            else Finding(INAPPLICABLE, reason=self.excuses[name])
            for name in self.names
        }
        rule = self.rule
        return RuleVerdict(rule.name, rule._span, findings, self.holds, self.fails, self.seconds)


def _by_tactics(hearings: Sequence[_Hearing], ring: bool, tried: Faults, effort: Effort) -> None:
    """First the lemmas that z3 has found. A goal's whole statement is tried if those fail."""
    trials = {h: [t for t in h.open if (t.name == RING) == ring] for h in hearings}
    for by_lemmas in (True, False):
        start, wanted = time.perf_counter(), {}
        for hearing, own in trials.items():
            needs = (need for trial in own for need in trial.needs)
            texts = (t for need in needs for t in need.lemmas * by_lemmas or (need.statement,))
            wanted[hearing] = [text for text in texts if text and text not in tried]
        every = [text for texts in wanted.values() for text in texts]
        tried |= _asking(lambda texts: lean_goals.by_tactics(texts, effort.installs), every)
        share = (time.perf_counter() - start) / max(len(every), 1)
        for hearing, own in trials.items():
            hearing.seconds += share * len(wanted[hearing])
            hearing.faults = {t: fault for t, fault in tried.items() if fault} | hearing.faults
            for trial in own:
                trial.credit(tried, lean.NAME)


def judged(
    rules: Sequence[Rule], domains: Sequence[str] | None, effort: Effort
) -> list[RuleVerdict]:
    """`domains`, if given, are all that is judged, and are claimed whatever the rules say."""
    timeout: object = effort.timeout
    if not (isinstance(timeout, Real) and float(timeout) > 0):
        raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}")
    try:
        return _judged(rules, domains, effort)
    except RecursionError:
        raise InputError("a rule's ops are nested too deeply to follow") from None


def _judged(
    rules: Sequence[Rule], domains: Sequence[str] | None, effort: Effort
) -> list[RuleVerdict]:
    provers, hearings, tried = Provers(effort), [], Faults()
    with closing(provers.oracle):
        for done, rule in enumerate(rules):
            effort.progress("tracing", done, len(rules))
            hearings.append(_Hearing(rule, domains, provers))
        _by_tactics(hearings, True, tried, effort)
        for done, hearing in enumerate(hearings):
            effort.progress("judging", done, len(rules))
            hearing.in_the_other_domains()
    _by_tactics(hearings, False, tried, effort)
    return [hearing.verdict() for hearing in hearings]


def chosen_domains(domains: object) -> tuple[str, ...] | None:
    if domains is not None and not domains_named(domains, "domains"):
        raise InputError("domains names no domain")
    return None if domains is None else domains_named(domains, "domains")


def check_rule(
    rule: Rule, *, domains: str | None = None, timeout: float = RULE_TIMEOUT
) -> RuleVerdict:
    """A rule's verdict in each domain; or in just these, such as `"signed reals"`."""
    if not isinstance(rule, Rule):
        raise InputError(f"check_rule takes a @tv.rule, not a {type(rule).__name__}")
    return judged([rule], chosen_domains(domains), Effort(timeout))[0]
