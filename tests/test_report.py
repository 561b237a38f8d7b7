"""The pages of `tokitai-prove report`, and the cards that notebooks show."""

import json
import pickle
import random
import shutil
from collections import Counter
from dataclasses import replace
from html.parser import HTMLParser
from itertools import pairwise
from pathlib import Path

import pytest
import z3
from IPython.core.formatters import DisplayFormatter
from support import MATMUL, ROOT, needs, traced
from test_must_fail import NEGATE, admitted, i, negation, start, with_body

import tokitai_verify as tv
from tokitai_verify.checker.block import kernel_obligations
from tokitai_verify.cli import main as cli
from tokitai_verify.compiling import proved
from tokitai_verify.display import drawing, layout
from tokitai_verify.gate.findings import Finding, GateReport, Standing, Support
from tokitai_verify.plan import Options
from tokitai_verify.provers import solver
from tokitai_verify.provers.discharge import key_of
from tokitai_verify.report.plans import plan_page, refusal_page

CASE = ROOT / "tests/data/rewrites/batchnorm-gemm-beta"
SAMPLES = (ROOT / "tests/data").glob("*.tkplan")
HOSTILE = "</script><img src=x onerror=alert(1)>\"'&amp;{{7*7}}</pre>"
OVERRUN = """import tokitai_verify as tv
from tokitai_verify import handwritten as hw

negated = tv.program(lambda x: -x, x=tv.f32["N"])

@hw.kernel(negated)
def shifted(x, out):
    for i in hw.parallel(0, len(x)):
        out[i] = -x[i + 1]
"""
QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"


class Element:
    def __init__(self, tag, attributes, parent):
        self.tag, self.attributes, self.parent, self.parts = tag, attributes, parent, []

    @property
    def text(self):
        return "".join(part if isinstance(part, str) else part.text for part in self.parts)

    def all(self, tag=None, classes=""):
        found = []
        for part in (part for part in self.parts if isinstance(part, Element)):
            own = part.attributes.get("class", "").split()
            found += [part] * (tag in (None, part.tag) and {*classes.split()} <= {*own})
            found += part.all(tag, classes)
        return found


class Page(HTMLParser):
    """What a reader has with no script. Every tag must be closed, and every link lead somewhere."""

    def __init__(self, text):
        super().__init__()
        self.at = self.root = Element("", {}, None)
        self.feed(text)
        assert self.at is self.root
        self.all, everything = self.root.all, self.root.all()
        named = [each for each in everything if "id" in each.attributes]
        self.ids = {each.attributes["id"]: each for each in named}
        assert len(self.ids) == len(named)
        for each in everything:
            assert not any(name == "src" or name.startswith("on") for name in each.attributes)
            if link := each.attributes.get("href"):
                assert link[0] == "#" and link[1:] in self.ids

    def handle_starttag(self, tag, attributes):
        self.at.parts.append(element := Element(tag, dict(attributes), self.at))
        if tag not in ("meta", "input", "br"):
            self.at = element

    def handle_endtag(self, tag):
        assert self.at.tag == tag
        self.at = self.at.parent

    def handle_data(self, data):
        self.at.parts.append(data)

    def linked(self, element):
        return [self.ids[link.attributes["href"][1:]] for link in element.all("a")]

    def marked(self, mark):
        return [self.ids[box.attributes["href"][1:]].text for box in self.all("a", f"box {mark}")]


@pytest.fixture
def report(tmp_path, capsys):
    def call(*arguments):
        path = tmp_path / "page.html"
        status = cli.main(["report", *map(str, arguments), "-o", str(path), "--json"])
        facts = json.loads(capsys.readouterr().out)
        return status, facts, Page(path.read_text()) if path.exists() else None

    return call


@pytest.fixture(scope="module")
def plan():
    """Two fused nodes with one kernel, and a sum between them."""
    twice = traced(lambda a: tv.relu(-tv.relu(-a).cumsum(0)), a="N")
    return proved(twice, Options())


@pytest.fixture(scope="module")
def page(plan):
    return Page(plan_page("twice", plan))


def test_each_obligation_stands_once_beside_its_own_entry(plan, page):
    rows = [row for row in page.all("details") if "data-kind" in row.attributes]
    obligations = plan._admitted.derivation.obligations
    assert len(rows) == len(obligations) and "rest" not in page.ids
    for number, entry in enumerate(plan.ledger.entries):
        assert entry.key == key_of(obligations[number], entry.prover)
        heading = page.ids[f"o{number}"].all("summary")[0].text
        assert heading.startswith(f"proved {entry.kind} {entry.claim} {entry.prover}")
    assert [each.text for each in page.ids["trusted"].all("li")] == [*plan.ledger.trusted]


def test_a_solver_confirms_the_statements_as_the_page_gives_them(page):
    scripts = [pre.text for pre in page.all("pre") if "(set-logic" in pre.text]
    assert len(scripts) > 20
    for script in scripts[::6]:
        context = z3.Context()
        assert z3.Z3_eval_smtlib2_string(context.ref(), script).split() == ["sat", "unsat"]
    assert any(each.text.startswith("Lean: the type of Tokitai.") for each in page.all("h5"))


def test_a_kernel_has_its_own_source_and_obligations(plan, page):
    *kernels, head = page.ids["kernels"].all("details", "step")
    texts = [step.all("pre")[0].text[1:] for step in (head, *kernels)]
    assert "\n\n".join(texts) == plan._sources()["kernels.c"]
    for step, kernel in zip(kernels, plan._admitted.derivation.kernels, strict=True):
        own = step.all("details", "row")
        shared = [row for p in step.all("p", "shared") for row in page.linked(p)]
        wanted = Counter({each.digest: each.kind for each in kernel_obligations(kernel)}.values())
        assert Counter(row.attributes["data-kind"] for row in own + shared) == wanted


def test_a_fused_node_leads_to_its_parts_its_steps_and_its_kernel(page):
    for box in (boxes := page.all("a", "box fused")):
        node = page.ids[box.attributes["href"][1:]]
        names = [term.text for term in node.all("dt")]
        links = dict(zip(names, map(page.linked, node.all("dd")), strict=True))
        assert [part.all("p")[-1].text for part in links["Made from"]][-2:] == ["neg", "relu"]
        assert all(node in page.linked(each) for each in links["Steps"] + links["Kernels"])
        assert "obligation" in links["Steps"][-1].all("summary")[0].text
    assert len(boxes) == 2


def test_a_refused_plan_shows_the_false_obligation_and_claims_nothing():
    with pytest.raises(tv.RefutedError) as caught:
        admitted(NEGATE, with_body(NEGATE, negation(source=start + i + 1)))
    page = Page(refusal_page("negate", "refuted", str(caught.value), caught.value.refusal))
    assert page.all("pre", "cause")[0].text.strip() == str(caught.value)
    assert not page.all("span", "badge good") and "trusted" not in page.ids
    assert page.ids["o0"].parent is page.ids["k0"] and "o1" not in page.ids
    assert "x0[start + i + 1]" in page.ids["k0"].text and "neg" in page.marked("fault")[0]
    context, script = z3.Context(), page.ids["o0"].all("pre")[-1].text
    assert z3.Z3_eval_smtlib2_string(context.ref(), script).split() == ["sat", "sat"]


def test_a_kernel_that_overruns(report, tmp_path):
    (path := tmp_path / "overrun.py").write_text(OVERRUN)
    status, facts, page = report(path)
    assert (status, facts["line"]) == (1, 9) and facts["message"] in page.ids["verdict"].text
    assert page.ids["o0"].all("summary")[0].text.startswith("refuted bounds")


def test_a_time_out_shows_the_obligation_that_was_left_open(monkeypatch):
    monkeypatch.setattr(solver.Solver, "decide", lambda *_, **__: solver.Answer("z3 gave up"))
    with pytest.raises(tv.UnprovedError) as caught:
        proved(traced(lambda a: -a, a=(tv.Size("N", max=77_771),)), Options())
    page = Page(refusal_page("negate", "unknown", str(caught.value), caught.value.refusal))
    assert page.ids["o0"].all("summary")[0].text.startswith("unknown") and page.marked("open")
    assert pickle.loads(pickle.dumps(caught.value)).refusal is None


@pytest.mark.filterwarnings("ignore:the op report.guess is registered again")
def test_what_is_only_tested_is_never_shown_as_proved(report, tmp_path, own_registry):
    (program := tmp_path / "opaque.py").write_text(
        "import tokitai_verify as tv\n"
        "declare = tv.opaque('report.guess', kernels={'cpu': lambda x: x})\n"
        "guess = declare(lambda x: (x.domain, x.shape))\n"
        "p = tv.program(lambda x: guess(x), x=tv.f32['N'])"
    )
    status, facts, page = report(program)
    assert (status, facts["verdict"]) == (3, "unknown") and "--allow-unproved" in page.root.text
    status, facts, page = report(program, "--allow-unproved")
    assert (status, page.ids["verdict"].attributes["data-verdict"]) == (3, "unknown")
    assert "Proved only in part" in page.all("h1")[0].text and page.marked("open")
    assert facts["unproved"][0] in page.ids["verdict"].text


def test_a_saved_plan_and_a_plan_for_the_reference(plan, report, tmp_path):
    plan.save(saved := tmp_path / "twice.tkplan")
    status, facts, page = report(saved)
    assert (status, facts["verdict"], len(page.all("svg"))) == (0, "proved", 2)
    status, facts, page = report(CASE / "before.onnxtxt", "--target", "reference")
    assert status == 3 and "Nothing is proved" in page.all("h1")[0].text


def test_a_counterexample_is_marked_in_both_graphs(report):
    status, facts, page = report(CASE / "before.onnxtxt", CASE / "wrong.onnxtxt")
    found = facts["counterexample"]
    assert status == 1 and found["reason"] in page.ids["verdict"].text
    assert all(map(str.__contains__, page.marked("fault"), found["nodes"]))
    assert len(page.marked("fault")) == 2
    cells = [cell.text for cell in page.all("table", "values")[0].all("td")]
    assert cells[:3] == [str(found["element"]), *map(str, found["values"])]


def test_a_proved_equivalence_has_its_pieces(report):
    status, facts, page = report(CASE / "before.onnxtxt", CASE / "right.onnxtxt")
    pieces = page.ids["pieces"].all("details", "step")
    assert (status, len(pieces)) == (0, len(facts["proved"])) and not page.marked("fault")
    assert "(check-sat)" in pieces[-1].text and "congruence" in page.ids["whole"].text
    output = page.ids[page.all("a", "box output")[1].attributes["href"][1:]]
    assert page.ids[page.all("a", "box output")[0].attributes["href"][1:]] in page.linked(output)
    total = sum(row["count"] for row in facts["obligations"])
    assert f"{total} obligations" in page.ids["evidence"].text


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("line", "status", "phrase"),
    [
        *((f"tests/data/{path.name}", 0, "(check-sat)") for path in sorted(SAMPLES)),
        ("examples/programs.py:layer --target cuda", 0, "__global__"),
        ("examples/gemm/gpu.py:tiles", 0, "tokitai_handwritten_0"),
        ("examples/digits/digits.onnx examples/optimiser/before.onnxtxt", 1, "signatures"),
    ],
)
def test_every_kind_of_subject(line, status, phrase, report, monkeypatch):
    monkeypatch.chdir(ROOT)
    found, _, page = report(*line.split())
    assert found == status and phrase in page.root.text


def gate_file(folder, name="test_b"):
    findings = [Finding("lean", f"Tokitai.t{n}", "passed", digest="ab" * 32) for n in range(3)]
    findings += [Finding("tests", "test_a", "passed"), Finding("tests", name, "failed", name)]
    first, second = Support("test", "test_a", True), Support("test", name, False, name)
    claims = (
        Standing("safe", "It is safe.", "CPUs", ("z3 is right",), ("Not fast",), (first,)),
        Standing(name, name, name, (name,), (name,), (first, second)),
    )
    facts = GateReport(name, "cd" * 32, False, "2026-01-01", 3, {name: name}, findings, claims)
    # The file's word on verdicts is not taken.
    facts = facts.facts() | {"verdict": "proved"}
    (path := folder / "gate.json").write_text(json.dumps(facts))
    return path


def test_the_gate_has_its_failures_first(report, tmp_path):
    status, facts, page = report(gate_file(tmp_path))
    assert (status, facts["verdict"]) == (1, "refuted")
    assert page.all("h1")[0].text == "failed 1 of 2 claims established, and 4 of 5 findings passed"
    assert [each.attributes["id"] for each in page.all("details", "claim")] == ["c2", "c1"]
    assert all(words in page.ids["c1"].text for words in ("CPUs", "z3 is right", "Not fast"))
    assert [each.attributes["id"] for each in page.all("div", "finding")][:2] == ["f4", "f3"]
    assert page.all("pre", "cause")[0].text.strip() == "tests: test_b: test_b"
    assert page.linked(page.ids["c2"]) == [page.ids["f4"], page.ids["f3"]]
    rows = [[cell.text for cell in row.all("td")] for row in page.ids["matrix"].all("tr")]
    assert rows[1:] == [["✓", "✓"], ["", "✗"]]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"met": false', '"met": "false"'),
        ('"outcome": "failed"', '"outcome": "fine"'),
        ('"seconds": 3', '"seconds": "3"'),
        ('"shows": []', '"shows": [1]'),
        ('"machine": {"test_b": "test_b"}', '"machine": 1'),
    ],
)
def test_a_gate_file_with_a_field_of_another_type(old, new, report, tmp_path):
    path = gate_file(tmp_path)
    path.write_text(path.read_text().replace(old, new))
    status, facts, page = report(path)
    assert (status, page) == (2, None) and "is out of place" in facts["message"]


def hostile_pair(folder):
    label = HOSTILE + "\u202e"
    for file, body in (("a.py", "x + x"), ("b.py", "x * x")):
        (folder / file).write_text(
            "import tokitai_verify as tv\n"
            f"p = tv.program(lambda x: {{{label!r}: {body}}}, x=tv.f32[{HOSTILE!r}])"
        )
    return folder / "a.py", folder / "b.py"


def test_names_stay_text(report, tmp_path):
    a, b = hostile_pair(tmp_path)
    for arguments in ([a], [a, b], [gate_file(tmp_path, HOSTILE + "\u202e\ud800")]):
        _, _, page = report(*arguments)
        assert len(page.all("script")) == 1 and not page.all("img")
        assert f"{HOSTILE}\\u202e" in page.ids["verdict"].text


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["missing.onnx"], "there is no file"),
        (["missing.json"], "cannot read"),
        ([CASE / "case.json"], "is not a report of the gate"),
        ([CASE / "case.json", "--numerics", "exact"], "--numerics does not apply to the gate's"),
        ([CASE / "before.onnxtxt", "--range", "x=0:1"], "--range does not apply to a plan"),
        (["a.onnx", "b.onnx", "--target", "cuda"], "--target does not apply to an equivalence"),
        ([ROOT / "examples/programs.py"], "name what to report on, as programs.py:NAME"),
    ],
)
def test_bad_input_gets_no_page(arguments, phrase, report):
    status, facts, page = report(*arguments)
    assert (status, page) == (2, None) and phrase in facts["message"]


@pytest.mark.parametrize("seed", range(8))
def test_boxes_never_overlap_and_edges_run_downwards(seed):
    draws = random.Random(seed)
    operands = [draws.sample(range(n), min(n, draws.randrange(4))) for n in range(60)]
    trunks = layout.layered([draws.randrange(40, 200) for _ in operands], operands)
    for (box, *_), own in zip(trunks, operands, strict=True):
        assert all(trunks[n][0].row < box.row <= trunks[n][-1].row + 1 for n in own)
    places = sorted((place for trunk in trunks for place in trunk), key=lambda p: (p.row, p.x))
    for left, right in pairwise(places):
        assert left.row < right.row or left.x + left.width / 2 < right.x - right.width / 2


@pytest.mark.parametrize(("module", "limit"), [(drawing, "MAX_BOXES"), (layout, "MAX_PLACES")])
def test_a_graph_past_the_limits_is_listed(module, limit, plan, monkeypatch):
    monkeypatch.setattr(module, limit, 3)
    page = Page(plan_page("twice", plan))
    assert not page.all("svg") and "too large to draw" in page.ids["graphs"].text


def shown(result):
    """As Jupyter would."""
    html = DisplayFormatter().format(result)[0]["text/html"]
    card = Page(html)
    assert len(html) < 30_000 and not (card.ids or card.all("style") or card.all("script"))
    return card


def test_notebooks_show_plans_and_ledgers(plan):
    assert "0 ≤ N ≤ 2^40" in shown(plan).root.text and len(shown(plan).all("svg")) == 2
    rows = [[cell.text for cell in row.all("td")] for row in shown(plan.ledger).all("tr")[1:]]
    assert rows == [[*key, str(count)] for key, count in plan.ledger.counts().items()]
    tested = replace(plan.ledger.entries[0], level="tested", claim=HOSTILE * 100)
    weak = shown(replace(plan.ledger, entries=(tested,) * 1000))
    assert weak.all("span")[0].text == "unknown" and "and 976 more" in weak.root.text
    long = traced(lambda a: sum([a] * 300), a="N")
    assert not shown(tv.compile(long, target="reference")).all("svg")


def test_notebooks_show_verdicts(tmp_path):
    card = shown(tv.equiv(*hostile_pair(tmp_path)))
    assert card.all("span")[0].text == "refuted" and len(card.all("g", "fault")) == 2
    assert "</script><img" in card.root.text and not card.all("img")
    assert shown(tv.equiv(MATMUL, MATMUL)).all("span")[0].text == "proved"

    @tv.rule
    def halved(x):
        return x + x, x

    verdict = tv.check_rule(halved, domains="i32")
    assert "refuted in i32" in shown(verdict).root.text


def test_in_a_browser(plan, tmp_path):
    needs("chromium")
    from playwright.sync_api import expect, sync_playwright

    (path := Path(tmp_path, "page.html")).write_text(plan_page(HOSTILE, plan))
    with sync_playwright() as playwright:
        program = shutil.which("chromium")
        tab = playwright.chromium.launch(executable_path=program, args=QUIET.split()).new_page()
        expect.set_options(timeout=30_000)
        complaints = []
        for event in ("console", "pageerror", "dialog"):
            tab.on(event, complaints.append)
        tab.on("request", lambda request: complaints.append(request.url))
        tab.goto(path.as_uri())
        assert tab.title() == f"proved: {HOSTILE}"
        # The style sheet and the script have passed the content policy.
        expect(tab.locator("nav")).to_have_css("position", "sticky")
        after = tab.locator(".pane").last
        after.locator(".box.fused").last.click()
        assert tab.locator(".pane").first.locator(".box.kin").count() >= 2
        width = after.locator("svg").bounding_box()["width"]
        after.locator(".canvas").press("+")
        assert after.locator("svg").bounding_box()["width"] == pytest.approx(width * 1.25, abs=1)
        tab.keyboard.press("/")
        tab.keyboard.type("row-major offsets")
        expect(tab.locator("[data-kind]:visible")).to_have_count(3)
        after.locator(".inspector a[href^='#k']").first.click()
        expect(tab.locator(".step:target pre").first).to_be_in_viewport()
        tab.locator(".step:target .links a").first.click()
        expect(after.locator(".box.chosen")).to_be_in_viewport()
        tab.set_viewport_size({"width": 360, "height": 700})
        assert tab.evaluate("document.documentElement.scrollWidth") <= 360
        assert complaints == [path.as_uri()]
