"""Open goals as a Lake project under git, with a list of theorems, for tools of proof search."""

import json
import os
import re
import runpy
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tokitai_verify.errors import InputError, ToolchainError
from tokitai_verify.provers import lean, lean_goals
from tokitai_verify.rulebook.language import Rule
from tokitai_verify.rulebook.proof_files import goals_of, read_limited
from tokitai_verify.rulebook.verdicts import RuleVerdict
from tokitai_verify.storage import digest, write_files

FORMAT = 1
LIST = "theorems.json"
MAX_LIST_BYTES = 2**28
_FOLDER = "OpenGoals"
_LAKEFILE = f"""\
name = "goals"
defaultTargets = ["Tokitai", "{_FOLDER}"]

[[lean_lib]]
name = "Tokitai"
leanOptions = {{ autoImplicit = false }}

[[lean_lib]]
name = "{_FOLDER}"
globs = ["{_FOLDER}.+"]
"""
_README = f"""\
# Open goals

Each file in `{_FOLDER}/` states one goal of a rewrite rule, and `{LIST}` lists them.
`lake build` needs Lean and no network.

Put a proof in place of a `sorry`. A file may gain lemmas, and may import Lean's libraries and
`Tokitai`, but no other file here. Then: `tokitai-prove rule RULES.py --proofs THIS_FOLDER`.
"""


@dataclass(frozen=True)
class OpenGoal:
    rule: Rule
    statement: str
    domains: tuple[str, ...]

    @property
    def name(self) -> str:
        """It changes with the statement, so that a proof is never filed under another goal."""
        words = re.findall(r"[A-Za-z][A-Za-z0-9]*", self.rule.name[:60]) or ["goal"]
        return "_".join([*words, digest(self.statement)[:8]])

    @property
    def file(self) -> str:
        return f"{_FOLDER}/{self.name}.lean"

    def source(self, tactics: str = "sorry") -> str:
        return f"{lean_goals.HEADING}\n{lean_goals.theorem(self.name, self.statement, tactics)}"


def open_in(judged: Iterable[tuple[Rule, RuleVerdict]]) -> list[OpenGoal]:
    return [
        OpenGoal(rule, statement, tuple(domains))
        for rule, verdict in judged
        for statement, domains in goals_of(verdict).items()
    ]


def _parsed(states: Sequence[str]) -> list[dict[str, Any] | None]:
    """By LeanDojo's `parse_goals`, if the extra is installed.

    Only that file is run. Importing the package would read `.env`, make a folder in the user's
    cache, and with a token in the environment call GitHub.
    """
    if not (package := find_spec("lean_dojo")) or not package.origin:
        return [None] * len(states)
    module = runpy.run_path(str(Path(package.origin).parent / "interaction/parse_goals.py"))
    return [asdict(module["parse_goals"](state)[0]) for state in states]


def _entries(goals: Sequence[OpenGoal]) -> list[dict[str, Any]]:
    states = lean_goals.printed([goal.statement for goal in goals])
    return [
        {
            "file_path": goal.file,
            "full_name": goal.name,
            "rule": goal.rule.name,
            "span": goal.rule._span,
            "domains": goal.domains,
            "statement": goal.statement,
            "state": state,
            "goal": parsed,
        }
        for goal, state, parsed in zip(goals, states, _parsed(states), strict=True)
    ]


def read_list(folder: Path) -> dict[str, Any]:
    """That of an earlier export."""
    path = folder / LIST
    if not os.path.isfile(path):  # noqa: PTH113 (it never raises)
        raise InputError(f"{folder} is not an export of open goals: it has no {LIST}")
    listed = versioned(path, MAX_LIST_BYTES)
    theorems = listed.get("theorems")
    if not isinstance(theorems, list) or not all(
        isinstance(each, dict) and isinstance(each.get("full_name"), str) for each in theorems
    ):
        raise InputError(f"{path} is damaged: it should list theorems, each with a full_name")
    return listed


def versioned(path: Path, most_bytes: int) -> dict[str, Any]:
    """A JSON object in this release's format."""
    try:
        found = json.loads(read_limited(path, most_bytes))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}") from error
    if not isinstance(found, dict) or found.get("format") != FORMAT:
        raise InputError(f'{path} must be an object with "format": {FORMAT}')
    return found


def _git(folder: Path, *arguments: str) -> str:
    """The user's settings could sign, run hooks, change line ends, or name another repository."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    settings = ("user.name=tokitai-prove", "user.email=", "commit.gpgSign=false")
    options = (f"core.hooksPath={os.devnull}", *settings)
    command = ["git", *(word for each in options for word in ("-c", each)), *arguments]
    try:
        done = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise ToolchainError(f"an export needs git, which did not run: {error}") from error
    if done.returncode:
        raise InputError(f"git {arguments[0]} failed in {folder}: {done.stderr.strip()[-600:]}")
    return done.stdout.strip()


def _commit(folder: Path, files: dict[str, str], subject: str) -> None:
    """Just these files, whatever else the user has changed or staged."""
    for name, text in files.items():
        write_files((folder / name).parent, {Path(name).name: text})
    _git(folder, "add", "--force", "--", *files)
    _git(folder, "commit", "--quiet", "--only", "--message", subject, "--", *files)


def _with_goals(listed: dict[str, Any], goals: Sequence[OpenGoal]) -> dict[str, str]:
    longer = listed | {"theorems": [*listed["theorems"], *_entries(goals)]}
    # A file's name need not be Unicode, and JSON has the same escape for what is not.
    text = json.dumps(longer, indent=1, ensure_ascii=False).encode(errors="backslashreplace")
    return {goal.file: goal.source() for goal in goals} | {LIST: f"{text.decode()}\n"}


def _create(folder: Path, goals: Sequence[OpenGoal]) -> None:
    """The folder appears only once it is whole."""
    library = [*lean.library_files(lean.LIBRARY), lean.LIBRARY / "lean-toolchain"]
    files = {str(file.relative_to(lean.LIBRARY)): file.read_text("utf-8") for file in library}
    files |= {"lakefile.toml": _LAKEFILE, "README.md": _README}
    files |= {".gitignore": "/.lake\n/lake-manifest.json\n"}
    files |= _with_goals({"format": FORMAT, "theorems": []}, goals)
    target = folder.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent) as beside:
            (draft := Path(beside, "draft")).mkdir()
            _git(draft, "init", "--quiet", "--initial-branch=main")
            _commit(draft, files, "State the open goals")
            draft.rename(target)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror}") from error


def _extend(folder: Path, listed: dict[str, Any], goals: Sequence[OpenGoal]) -> None:
    if _git(folder, "status", "--porcelain", "--", LIST):
        raise InputError(f"{folder / LIST} has changes that are not committed; commit or undo them")
    for path in (folder / goal.file for goal in goals):
        if os.path.lexists(path):
            raise InputError(f"{path} is in the way of a new goal, and {LIST} does not list it")
    _commit(folder, _with_goals(listed, goals), "State more open goals")


def earlier_export(folder: Path) -> dict[str, Any] | None:
    """Its list, or `None` if there is room for a new one. Anything else is the user's."""
    try:
        if not folder.exists() or not any(folder.iterdir()):
            return None
    except (OSError, RuntimeError) as error:
        raise InputError(f"cannot export to {folder}: {error}") from error
    listed = read_list(folder)
    if not (folder / ".git").exists():
        raise InputError(f"{folder} is no longer a git repository; export to a new folder")
    return listed


def export(folder: Path, goals: Sequence[OpenGoal]) -> list[OpenGoal]:
    """Gives the goals that are new. An earlier export gains them in a commit, and loses nothing."""
    listed = earlier_export(folder)
    known = {each["full_name"] for each in listed["theorems"]} if listed else set()
    new = [*{goal.name: goal for goal in goals if goal.name not in known}.values()]
    if new and listed:
        _extend(folder, listed, new)
    elif new:
        _create(folder, new)
    return new
