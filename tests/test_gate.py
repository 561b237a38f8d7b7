"""The gate on users' projects. `test_tamper.py` has the proofs and the saved plans."""

import json
import os
import shutil
import signal
from contextlib import nullcontext
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import ROOT

from tokitai_verify.cli.main import main
from tokitai_verify.errors import InputError
from tokitai_verify.gate import claims, running
from tokitai_verify.gate.findings import Finding, read_report
from tokitai_verify.gate.project import load_project
from tokitai_verify.gate.writing import markdown

HEAD = "format = 1\n"
PASSES = '[checks.fine]\nrun = ["true"]\n'
MEASURED = """
[measurements.race]
file = "race.json"
run = ["cp", "times.txt", "race.json"]
programs = ["model.py:optimised"]
files = ["rules.py"]

[claims.quick]
text = "It is faster."
figures = [{ measurement = "race", at = "rows.*.ratio", least = 1.5 }]
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A copy of the example, as the current folder."""
    unmeasured = shutil.ignore_patterns("*.json", ".gate")
    monkeypatch.chdir(
        shutil.copytree(ROOT / "examples/gated", tmp_path / "a [b]", ignore=unmeasured)
    )
    return tmp_path / "a [b]"


@pytest.fixture
def warm(monkeypatch):
    """Spares a test the replay of Lean's library."""
    monkeypatch.setattr(running, "empty_cache", nullcontext)


@pytest.fixture
def prove(capfd):
    def run(*arguments, toml=None):
        if toml is not None:
            Path("claims.toml").write_text(HEAD + toml)
        workers = ["--workers", "1"] * (arguments[0] == "gate")
        status = main([*arguments, *workers, "--json"])
        return status, json.loads(capfd.readouterr().out)

    return run


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def causes(facts):
    """Of all that went wrong."""
    misses = [
        f"{x['name']}: {x['cause']}" for x in facts.get("findings", ()) if x["outcome"] != "passed"
    ]
    unmet = [s["detail"] for claim in facts["claims"] for s in claim["supports"] if not s["met"]]
    return "\n".join(misses + unmet)


def test_the_example_passes_and_each_fault_in_it_is_named(project, prove, warm):
    status, facts = prove("gate")
    assert (status, facts["verdict"], facts["claims"][0]["established"]) == (0, "proved", True)
    assert read_report(project / ".gate/gate.json").verdict == "proved"
    assert prove("claims")[1]["gate_date"] == facts["date"]

    edit(project / "model.py", "range(0, len(x), 8)", "range(0, len(x) - 1, 8)")
    edit(project / "model.py", "lambda x: x * 2", "lambda x: tv.relu(x) * 2")
    edit(project / "rules.py", "), tv.relu(x)", "), x")
    status, facts = prove("gate")
    assert (status, facts["claims"][0]["established"]) == (1, False)
    for cause in ("is never written", "it must fail, but is proved", "relu_twice: relu_twice"):
        assert cause in causes(facts)
    failures = ElementTree.parse(project / ".gate/gate.xml").findall(".//failure/..")
    assert [case.get("classname") for case in failures] == [
        *("rules", "kernels", "a-wrong-optimiser", "claims")
    ]
    assert "NOT ESTABLISHED" in (project / ".gate/gate.md").read_text()


def test_it_takes_nothing_from_the_cache(project, prove):
    empty = 'test -z "$(ls $TOKITAI_CACHE | grep -v lean)"'
    assert "v1" in [path.name for path in Path(os.environ["TOKITAI_CACHE"]).iterdir()]
    assert prove("gate", toml=f"[checks.cold]\nrun = ['sh', '-c', '{empty}']")[0] == 0


@pytest.mark.parametrize(
    ("check", "said"),
    [
        ('kernels = ["gone/*.py"]', "no file matches gone/*.py"),
        ('kernels = ["model.py:gone"]', "the file's kernels are ['in_eights']"),
        ('kernels = ["model.py"]\nexcept = ["in_eights"]', "nothing in it was checked"),
        ('kernels = ["model.py"]\nmust_fail = true\ncauses.gone = "x"', "no case of this check"),
        ('programs = ["workflow.yml"]\nmust_fail = true', "it must be refuted, but is not"),
        ('run = ["sh", "-c", "echo the cause; exit 3"]', "exit status 3: the cause"),
        ('kernels = ["model.py"]\nexcept = ["in_nines"]', "except names in_nines"),
        pytest.param(f'rules = ["{"long" * 99}"]', "no file matches", id="long"),
        ('run = ["true; true"]', "cannot run true; true"),
        (
            'equiv = [["model.py:model", "model.py:too_optimised"]]\nmust_fail = true\n'
            'causes.too_optimised = "a race"',
            "it is refuted, but not for 'a race'",
        ),
    ],
)
def test_a_check_that_shows_nothing_fails(check, said, project, prove, warm):
    status, facts = prove("gate", toml=f"{PASSES}[checks.it]\n{check}")
    assert status == 1 and said in causes(facts)


@pytest.mark.parametrize(
    ("claim", "said"),
    [
        ('text = "Right."', "cites no evidence"),
        ('text = "It is fast."\nchecks = ["fine"]', "claim of speed, and cites none"),
        ('text = "Twice NumPy."\nspeed = true\nchecks = ["fine"]', "claim of speed"),
        ('text = ""\nchecks = ["gone"]', "there is no such check"),
        ('text = ""\nchecks = ["fine"]\nrun_time = ["ran on cuda"]', "none of its checks showed"),
        ('text = ""\ntheorems.t = "0123456789abcdef"', "no such theorem was proved"),
        ('text = ""\ntests = ["gone.py::test_it"]', "there is no such test"),
        ('text = ""\nfigures = [{measurement = "m", at = "x", least = 1}]', "no measurement m"),
    ],
)
def test_a_claim_without_its_evidence_fails(claim, said, project, prove):
    for command in ("gate", "claims"):
        status, facts = prove(command, toml=f"{PASSES}[claims.it]\n{claim}")
        assert status == 1 and said in causes(facts)


def test_a_theorem_is_cited_by_its_digest(project):
    def met(digest, outcome="passed"):
        toml = f'[checks.lean]\nproofs = ["."]\n[claims.it]\ntext = ""\ntheorems.t = "{digest}"'
        (project / "claims.toml").write_text(HEAD + toml)
        loaded, found = (
            load_project(project / "claims.toml"),
            Finding("lean", "t", outcome, digest="ab" * 32),
        )
        return claims.standing(loaded, loaded.claims["it"], {"lean": [found]}).established

    assert met("ab" * 8)
    assert not any([met(""), met("ab"), met("ba" * 8), met("ab" * 8, "failed")])


def test_tests_count_only_if_they_ran_and_passed(project, prove):
    (project / "test_it.py").write_text(
        "import pytest\n"
        "@pytest.fixture\ndef untidy():\n    yield\n    raise OSError('in teardown')\n"
        "@pytest.mark.parametrize('n', [1, 2])\ndef test_good(n): assert n\n"
        "def test_good_not(): assert 1 == 2\n"
        "def test_skipped(): pytest.skip('no GPU')\n"
        "def test_untidy(untidy): assert True\n"
    )
    (project / "test_broken.py").write_text("import gone\n")
    names = [
        "test_it.py::test_" + name for name in ("good", "good_not", "skipped", "untidy", "goo")
    ]
    names += ["test_broken.py::test_any"]
    toml = "".join(f'[claims.c{n}]\ntext = ""\ntests = ["{x}"]\n' for n, x in enumerate(names))
    status, facts = prove("gate", toml=f'pytest = ["--disable-plugin-autoload"]\n{toml}')
    assert (status, [claim["established"] for claim in facts["claims"]]) == (
        1,
        [True] + [False] * 5,
    )
    said = ["2 passed", "1 == 2", "no GPU", "in teardown", "no such test", "No module named 'gone'"]
    for words, claim in zip(said, facts["claims"], strict=True):
        assert words in claim["supports"][0]["detail"]


def test_a_figure_holds_while_its_code_is_what_was_measured(project, prove):
    def verdict():
        status, facts = prove("gate")
        return status, causes(facts)

    (times := project / "times.txt").write_text('{"rows": [{"ratio": 2}, {"ratio": 1.5}]}')
    assert "not measured" in causes(prove("gate", toml=MEASURED)[1])
    assert prove("measure", "--stale")[1]["written"] == ["race.json"]
    assert verdict() == (0, "") and prove("measure", "--stale")[1]["written"] == []
    edit(project / "model.py", "A small project's", "A large project's")
    assert verdict() == (0, "")
    for file, old, new, said in [
        ("model.py", "x: tv.relu(x) * 2", "x: tv.relu(x) + 2", "stale: the cpu source of model.py"),
        ("rules.py", "relu_twice", "twice", "stale: rules.py changed"),
        ("race.json", "1.5", "9.5", "edited: race.json"),
        ("race.stamp.json", '"measured"', '"other"', "is not a stamp"),
    ]:
        kept = (project / file).read_text()
        edit(project / file, old, new)
        assert (found := verdict())[0] == 1 and said in found[1]
        (project / file).write_text(kept)
    for worse, said in [("1.4", "it is 1.4 to 2"), ("NaN", "has no number"), ("null", "no number")]:
        times.write_text(f'{{"rows": [{{"ratio": 2}}, {{"ratio": {worse}}}]}}')
        assert prove("measure", "race")[0] == 0 and said in verdict()[1]


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ('["true"]', "did not write race.json"),
        ('["sh", "-c", "echo 1 > race.json; false"]', "exit status 1"),
        ('["sh", "-c", "echo 1 > race.json; echo >> rules.py"]', "changed while it ran"),
        ('["true"]\nneeds = ["no-such-peer>=1"]', "needs no-such-peer"),
    ],
)
def test_only_a_run_that_measured_is_stamped(command, said, project, prove):
    (project / "race.json").write_text("1")
    toml = MEASURED.replace('["cp", "times.txt", "race.json"]', command)
    status, facts = prove("measure", "race", toml=toml)
    assert status and said in facts["message"] and not (project / "race.stamp.json").exists()


def test_claims_trust_no_flag_and_no_run_on_other_files(project, prove):
    toml = '[checks.there]\nrun = ["test", "-e", "proof"]\n[claims.it]\ntext = ""\nchecks = "there"'
    assert prove("gate", toml=toml)[0] == 1
    edit(project / ".gate/gate.json", "false", "true")
    assert prove("claims")[0] == 1
    (project / "proof").touch()
    assert (prove("claims")[0], prove("gate")[0]) == (0, 0)
    (project / "proof").unlink()
    assert prove("claims")[0] == 1


@pytest.mark.parametrize("change", ["declaration", "hidden", "linked", "beside the reports"])
def test_claims_see_what_lies_off_the_tree(change, project, prove):
    for folder in (".hidden", "../elsewhere", "out"):
        (project / folder).mkdir()
        (project / folder / "file").write_text("one")
    (project / "link").symlink_to("../elsewhere")
    (project / "link/loop").symlink_to(project)
    toml = PASSES + MEASURED.partition("[claims")[0].replace("rules.py", ".hidden")
    (file := project / ".claims.toml").write_text(
        f'{HEAD}{toml}[claims.it]\ntext = "one"\nchecks = "fine"'
    )
    where = ("--project", str(file), "--out", "out")
    assert prove("gate", *where)[1]["date"] == prove("claims", *where)[1]["gate_date"]
    files = {"hidden": ".hidden/file", "linked": "link/file", "beside the reports": "out/file"}
    edit(project / files.get(change, file), "one", "two")
    assert prove("claims", *where)[1]["gate_date"] is None


def test_each_file_gets_the_modules_beside_it(project, prove, warm):
    for folder, factor in (("old", 2), ("new", 3)):
        (project / folder).mkdir()
        (project / folder / "gated_layers.py").write_text(f"FACTOR = {factor}")
        (project / folder / "net.py").write_text(
            "import tokitai_verify as tv\nfrom gated_layers import FACTOR\n"
            "net = tv.program(lambda x: x * FACTOR, x=tv.f32[4])"
        )
    toml = '[checks.it]\nequiv = [["old/net.py", "new/net.py"]]\nmust_fail = true'
    assert prove("gate", toml=toml)[0] == 0


def test_a_test_that_never_ran_is_missed(project, prove):
    (project / "test_it.py").write_text(
        "import os, pytest\ndef test_a(): pass\ndef test_slow(): pass\n"
        "@pytest.mark.xfail\ndef test_excused(): pass\n"
        "def test_b(): os._exit(0)\ndef test_c(): assert False\n"
    )
    toml = 'pytest = ["--disable-plugin-autoload", "-k", "not slow"]\n[checks.it]\ntests = "."'
    status, facts = prove("gate", toml=toml)
    outcomes = {x["name"].partition("::test_")[2]: x["outcome"] for x in facts["findings"]}
    assert (status, outcomes) == (
        1,
        {"a": "passed", "b": "failed", "c": "failed", "excused": "skipped", "slow": "skipped"},
    )


def test_a_stamp_holds_in_a_windows_checkout_elsewhere(project, prove):
    (project / "times.txt").write_text('{"rows": [{"ratio": 2}]}\n')
    (project / "__pycache__").mkdir()
    assert prove("measure", "race", toml=MEASURED.replace("rules.py", "**"))[0] == 0
    other = shutil.copytree(project, project.parent / "other")
    for file in other.glob("*.*"):
        file.write_text(file.read_text(), newline="\r\n")
    (other / "__pycache__/model.pyc").touch()
    assert prove("claims", "--project", str(other))[0] == 0


def test_an_interrupt_ends_the_commands(project, prove):
    script = f"sleep 0.1; kill -INT {os.getpid()}; sleep 5; touch late"
    Path("claims.toml").write_text(f'{HEAD}[checks.it]\nrun = ["sh", "-c", "{script}"]')
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert main(["gate"]) == 130
    finally:
        signal.signal(signal.SIGINT, before)
    assert not Path("late").exists() and not Path(".gate/gate.json").exists()


def test_a_partial_run_establishes_no_claim_that_needs_more(project, prove):
    toml = f'{PASSES}[checks.bad]\nrun = ["false"]\n[checks.long]\nrun = ["false"]\nfull = true\n'
    toml += '[claims.it]\ntext = ""\nchecks = ["fine", "bad"]'
    status, facts = prove("gate", "--only", "fine", toml=toml)
    assert (status, facts["claims"], facts["only"]) == (0, [], ["fine"])
    assert prove("claims")[0] == prove("gate", "--only", "long")[0] == 1
    assert [x["outcome"] for x in prove("gate")[1]["findings"]] == ["passed", "failed", "skipped"]


def test_a_users_text_stays_text(project, prove):
    toml = '[claims."<b>|*x*\\u001b"]\ntext = "<script>[a](b)\\n# ]]>"\nchecks = ["\\u0001&"]'
    assert prove("gate", toml=toml)[0] == 1
    (case,) = ElementTree.parse(project / ".gate/gate.xml").iter("testcase")
    assert case.get("name") == "<b>|*x*\\x1b"
    assert r"\<script\>\[a\](b) \# \]\]\>" in (project / ".gate/gate.md").read_text()


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        ("", "nothing would be checked"),
        ("[checks", "is not TOML"),
        ("#" * 2**20, "past the limit"),
        ("x = " + "[" * 5000, "is not TOML"),
        (PASSES.replace("checks", "check"), "'check' has no meaning"),
        (PASSES + "must_fial = true", "'must_fial' has no meaning"),
        (PASSES + 'rules = ["r.py"]', "just one of the keys"),
        ("[checks.a]\nrules = []", "rules is empty"),
        ('[checks.a]\nequiv = ["a", "b"]', "a list of pairs"),
        ('[checks.a]\nprograms = "a"\ntargets = "gpu"', "may be cpu, cuda, hip"),
        ('[checks.a]\nmeasure = "m"', "there is no measurement m"),
        ('[claims.a]\ntext = ""\nestablished = true', "'established' has no meaning"),
        ('[claims.a]\ntext = ""\nfigures = [{measurement = "m", at = "x"}]', "least or most"),
        (PASSES + 'full = true\n[claims.a]\ntext = ""\nchecks = "fine"', "only with --full"),
        ('[measurements.m]\nfile = "m.json"\nrun = "true"', "could never be stale"),
        (f'root = "{"long" * 99}"', "there is no folder"),
        ('[checks.a]\nrules = "r"\nmust_fail = true\ncauses.r = ""', "any refutation would do"),
        ('include = "gone.toml"', "cannot read"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_is_refused(toml, said, project, prove):
    status, facts = prove("gate", toml=toml)
    assert status == 2 and said in facts["message"]


def test_a_file_from_windows_reads_the_same(project):
    clean = load_project(path := project / "claims.toml")
    path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert load_project(path) == clean


def test_the_first_formats_are_read(tmp_path, prove):
    sample = shutil.copytree(ROOT / "tests/data/gate-1", tmp_path / "sample")
    report = read_report(sample / "gate.json")
    assert report.verdict == "proved" and "1 of 1 claims are established" in markdown(report)
    assert prove("claims", "--project", str(sample))[0] == 0
    edit(sample / "gate.json", '"met": true', '"met": "no"')
    with pytest.raises(InputError, match=r"not a report of the gate.*'no' is out of place"):
        read_report(sample / "gate.json")


def test_the_manual_shows_the_example():
    assert (ROOT / "examples/gated/claims.toml").read_text() in (ROOT / "docs/gate.md").read_text()
