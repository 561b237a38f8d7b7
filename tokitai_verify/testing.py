"""Assertions for pytest, or any other runner. Whatever is not proved fails, `unknown` included."""

from collections.abc import Mapping
from typing import Any

from tokitai_verify.defaults import DEFAULT_TIMEOUT, RULE_TIMEOUT
from tokitai_verify.equivalence.verdict import Equivalence, equiv
from tokitai_verify.rulebook.checking import check_rule
from tokitai_verify.rulebook.language import Rule
from tokitai_verify.rulebook.proof_files import open_goals
from tokitai_verify.rulebook.verdicts import RuleVerdict

__all__ = ["assert_equivalent", "assert_rule"]


def assert_rule(
    rule: Rule, *, domains: str | None = None, timeout: float = RULE_TIMEOUT
) -> RuleVerdict:
    """That the rule is proved wherever it is claimed, and refuted wherever it says it fails."""
    __tracebackhide__ = True
    verdict = check_rule(rule, domains=domains, timeout=timeout)
    if verdict.verdict != "proved":
        advice = f"\n  `tokitai-prove rule` leaves the open goals in {rule._proof_file.name}"
        raise AssertionError(f"{verdict}{advice * bool(open_goals(verdict))}")
    return verdict


def assert_equivalent(
    a: Any,
    b: Any,
    *,
    numerics: str = "real",
    ranges: Mapping[str, Any] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Equivalence:
    """That `b` is proved to be defined and equal wherever `a` is."""
    __tracebackhide__ = True
    if not (verdict := equiv(a, b, numerics=numerics, ranges=ranges, timeout=timeout)):
        raise AssertionError(str(verdict))
    return verdict
