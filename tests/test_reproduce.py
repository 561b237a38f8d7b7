"""`artifacts/reproduce`, on a small project whose measurements take no time."""

import csv
import hashlib
import json

import pytest
import results
from reproduction import steps
from reproduction.__main__ import reproduce
from reproduction.journal import Step

import tokitai_verify as tv
from tokitai_verify.gate.project import load_project

PROJECT = """
format = 1
[checks.long]
measure = ["tamper"]
full = true
[checks.short]
run = ["python", "-c", "pass"]
"""
MEASUREMENT = """
[measurements.{0}]
file = "{0}.json"
run = ["python", "script.py", "{0}"]
files = ["script.py", "{0}.txt"]
"""
SCRIPT = """
import json, pathlib, sys
name, *options = sys.argv[1:]
print(name, file=open("ran", "a"))
if pathlib.Path(f"{name}.txt").read_text() == "broken":
    sys.exit("no <peer> | here")
rows = [{"case": "fresh"}]
json.dump({"rows": rows, "runs": rows}, open(options[-1] if options else f"{name}.json", "w"))
"""
NAMES = ("rules", "scale", "tamper")
COMMITTED = json.dumps({"rows": [{"case": "committed"}], "runs": [{"case": "committed"}]})


@pytest.fixture
def project(tmp_path, monkeypatch):
    (root := tmp_path / "project").mkdir()
    (root / "claims.toml").write_text(PROJECT + "".join(map(MEASUREMENT.format, NAMES)))
    (root / "script.py").write_text(SCRIPT)
    for name in NAMES:
        (root / f"{name}.json").write_text(COMMITTED)
        (root / f"{name}.txt").write_text("broken" if name == "rules" else "")
    monkeypatch.setattr(steps.Runner, "figures", lambda self: Step("measured"))
    return load_project(root / "claims.toml")


def states(out):
    with (out / "tables/steps.csv").open() as file:
        return {row["step"]: (row["state"], row["cause"]) for row in csv.DictReader(file)}


def test_the_quick_form_shows_what_it_lacks_and_goes_on(project, tmp_path):
    out = tmp_path / "out"
    assert reproduce(project, out, True, []) == 1
    assert states(out) == {
        "rules": ("failed", "exit status 1: no <peer> | here (see logs/rules.log)"),
        "scale": ("not measured", "--quick leaves it out"),
        "tamper": ("measured", ""),
        "gate": ("measured", ""),
    }
    assert (out / "tables/tamper.csv").read_text() == "case\nfresh\n"
    assert {(project.root / f"{name}.json").read_text() for name in NAMES} == {COMMITTED}
    files = [file for file in out.rglob("*") if file.is_file() and file.name != "manifest.json"]
    assert not any('"committed"' in file.read_text() for file in files)
    assert r"**failed**: exit status 1: no \<peer\> \| here" in (out / "index.md").read_text()
    assert json.loads((out / "manifest.json").read_text())["sha256"] == {
        str(file.relative_to(out)): hashlib.sha256(file.read_bytes()).hexdigest() for file in files
    }
    assert out / "gate/gate.html" in files


def test_the_quick_form_installs_only_for_what_is_added_to_it(project, tmp_path, monkeypatch):
    monkeypatch.setattr(steps.Runner, "_install", lambda self, measurement: "no peer")
    assert reproduce(project, tmp_path / "out", True, ["scale", "tamper"]) == 1
    found = states(tmp_path / "out")
    assert (found["scale"], found["tamper"]) == (("failed", "no peer"), ("measured", ""))


@pytest.mark.thorough
@pytest.mark.parametrize("name", [name for name in steps.QUICK if name != "gate"])
def test_each_of_our_quick_measurements_makes_its_table(name, tmp_path):
    ours = load_project(results.ROOT / "obligations/claims.toml")
    status = reproduce(ours, tmp_path / "out", True, [name])
    assert (states(tmp_path / "out")[name], status) == (("measured", ""), 0)


def test_a_result_that_makes_no_table_fails_its_step(project, tmp_path):
    (project.root / "rules.txt").write_text("")
    out = tmp_path / "out"
    assert reproduce(project, out, True, ["rules"]) == 1
    assert states(out)["rules"] == ("failed", "its result cannot be read: KeyError('rules')")


@pytest.mark.thorough
def test_the_full_form_resumes_and_measures_nothing_twice(project, tmp_path, monkeypatch):
    def ran(*only):
        (log := project.root / "ran").write_text("")
        return reproduce(project, out, False, [*only]), log.read_text().split()

    def interrupt(self):
        raise KeyboardInterrupt

    out = tmp_path / "out"
    with monkeypatch.context() as patch:
        patch.setattr(steps.Runner, "gate", interrupt)
        assert ran() == (130, ["rules", "scale"])
    assert states(out)["gate"] == ("not measured", "the run was interrupted before it")
    assert not (out / "results/rules.json").exists()
    assert ran() == (1, ["rules", "tamper"])
    assert states(out)["tamper"] == states(out)["scale"] == ("measured", "")
    (project.root / "scale.txt").write_text("other code")
    assert ran() == (1, ["rules", "scale", "tamper"])


def test_a_folder_of_other_files_is_left_alone(project):
    with pytest.raises(tv.InputError, match="holds something else"):
        reproduce(project, project.root, True, [])
