"""Checking what a report is of, and writing its page."""

from collections.abc import Sequence
from pathlib import Path

from tokitai_verify.cli.console import Facts, headed, ledger_facts, outcome_of
from tokitai_verify.cli.work.equiv import facts_of, parsed_ranges
from tokitai_verify.compiling import proved
from tokitai_verify.equivalence.verdict import decided
from tokitai_verify.errors import InputError, RefutedError, ToolchainError, UnprovedError
from tokitai_verify.frontend.programs import defined_in, file_and_name
from tokitai_verify.frontend.tracer import Program
from tokitai_verify.gate.findings import read_report
from tokitai_verify.handwritten.language import Handwritten
from tokitai_verify.plan import Options
from tokitai_verify.producers.choices import Policy
from tokitai_verify.producers.cost import weights_named
from tokitai_verify.provers.discharge import Effort
from tokitai_verify.report.equivalences import equivalence_page
from tokitai_verify.report.gates import gate_page, gate_summary
from tokitai_verify.report.plans import plan_page, refusal_page
from tokitai_verify.storage import atomic_file

_STATUS = {"proved": 0, "refuted": 1, "unknown": 3}


def _written(output: Path, page: str, facts: Facts) -> Facts:
    with atomic_file(output) as file:
        file.write(page.encode())
    said = f"{facts['said']}\n  {'written':<11}{output}"
    return facts | {"written": str(output), "status": _STATUS[facts["verdict"]], "said": said}


def _program(argument: str) -> object:
    """A kernel comes with the program that specifies it, so kernels come first."""
    path, name = file_and_name(Path(argument))
    if path.suffix.lower() != ".py":
        return argument
    found = {k: x for k, x in defined_in(path).items() if isinstance(x, Program | Handwritten)}
    likely = [key for key in found if isinstance(found[key], Handwritten)] or [*found]
    if name in found or (not name and len(likely) == 1):
        return found[name or likely[0]]
    if not found:
        raise InputError(f"{path} defines no program, no kernel and no schedule")
    raise InputError(f"name what to report on, as {path.name}:NAME: {', '.join(found)}")


def of_plan(
    argument: str,
    output: Path,
    target: str | None,
    numerics: str,
    weights: str,
    effort: Effort,
    unproved: bool,
    trust: Path | None,
) -> Facts:
    options = Options(
        "cpu" if target is None else target,
        numerics,
        effort=effort,
        policy=Policy(weights_named(weights)),
        allow_unproved=unproved,
    )
    name = Path(argument).name
    try:
        plan = proved(_program(argument), options, keep_target=target is None, trust=trust)
    except (RefutedError, UnprovedError, ToolchainError) as error:
        verdict, _, message = outcome_of(error)
        page = refusal_page(name, verdict, message, vars(error).get("refusal"))
        facts = {"verdict": verdict, "message": message, "said": headed(verdict, message)}
        return _written(output, page, facts | getattr(error, "facts", {}))
    effort.progress("drawing", 0, 0)
    facts, ledger = ledger_facts(plan.ledger), plan.ledger
    said = f"{facts['verdict']}: {'proved in part ' * bool(ledger.unproved)}{ledger.claim}"
    return _written(output, plan_page(name, plan), facts | {"said": said})


def of_equivalence(
    programs: tuple[str, str], output: Path, numerics: str, ranges: Sequence[str], effort: Effort
) -> Facts:
    result = decided(*programs, numerics, parsed_ranges(ranges), effort)
    effort.progress("drawing", 0, 0)
    first, second = (Path(program).name for program in programs)
    names = programs if first == second else (first, second)
    return _written(output, equivalence_page(names, result), facts_of(result, None))


def of_gate(path: Path, output: Path) -> Facts:
    report = read_report(path)
    facts = {"verdict": report.verdict, "said": gate_summary(report)}
    return _written(output, gate_page(report), facts)
