"""The Lean files beside a rule, in which its user proves what the provers could not."""

import glob
import os
from pathlib import Path

from tokitai_verify.errors import InputError
from tokitai_verify.provers.lean_goals import HEADING, theorem
from tokitai_verify.rulebook.language import Rule
from tokitai_verify.rulebook.verdicts import RuleVerdict
from tokitai_verify.storage import atomic_file, digest

MAX_BYTES = 2**22
_DIGITS = 8
_PREFACE = """\
/-! Put a proof in place of each `sorry`. Lemmas may be added, and theorems renamed or moved:
a goal is bound to whichever theorem states it. -/

"""


def read_limited(path: Path, most: int = MAX_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            source = file.read(most + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(source) > most:
        raise InputError(f"{path} is longer than {most} bytes")
    return source.removeprefix(b"\xef\xbb\xbf")


def read_proofs(rule: Rule) -> dict[Path, bytes]:
    """The rule's own file, and then those of `keep_proof`."""
    own = rule._proof_file
    kept = glob.glob(f"{glob.escape(str(own.with_suffix('')))}.{'[0-9a-f]' * _DIGITS}.lean")  # noqa: PTH207
    files = filter(os.path.isfile, [own, *map(Path, sorted(kept))])
    return {file: read_limited(file) for file in files}


def keep_proof(rule: Rule, source: bytes) -> Path:
    """In a file that is named after its contents, and so takes the place of no other proof."""
    path = rule._proof_file.with_suffix(f".{digest(source)[:_DIGITS]}.lean")
    if os.path.lexists(path):
        if read_limited(path) != source:
            raise InputError(f"{path} was edited, and a proof that came back needs its name")
    else:
        with atomic_file(path) as file:
            file.write(source)
    return path


def goals_of(verdict: RuleVerdict) -> dict[str, list[str]]:
    """The propositions that the claimed domains lack, each with the domains that it serves."""
    served: dict[str, list[str]] = {}
    for name in verdict.holds:
        for goal in verdict.domains[name].goals:
            served.setdefault(goal, []).append(name)
    return served


def open_goals(verdict: RuleVerdict) -> str:
    """The same, as Lean source."""
    return "\n".join(
        f"/-- For {', '.join(names)}. -/\n{theorem(f'goal{n}', goal)}"
        for n, (goal, names) in enumerate(goals_of(verdict).items(), 1)
    )


def leave_goals(rule: Rule, verdict: RuleVerdict) -> Path | None:
    """Write them to the rule's file, unless there is one: it may hold the user's work."""
    if not (goals := open_goals(verdict)) or os.path.lexists(path := rule._proof_file):
        return None
    with atomic_file(path) as file:
        file.write(f"{_PREFACE}{HEADING}\n{goals}".encode())
    return path
