"""The verdicts on users' rules."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import rules as catalogue

import tokitai_verify as tv
from tokitai_verify import Axis, Tensor
from tokitai_verify.cli import main as cli
from tokitai_verify.producers.proofs.search import Attempt
from tokitai_verify.rulebook import trial
from tokitai_verify.testing import assert_equivalent, assert_rule

Vector, Matrix, Scalar, Start = Tensor["N"], Tensor["M", "N"], Tensor[()], tv.i64[()]
Line, Single = Tensor[..., "N", ...], tv.f32["N"]
Counted, Pair, Places = Tensor["n"], Tensor[2], tv.i64[2]


def finding(function, domain, **options):
    return tv.check_rule(tv.rule(function, **options), domains=domain).domains[domain]


@pytest.fixture
def no_samples(monkeypatch):
    """So that it is the prover which must refuse."""
    monkeypatch.setattr(trial.Trial, "_sample", lambda self, total: None)


def test_each_domain_has_its_own_verdict():
    verdict = tv.check_rule(tv.rule(lambda x, y: (x * y / y, x)))
    assert catalogue.fates(verdict) == {
        "inapplicable": "bool_ i8 i16 i32 i64 u8 u16 u32 u64 ring",
        "proved": "reals",
        "refuted": "f32 f64",
    }
    assert verdict.verdict == "refuted"
    assert "f32 at x = 0.0, y = 0.0: the left side is nan, and the right 0.0" in str(verdict)


def one_value(x):
    return tv.where(x * 3 == 1234567891, x + 1, x), x


def past_a_size(x: Vector):
    return x[:70_000], x


def another_length(x: Vector, a: int):
    return x[a:], x[1:]


def padding_too_long(x: Vector, a: int):
    return x, tv.pad(x, [(a, 0)], "reflect")[a:]


def index_out_of_range(x: Vector, at: Start):
    return tv.take(x * 0, tv.clip(at, 0, 0)), tv.take(x * 0, at)


def undefined_on_the_right(x, y):
    return x, x * y / y


def condition_on_another_element(x: Vector):
    tv.assume(x[:1] >= 0)
    return abs(x), x


def one_term_of_a_sum(x: Vector):
    return tv.where(x == 987654321, 0, x).sum(), x.sum()


def only_at_a_step(x: Vector, step: (1, 2)):
    return x[::step][1:], x[1:][::step]


@pytest.mark.parametrize(
    ("function", "domain", "phrase"),
    [
        (one_value, "i32", "x = -1020133135:"),
        (past_a_size, "f32", "the right's f32[7000"),
        (another_length, "i32", "the left side's type is"),
        (padding_too_long, "i32", "is too short for pad"),
        (index_out_of_range, "i32", "is out of range"),
        (undefined_on_the_right, "reals", "and the right undefined"),
        (condition_on_another_element, "i32", "the left side is"),
        (one_term_of_a_sum, "i32", "987654321"),
        (only_at_a_step, "u8", "step = 2"),
    ],
)
def test_each_kind_of_goal_can_fail_in_z3(function, domain, phrase, no_samples):
    found = finding(function, domain)
    assert found.verdict == "refuted" and phrase in str(found.counterexample)


def test_sides_of_another_domain_or_rank_are_refuted():
    assert "f32[" in str(finding(lambda x: (x + 1, (x + 1).astype(tv.f32)), "i32").counterexample)
    assert finding(lambda x: (x + 1, (x + 1)[None]), "i32").verdict == "refuted"


def test_a_counterexample_meets_the_side_conditions():
    def rule(x, y):
        tv.assume(x > 100, y < x)
        return x + y > x, True

    x, y = finding(rule, "i16").counterexample.inputs.values()
    assert x > 100 and y < x and not np.add(x, y) > x


def test_a_search_that_lies_proves_nothing(monkeypatch, no_samples):
    monkeypatch.setattr(trial, "attempt", lambda claim, oracle: Attempt((claim.statement,)))
    with pytest.raises(tv.RefutedError):
        finding(lambda x: (x + 1, x), "i32")


def test_any_rank_is_found_from_the_ops():
    def peeks(x):
        return x + 0, x + (x.ndim == 7)

    def counts(x):
        return x + tv.arange(x.shape[-1], domain=x.domain) * 0, x

    assert finding(lambda x, y: (x + y, y + x), "i8").covers == "any rank; all sizes"
    assert finding(peeks, "i8").covers == "ranks 0, 1, 2 and 3; all sizes"
    assert finding(peeks, "i8", ranks=[7]).verdict == "refuted"
    assert finding(counts, "i8", ranks=[1, 2]).covers == "ranks 1 and 2; all sizes"


def test_a_case_that_only_a_high_rank_admits_is_not_covered():
    def rule(x, n: (0, 1)):
        tv.assume(n == 0 or x.ndim > 5)
        return x + n, x

    assert finding(rule, "i8").covers.startswith("ranks 0, 1, 2 and 3")


def test_values_that_python_takes_for_equal_are_each_judged():
    def rule(x, zero: (0.0, -0.0)):
        return x + zero, x

    assert str(finding(rule, "f32").counterexample).startswith("at zero = 0.0, x = -0.0")


def test_a_condition_on_an_empty_tensor_says_nothing_of_a_scalar():
    def rule(x, c: Scalar):
        tv.assume(x * 0 + c > 0)
        return abs(c), c

    assert finding(rule, "i8").counterexample.inputs["x"].size == 0


def test_a_case_whose_condition_holds_of_an_empty_tensor_is_judged():
    def rule(x: Vector, y: Counted, n: (0, 1)):
        tv.assume(y > 0)
        return x * n, x

    assert finding(rule, "i8").counterexample.attributes["n"] == 0

    def scaled(x: Vector, n: (0, 1)):
        tv.assume(x * n > 0)
        return x * n, x

    assert "the 1 that meet the side conditions" in finding(scaled, "i8").covers


@pytest.mark.parametrize("body", [lambda x: x + 0, lambda x: x])
def test_the_right_side_must_meet_what_a_users_op_requires(body, own_registry, no_samples):
    even = tv.op("even", requires=lambda x: {"it is even": x.shape[0] % 2 == 0})(body)

    def rule(x: Vector):
        return x, even(x)

    assert "even requires that it is even" in finding(rule, "i8").counterexample.problem


def test_what_an_op_of_the_left_side_requires_is_assumed(own_registry):
    short = tv.op("short", requires=lambda x: {"it is short": x.shape[0] <= 1})(lambda x: x + 0)

    def rule(x: Vector):
        return short(x), short(tv.flip(x))

    assert finding(rule, "i8").verdict == "proved"


def test_no_guard_of_the_right_side_is_overlooked(no_samples):
    def product(x, places):
        return tv.sparse_matmul(x[:1], places[:1], places, x) * 0

    def brought(x: Pair, places: Places):
        return x[:1] * 0, product(x, places)

    def kept(x: Pair, places: Places):
        return tv.sparse_matmul(x, places, [0, 2], x), tv.sparse_matmul(x + 0, places, [0, 2], x)

    def glued(x: Pair, y: Pair):
        return tv.concat([x, y[1:]]), tv.Cover.boxes(3, 2, overlap=1).glue([x, y])

    assert finding(brought, "i8").verdict != "proved"
    assert finding(kept, "i8").verdict == "proved"
    with pytest.raises(tv.InputError, match="cannot hold the check of an overlap"):
        finding(glued, "i8")


def test_the_cases_are_stated():
    def rule(x: Line, axis: Axis, step: range(1, 4)):
        tv.assume(step != 2)
        return tv.flip(tv.flip(x, axis), axis), x

    found = finding(rule, "u8", ranks=[2])
    assert found.covers == (
        "rank 2; each axis; step = 1, 2 and 3; of those 6 cases, the 4 that meet the side "
        "conditions; all sizes"
    )
    assert found.cases[-1] == "rank 2, axis = 1, step = 3"


def test_sides_that_are_always_empty_are_equal():
    def rule(x: Vector, N: int):
        tv.assume(N == 0)
        return x + 1, x

    assert finding(rule, "i8").verdict == "proved"


def test_a_rule_on_domains_of_its_own():
    def rule(x: Single):
        return x.astype(tv.f64).astype(tv.f32), x

    assert tv.check_rule(tv.rule(rule, holds="f32")).domains.keys() == {"f32", "reals"}
    with pytest.raises(tv.InputError, match="judged in f32 and reals, and not in i8"):
        finding(rule, "i8")


def test_a_small_constant_is_read():
    def rule(x: Tensor[3]):
        return (x * [1, 0, 1])[::2], x[::2]

    assert finding(rule, "i32").verdict == "proved"


def test_a_law_of_words_is_not_taken_for_one_of_rings():
    verdict = tv.check_rule(tv.rule(lambda x: (x * 2**62 * 4, 0)), domains="i64 ring")
    assert catalogue.fates(verdict) == {"proved": "i64", "unknown": "ring"}


def never_in_sizes(x: Vector, N: int, a: int):
    tv.assume(a < N, a > N)
    return x + 1, x


def never_in_elements(x: Vector):
    tv.assume(x > 0, x < 0)
    return x.sum(), 1


def decides_on_a_size(x: Vector, a: int, b: int):
    tv.assume(0 <= a <= b)
    return x, x


def with_a_float(x, scale: float):
    return x, x


def too_many_cases(x, a: range(30), b: range(10**12)):
    return x, x


def split_without_an_axis(x: Line):
    return x, x


def shapes_clash(x: Matrix):
    return x + x.T, x


@pytest.mark.parametrize(
    ("function", "options", "phrase"),
    [
        (never_in_sizes, {}, "side conditions can never hold"),
        (never_in_elements, {}, "side conditions can never hold"),
        (decides_on_a_size, {}, "give each comparison to tv.assume"),
        (with_a_float, {}, "parameter scale is annotated"),
        (too_many_cases, {}, "more than 512 cases"),
        (split_without_an_axis, {}, "needs a parameter of the kind tv.Axis"),
        (shapes_clash, {}, r"applies in no domain: test_rulebook.py:\d+: cannot broadcast"),
        (lambda x: x, {}, "returns `left, right`"),
        (lambda x: (x, 1 // 0), {}, r"test_rulebook.py:\d+: ZeroDivisionError"),
        (lambda x: (x[0], x[0]), {}, "at rank 0; leave that out"),
        (lambda x: (tv.assume(x + 1), x), {}, "tv.assume takes comparisons"),
        (lambda x: (tv.nonzero(x), x), {}, "a size that depends on data"),
        (lambda x: (x / 1, x), {"holds": "integers"}, "does not apply in i8"),
        (lambda x: (x, x), {"holds": "f33"}, "names 'f33'"),
        (lambda x: (x, x), {"holds": "floats", "fails": "f64"}, "both holds and fails name f64"),
        (lambda x: (x, x), {"ranks": [13]}, "ranks takes numbers from 0 to 12"),
        (lambda x: (sum([x] * 2000), x), {}, "may have 1000 ops"),
        (lambda x: (sum([x] * 900), x), {}, "nested too deeply"),
        (lambda: (1, 1), {}, "needs a tensor"),
    ],
)
def test_a_malformed_rule_is_an_error(function, options, phrase):
    with pytest.raises(tv.InputError, match=phrase):
        tv.check_rule(tv.rule(function, **options))


def test_sizes_are_compared_in_rules_alone():
    with pytest.raises(tv.InputError, match="inside a @tv"):
        tv.assume(True)
    with pytest.raises(tv.InputError, match="symbolic"):
        tv.program(lambda x: tv.where(x.shape[0] < 3, x, x), x=Single)


def test_the_assertions_fail_with_the_verdict():
    with pytest.raises(AssertionError, match=r"refuted in f32 at x = -0\.0"):
        assert_rule(tv.rule(lambda x: (x + 0, x)), domains="f32")
    with pytest.raises(AssertionError, match=r"proved in u8.*not as the rule says"):
        assert_rule(tv.rule(lambda x: (~~x, x), holds="signed", fails="unsigned"))
    with pytest.raises(AssertionError, match="unknown in u8"):  # no replay is so large
        assert_rule(tv.rule(lambda x: (x[: 2**30], x), ranks=1), domains="u8")
    a, b = (tv.program(f, x=Single) for f in (lambda x: x + 0, lambda x: x * 1))
    assert assert_equivalent(a, b).verdict == "proved"
    with pytest.raises(AssertionError, match="refuted"):
        assert_equivalent(a, b, numerics="exact")


FILE = """
from __future__ import annotations
import tokitai_verify as tv

@tv.rule(holds="integers")
def twice(x):
    return ~~x, x

@tv.rule(holds="f32")
def huge(x: tv.Tensor["N"]):
    return x[: 2**30] / 1, x

wrong = [tv.rule(lambda x: (x / 2, x))]
"""


@pytest.mark.parametrize(
    ("arguments", "status", "verdict"),
    [
        ("r.py:twice", 0, "proved"),
        ("r.py:wrong", 1, "refuted"),
        ("r.py:wrong --domains i8", 2, "error"),
        ("r.py:absent", 2, "error"),
        ("r.py:twice --timeout 0", 2, "error"),
        ("r.py:huge --domains f32", 3, "unknown"),
    ],
)
def test_the_command(arguments, status, verdict, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("r.py").write_text(FILE)
    assert cli.main(["rule", *arguments.split(), "--json"]) == status
    assert json.loads(capsys.readouterr().out)["verdict"] == verdict


RULES = catalogue.catalogue()
RECORD = json.loads(catalogue.RECORD.read_text())


def test_the_record_lists_the_catalogue():
    assert RECORD["rules"].keys() == RULES.keys()
    assert RECORD["true"] >= 130 and RECORD["false"] >= 40 and len(RECORD["families"]) == 18
    for name, rule in RULES.items():
        fates = RECORD["rules"][name]["verdicts"]
        assert {*(rule._holds or ())} <= {*fates.get("proved", "").split()}
        assert {*rule._fails} <= {*fates.get("refuted", "").split()}


@pytest.mark.parametrize("name", random.Random(1).sample(sorted(RULES), 6))
def test_a_sample_of_the_catalogue(name):
    verdict = tv.check_rule(RULES[name], timeout=catalogue.TIMEOUT)
    assert catalogue.fault(name, verdict) is None, str(verdict)
    assert catalogue.fates(verdict) == RECORD["rules"][name]["verdicts"]


def test_an_infinity_in_a_long_constant_is_not_taken_for_a_number():
    table = np.where(np.arange(100) == 7, np.inf, 1.0)

    @tv.rule(holds="reals")
    def rarely_nan(x: tv.Tensor[100]):
        return x, x + tv.where(x * 977 == 12345.5, table, x * 0) * 0

    assert tv.check_rule(rarely_nan, domains="reals").verdict != "proved"


def test_a_member_of_a_batch_cannot_leave_its_vmap():
    def rule(x: Vector):
        members = []
        tv.vmap(lambda member: members.append(member))(x)
        return members[0] + 0, 0

    with pytest.raises(tv.InputError, match=r"used outside tv\.vmap"):
        finding(rule, "i8")
