"""Open goals leave as a Lake repository, and proofs come back. No test here reaches a host."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import ROOT

import tokitai_verify as tv
from tokitai_verify.cli import main as cli
from tokitai_verify.provers import lean, lean_goals, lean_install
from tokitai_verify.rulebook import exporting, files, importing
from tokitai_verify.rulebook.exporting import OpenGoal, export
from tokitai_verify.rulebook.files import rules_in
from tokitai_verify.rulebook.proof_files import keep_proof, read_proofs

with_dojo = pytest.mark.skipif(
    sys.version_info >= (3, 13), reason="lean-dojo needs an older Python"
)
OFFLINE = """
import sys

def offline(event, arguments):
    assert event not in ("socket.connect", "socket.getaddrinfo", "urllib.Request"), arguments

sys.addaudithook(offline)
"""
TRUE, OTHER = "∀ (n : Nat),\n    0 + n = n", "∀ (n : Nat),\n    n * 1 = n"
SAMPLES = ROOT / "tests/data/dojo"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").mkdir()
    shutil.copy(ROOT / "examples/open_goal.py", "examples")


@pytest.fixture
def goal():
    """A small statement stands in for the rule's own."""
    return OpenGoal(rules_in("examples/open_goal.py")[0], TRUE, ("reals",))


@pytest.fixture
def unprinted(monkeypatch):
    """Where only the files matter, Lean is not started."""
    monkeypatch.setattr(lean_goals, "printed", lambda texts: ["⊢ True"] * len(texts))


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgSign=false"]
    return subprocess.check_output(["git", *identity, *arguments], cwd="goals", text=True)


def in_leandojo(code):
    own = {"CACHE_DIR": str(Path("dojo-cache").absolute()), "GITHUB_ACCESS_TOKEN": ""}
    subprocess.run([sys.executable, "-c", OFFLINE + code], env=os.environ | own, check=True)


def listed():
    return json.loads(Path("goals/theorems.json").read_bytes())["theorems"]


@with_dojo
def test_the_example_of_the_manual(capsys):
    page = (ROOT / "docs/dojo.md").read_text()
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            in_leandojo(code)
        else:
            line, _, status = code.partition("# exits")
            assert cli.main(shlex.split(line)[1:]) == int(status or 0)
    assert "proved in the reals, by the user's proof" in capsys.readouterr().out
    assert "lean_dojo" not in sys.modules
    (theorem,) = listed()
    assert theorem["goal"]["assumptions"][-1] == {"ident": "x", "lean_type": "Int → F"}
    assert theorem["goal"]["conclusion"] == theorem["state"].partition("⊢ ")[2]
    assert len([*Path("examples").glob("*.lean")]) == 1
    shutil.rmtree("goals")
    assert tv.check_rule(rules_in("examples/open_goal.py")[0], domains="reals").verdict == "proved"


SMUGGLED = {
    "omega\naxiom smuggled : False": "a command follows",
    "omega\n#exit": "a command follows",
    "omega\ntheorem more : True := by\n  trivial": "a command follows",
    'omega\n#eval IO.FS.writeFile "ran" ""': "a command follows",
    "omega) (": "not a sequence of tactics",
    "omega /- never closed": "not a sequence of tactics",
    "run_tac pure ()": "`run_tac`",
    "have := unsafe 1\nomega": "`unsafe`",
    'have := include_str "file"\nomega': "`include_str`",
}


def test_tactics_with_anything_else_in_them_are_not_run(goal, monkeypatch):
    harmless = [
        "omega -- an axiom in a comment",
        "induction n with\n| zero => rfl\n| succ => omega",
    ]
    sources = [goal.source(text).encode() for text in (*SMUGGLED, *harmless)]
    *faults, first, second = lean_goals.beyond_tactics(sources)
    assert (first, second) == (None, None)
    assert [f for f, cause in zip(faults, SMUGGLED.values(), strict=True) if cause not in f] == []
    monkeypatch.setattr(lean_goals, "beyond_tactics", lambda sources: faults[:1])
    monkeypatch.delattr(lean_goals, "by_file")
    refused, stray = importing.take({goal.name: next(iter(SMUGGLED)), "other": "rfl"}, [goal])
    assert "a command follows" in refused.fault and "not an open goal" in stray.fault
    assert not read_proofs(goal.rule)


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        ({"0 + n = n": "n = n", "sorry": "rfl"}, "no theorem in it states the goal"),
        *(
            pytest.param(*case, marks=pytest.mark.thorough)
            for case in [
                ({"sorry": "admit"}, "relies on sorryAx"),
                ({"theorem": "axiom a : False\ntheorem", "sorry": "exact a.elim"}, "relies on a"),
                ({"sorry": "skip"}, "⊢ 0 + n = n"),
                ({"set_option": "import OpenGoals.Mine\nset_option"}, "unknown module prefix"),
                (
                    {"theorem": "theorem l (n : Nat) : n = n := rfl\ntheorem", "sorry": "omega"},
                    None,
                ),
            ]
        ),
    ],
)
def test_an_edited_export_is_bound_by_statement(goal, unprinted, edits, cause):
    export(Path("goals"), [goal])
    assert importing.take(Path("goals"), [goal]) == []
    text = goal.source()
    for old, new in edits.items():
        text = text.replace(old, new)
    Path("goals", goal.file).write_text(text)
    (found,) = importing.take(importing.proofs_at(Path("goals")), [goal])
    assert cause in found.fault if cause else not found.fault
    assert [*read_proofs(goal.rule).values()] == ([] if cause else [text.encode()])


def test_a_later_export_loses_nothing(goal, unprinted, monkeypatch):
    folder, other = Path("goals"), OpenGoal(goal.rule, OTHER, ("ring",))
    assert export(folder, []) == [] and not folder.exists()
    folder.mkdir()
    monkeypatch.setenv("GIT_DIR", "elsewhere")
    assert export(folder, [goal, goal]) == [goal]
    monkeypatch.delenv("GIT_DIR")
    (folder / "Mine.lean").write_text("committed")
    git("add", "Mine.lean")
    git("commit", "--message", "Mine")
    (folder / "Mine.lean").write_text("staged")
    git("add", "Mine.lean")
    (folder / goal.file).write_text("edited")
    before, status = git("rev-parse", "HEAD"), git("status", "--porcelain")
    assert export(folder, [goal]) == [] and git("rev-parse", "HEAD") == before

    (folder / other.file).write_text("in the way")
    with pytest.raises(tv.InputError, match="in the way"):
        export(folder, [other])
    (folder / other.file).unlink()
    (folder / "theorems.json").write_text((folder / "theorems.json").read_text() + "\n")
    with pytest.raises(tv.InputError, match="not committed"):
        export(folder, [other])
    git("checkout", "theorems.json")

    assert export(folder, [goal, other]) == [other]
    assert git("rev-parse", "HEAD~") == before and git("status", "--porcelain") == status
    assert git("show", "--name-only", "--format=").split() == [other.file, "theorems.json"]
    assert (folder / goal.file).read_text() == "edited"
    assert [each["full_name"] for each in listed()] == [goal.name, other.name]


@pytest.mark.parametrize(
    ("option", "contents", "cause"),
    [
        ("--export", "a file", "cannot export to"),
        ("--export", {"notes.txt": ""}, "is not an export"),
        ("--export", {"theorems.json": '{"format": 1, "theorems": []}'}, "no longer a git"),
        ("--proofs", {"theorems.json": '{"format": 2}'}, '"format": 1'),
        ("--proofs", {"theorems.json": '{"format": 1, "theorems": [1]}'}, "is damaged"),
        ("--proofs", "omega", "is not JSON"),
        ("--proofs", "[" * 100_000, "is not JSON"),
        ("--proofs", '{"format": 1}', 'must have "proofs"'),
        ("--proofs", '{"format": 1, "proofs": {"a": [1]}}', "must be a string"),
        ("--proofs", None, "cannot read"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_path_is_refused_before_any_work(option, contents, cause, capsys):
    if isinstance(contents, dict):
        Path("given").mkdir()
        for name, text in contents.items():
            Path("given", name).write_text(text)
    elif contents:
        Path("given").write_text(contents)
    assert cli.main(["rule", "absent.py", option, "given"]) == 2
    assert cause in capsys.readouterr().err


def test_kept_proofs_go_to_a_cluster_with_their_rule_and_are_never_replaced(goal):
    paths = [keep_proof(goal.rule, source) for source in (b"one", b"two", b"one")]
    copies = files._copies(Path("examples").absolute(), [], [goal.rule])
    assert [copies[Path(path.name)] for path in paths] == [b"one", b"two", b"one"]
    paths[0].write_text("edited")
    with pytest.raises(tv.InputError, match="was edited"):
        keep_proof(goal.rule, b"one")


def test_a_rules_name_cannot_reach_lean_or_a_path(goal):
    for name in ("<lambda>", "../up", "x -/ axiom", "Δ", "9" * 999):
        odd = OpenGoal(replace(goal.rule, name=name), TRUE, ())
        assert re.fullmatch(r"[A-Za-z]\w{,70}", odd.name, re.ASCII)


def test_the_samples_keep_opening():
    (theorem,) = exporting.read_list(SAMPLES)["theorems"]
    assert OpenGoal(rules_in("examples/open_goal.py")[0], theorem["statement"], ()).name in (
        tactics := importing.proofs_at(SAMPLES / "found.json")
    )
    assert tactics[theorem["full_name"]].startswith("rintro -\nrw")


def test_without_the_extra_goals_are_only_printed(goal, unprinted, monkeypatch):
    monkeypatch.setattr(exporting, "find_spec", lambda name: None)
    export(Path("goals"), [goal])
    assert [(each["state"], each["goal"]) for each in listed()] == [("⊢ True", None)]


@pytest.mark.thorough
def test_the_export_builds_and_a_proof_may_use_the_packages_library(goal):
    export(folder := Path("goals").absolute(), [goal])
    assert "sorry" in lean.lake(lean_install.ensure(), folder, "build")
    assert git("status", "--porcelain") == ""
    with (folder / "Tokitai/Flatten.lean").open("a") as library:
        library.write("theorem planted (n : Nat) : 0 + n = n := by omega\n")
    for tactics, binds in (("exact planted n", False), ("have := @Tokitai.offset_lt\nomega", True)):
        (folder / goal.file).write_text("import Tokitai.Flatten\n" + goal.source(tactics))
        (found,) = importing.take(folder, [goal])
        assert bool(found.kept) == binds, found.fault


@with_dojo
@pytest.mark.thorough
def test_the_tracer_still_does_not_compile():
    """Once it does, docs/dojo.md should say so."""
    tracer = Path(find_spec("lean_dojo").origin).parent / "data_extraction/ExtractData.lean"
    program = lean_install.ensure()
    with pytest.raises(lean.Rejected, match="error"):
        lean.run([str(program), str(tracer)], Path(), program)
