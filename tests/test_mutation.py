"""A sample of `artifacts/mutation.py`."""

from dataclasses import replace

import pytest
from mutation import SMALL, SUBJECTS, outcomes


@pytest.mark.parametrize("subject", SUBJECTS[::2], ids=lambda subject: subject.name)
def test_no_mutant_is_admitted_that_differs(subject):
    verdicts = [verdict for _, verdict in outcomes(subject, each=1, seed=1)]
    assert "ADMITTED AND DIFFERS" not in verdicts
    assert "refuted, and seen to differ" in verdicts


def test_a_checker_that_admitted_everything_would_be_caught(monkeypatch):
    subject = SUBJECTS[-1]
    assert not subject.agrees(replace(subject.kernel, body=()), SMALL)
    monkeypatch.setattr(type(subject), "verdict", lambda self, kernel: "admitted")
    assert ("bounds", "ADMITTED AND DIFFERS") in outcomes(subject, each=2, seed=1)
