"""One rule in one domain: a search for a counterexample, then for proofs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property

from tokitai_verify.algebra.expr import has_position
from tokitai_verify.checker.claims import Claim, obligations
from tokitai_verify.checker.obligation import Obligation, Query
from tokitai_verify.producers.proofs.search import Attempt, attempt
from tokitai_verify.provers import lean
from tokitai_verify.provers.discharge import Effort, Oracle, discharge
from tokitai_verify.provers.solver import Answer
from tokitai_verify.rulebook.goals import (
    Goal,
    Goals,
    for_any_elements,
    for_any_operators,
    has_folds,
    has_values,
    roots_of,
)
from tokitai_verify.rulebook.instances import (
    IMPOSSIBLE,
    Inapplicable,
    Instance,
    coverage,
    instances_of,
    numerics_of,
    traced_in,
)
from tokitai_verify.rulebook.language import RING, Rule
from tokitai_verify.rulebook.lean_text import Unspellable, of_claim, of_ring_query
from tokitai_verify.rulebook.refuting import Search
from tokitai_verify.rulebook.replaying import Counterexample, Replay
from tokitai_verify.rulebook.verdicts import Finding

BY_HAND = f"the user's proof in {lean.NAME}"
_FIRST_SAMPLES, _ALL_SAMPLES = 12, 240


class Provers:
    """z3, with a memory: domains and cases share many claims."""

    def __init__(self, effort: Effort) -> None:
        self.effort = Effort(effort.timeout, installs=effort.installs, transcript=effort.transcript)
        self.oracle = Oracle(effort.timeout)
        self.ask: Callable[[Query], Answer] = cache(self.oracle.ask)
        self.attempt: Callable[[Claim], Attempt] = cache(lambda claim: attempt(claim, self.oracle))


@dataclass
class Need:
    """A goal that is not yet shown."""

    search: Search
    goal: Goal
    reason: str = ""
    lemmas: tuple[str, ...] = ()
    """Propositions of Lean from which it follows, if z3 has found the way."""

    @cached_property
    def statement(self) -> str | None:
        try:
            return of_claim(self.goal.claim)
        except Unspellable:
            return None


class Trial:
    """Making one raises `Inapplicable` if the rule cannot be stated in the domain."""

    def __init__(self, rule: Rule, name: str, provers: Provers) -> None:
        self.rule, self.name, self.provers = rule, name, provers
        every = instances_of(rule, name)
        if not any(map(self._possible, every)):
            raise Inapplicable(f"{rule._span}: {IMPOSSIBLE}")
        self.instances = [x for x in every if self._possible(x) or self._possible(x, True)]
        self.searches = [
            Search(Replay(each.case, each.sides, numerics_of(name), each.alone))
            for each in self.instances
        ]
        pairs = zip(self.instances, self.searches, strict=True)
        self.needs = [Need(search, goal) for each, search in pairs for goal in each.goals]
        self._all = tuple(self.needs)
        self.evidence: dict[str, str] = {}
        """The prover of each obligation."""
        self.counterexample: Counterexample | None = None
        self.timed_out = False
        self._turns = 0
        self._sample(_FIRST_SAMPLES if all(each.goals for each in self.instances) else _ALL_SAMPLES)

    def _possible(self, instance: Instance, by_emptiness: bool = False) -> bool:
        """Where z3 cannot tell, each proof still shows that its own hypotheses can hold."""
        sides = instance.sides
        if not sides.tests and len(sides.facts) == len(sides.sizes):
            return True
        query = Goals(sides, numerics_of(self.name), instance.alone).possible(by_emptiness)
        return self.provers.ask(query).verdict != "vacuous"

    def _sample(self, total: int) -> None:
        """Until this many turns have been taken, and each case has had one."""
        count, alone = len(self.searches), self.instances[0].alone
        if alone:  # each of these turns tries thousands of elements
            total = total // (2 if self.rule._numbers else 6) * count
        while not self.counterexample and self._turns < max(total, count):
            lap, place = divmod(self._turns, count)
            self.counterexample = self.searches[place].sampled(lap if alone else lap + place)
            self._turns += 1

    @property
    def is_proved(self) -> bool:
        return not (self.counterexample or self.needs) and all(i.goals for i in self.instances)

    def with_z3(self, hopeless: str = "", ring: "Trial | None" = None) -> None:
        """`hopeless` is a narrower domain in which z3 has run out of time."""
        self.needs = [
            need for need in self.needs if self.counterexample or self._stays(need, hopeless, ring)
        ]

    def _stays(self, need: Need, hopeless: str, ring: "Trial | None") -> bool:
        goal, claim = need.goal, need.goal.claim
        text, on_values = f"{self.rule.name} in {self.name}: {goal.text}", has_values(claim.second)
        if on_values and not self.instances[0].alone and self._in_any_domain(text, claim):
            return False
        # An induction is long to find, and one in any ring serves each width and the reals.
        if ring and has_folds(*roots_of(claim)) and ring.has_shown(need.statement):
            self.evidence |= ring.evidence
            return False
        if hopeless and on_values:
            need.reason = f"z3 ran out of time in {hopeless}"
            self._sample(_ALL_SAMPLES)
            return True
        found = self.provers.attempt(claim)
        if goal.empty and any(answer.verdict == "vacuous" for answer in found.failures):
            claim = goal.empty if self.provers.attempt(goal.empty).proof else claim
            found = self.provers.attempt(claim)
        if not found.proof:
            self._refute(need, found)
            return True
        wanted = list(obligations("rule", text, claim, found.proof))
        self._enter(self._in_any_ring(need, wanted) if self.name == RING else wanted)
        return bool(need.lemmas)

    def _in_any_domain(self, text: str, claim: Claim) -> bool:
        query = for_any_operators(claim, traced_in(self.name).name)
        if query and self.provers.ask(query).verdict == "proved":
            self._enter([Obligation("rule", text, query)])
            return True
        moved = for_any_elements(claim) if has_position(claim.first, claim.second) else None
        if moved and (proof := self.provers.attempt(moved).proof):
            self._enter(list(obligations("rule", text, moved, proof)))
            return True
        return False

    def _enter(self, wanted: list[Obligation]) -> None:
        """The search has left its proofs in the cache."""
        for each, entry in zip(wanted, discharge(wanted, self.provers.effort), strict=True):
            self.evidence[each.digest] = entry.prover

    def _in_any_ring(self, need: Need, wanted: list[Obligation]) -> list[Obligation]:
        """z3 found the lemmas in one ring. Those that rest on no law it can show of them all."""
        kept, left = [], []
        for each in wanted:
            query = each.statement
            assert isinstance(query, Query)
            if has_values(query.goal, *query.hypotheses):
                query = replace(query, theory="free")
            if self.provers.ask(query).verdict == "proved":
                kept.append(replace(each, statement=query))
            else:
                left.append(query)
        folds = has_folds(*roots_of(need.goal.claim))
        whole = (need.statement,) if left and need.statement and not folds else ()
        need.lemmas = whole or tuple(map(of_ring_query, left))
        need.reason = "z3 shows it in i64 alone"
        return [] if whole else kept

    def _refute(self, need: Need, found: Attempt) -> None:
        search, claim, provers = need.search, need.goal.claim, self.provers
        self.counterexample = next(filter(None, map(search.from_model, found.failures)), None)
        self._sample(_ALL_SAMPLES)
        if not self.counterexample and has_folds(*roots_of(claim)):
            self.counterexample = search.at_fixed_sizes(
                claim, provers.oracle, provers.effort.timeout
            )
        said = (each.verdict for each in found.failures if each.verdict != "refuted")
        need.reason = next(said, "z3 found no proof")
        if " within " in need.reason:
            need.reason, self.timed_out = "z3 ran out of time", True

    def has_shown(self, statement: str | None) -> bool:
        return self.is_proved and any(statement == (need.statement or "") for need in self._all)

    def credit(self, faults: Mapping[str, str | None], prover: str) -> None:
        """Take the propositions that Lean has accepted."""

        def shown(texts: tuple[str | None, ...]) -> bool:
            if not texts or not all(text and faults.get(text, "") is None for text in texts):
                return False
            self.evidence |= dict.fromkeys(map(str, texts), prover)
            return True

        self.needs = [n for n in self.needs if not (shown((n.statement,)) or shown(n.lemmas))]

    def finding(self, faults: Mapping[str, str]) -> Finding:
        cases = tuple(filter(None, (str(each.case) for each in self.instances)))
        found = Finding(
            "proved", coverage(self.rule, self.instances), cases, any_rank=self.instances[0].alone
        )
        if self.counterexample:
            return replace(found, verdict="refuted", counterexample=self.counterexample)
        if not all(each.goals for each in self.instances):
            return replace(found, verdict="unknown", reason="the sides differ in domain or rank")
        if not self.needs:
            provers = tuple(sorted({*self.evidence.values()}, key=str.lower, reverse=True))
            return replace(found, provers=provers, obligations=len(self.evidence))
        first = self.needs[0]
        case = str(first.search.replay.case)
        reason = f"it is open whether {first.goal.text}" + f" at {case}" * bool(case)
        fault = faults.get(first.statement or "", "Lean cannot state it")
        goals = tuple(dict.fromkeys(need.statement for need in self.needs if need.statement))
        return replace(
            found, verdict="unknown", reason=f"{reason}; {first.reason}; {fault}", goals=goals
        )
