"""What a command says: progress on standard error, then one table or one JSON object."""

import json
import os
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, TextIO

from tokitai_verify.errors import InputError, RefutedError, ToolchainError, UnprovedError
from tokitai_verify.progress import Bar, on_terminal
from tokitai_verify.room import no_memory

if TYPE_CHECKING:
    from tokitai_verify.ledger import Ledger

FORMAT = 1
_COUNTED = {
    "proving": "obligations",
    "compiling": "kernels",
    "tracing": "rules",
    "judging": "rules",
    "tuning": "candidates",
    "gating": "cases",
}
_OUTCOMES = (
    (RefutedError, "refuted", 1),
    (InputError, "error", 2),
    (UnprovedError, "unknown", 3),
    (ToolchainError, "unknown", 3),
    (Exception, "error", 4),
)

Facts = dict[str, Any]


def printable(text: object, stream: TextIO) -> str:
    """Names from a user's file are shown, and never obeyed as terminal escapes."""
    plain = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))
    encoding = stream.encoding or "utf-8"
    return plain.encode(encoding, "backslashreplace").decode(encoding)


class Progress:
    """A bar on a terminal, and a line for each stage elsewhere."""

    def __init__(self, quiet: bool) -> None:
        self.quiet, self.shown, self.bar = quiet, {""}, Bar() if on_terminal() else None

    def __call__(self, stage: str, done: int, total: int) -> None:
        if self.bar:
            self.bar(stage, done, total)
            self.bar.show()
        elif stage not in self.shown and not self.quiet:
            print(
                stage + (f" {total} {_COUNTED.get(stage, 'steps')}" if total else ""),
                file=sys.stderr,
            )
        self.shown.add(stage)

    def stop(self) -> None:
        if self.bar:
            self.bar.close()


def ledger_facts(ledger: "Ledger") -> Facts:
    counts = [{"kind": k, "prover": p, "count": n} for (k, p), n in ledger.counts().items()]
    return {
        "verdict": ledger._verdict,
        "claim": ledger.claim,
        "numerics": ledger.numerics,
        "obligations": counts,
        "cached": sum(entry.cached for entry in ledger.entries),
        "rewrites": [asdict(step) for step in ledger.rewrites],
        "unproved": list(ledger.unproved),
        "trusted": list(ledger.trusted),
        "device": ledger.device or None,
        "degradations": list(ledger.degradations),
        "fallbacks": list(ledger.fallbacks),
    }


def _show(facts: Facts) -> None:
    hidden = (
        "format",
        "verdict",
        "obligations",
        "claim",
        "result",
        "shape",
        "rules",
        "proofs",
        "export",
    )
    lines = {name: value for name, value in facts.items() if name not in hidden}
    if "obligations" in facts:
        rows, total = facts["obligations"], sum(row["count"] for row in facts["obligations"])
        print(f"proved{' in part' * bool(facts['unproved'])}{':' * bool(total)} {facts['claim']}")
        for row in rows:
            print(f"  {row['kind']:<12}{row['count']:>5}  {row['prover']}")
        lines["cached"] = total and f"{facts['cached']} of {total} proofs"
        lines["rewrites"] = ", ".join(dict.fromkeys(step["rule"] for step in facts["rewrites"]))
        listed = ("unproved", "trusted", "degradations", "fallbacks")
        lines |= {name: "; ".join(facts[name]) for name in listed}
    lines["seconds"] = ", ".join(f"{name} {value:.3g}" for name, value in facts["seconds"].items())
    if "cross_check" in facts:
        lines["cross_check"] = (facts["cross_check"] or {}).get("summary", "not made")
    for name, value in lines.items():
        if isinstance(value, dict):
            value = ", ".join(f"{key}: {item}" for key, item in value.items())
        if value:
            print(f"{name.replace('_', '-'):<13}{printable(value, sys.stdout)}")


def outcome_of(error: Exception) -> tuple[str, int, str]:
    """The verdict, the exit status and the message."""
    if isinstance(error, MemoryError):
        error = InputError(no_memory("input of this size"))
    verdict, status = next((v, s) for kind, v, s in _OUTCOMES if isinstance(error, kind))
    message = f"internal error: {error!r}" if status == 4 else str(error)
    return verdict, status, message


def headed(verdict: str, message: str) -> str:
    return message if message.startswith(verdict) else f"{verdict}: {message}"


def refuse(error: Exception, as_json: bool) -> int:
    verdict, status, message = outcome_of(error)
    if status == 4 and os.environ.get("TOKITAI_DEBUG") == "1":
        traceback.print_exception(error)
    if as_json:
        facts = {"format": FORMAT, "verdict": verdict, "message": message}
        print(json.dumps(facts | getattr(error, "facts", {})))
    print(printable(headed(verdict, message), sys.stderr), file=sys.stderr)
    return status


def report(command: Callable[[Progress], Facts], as_json: bool) -> int:
    """Run a command, say what came of it, and return the exit status."""
    progress, start = Progress(quiet=as_json), time.perf_counter()
    try:
        try:
            facts: Facts = {"format": FORMAT} | command(progress)
        finally:
            progress.stop()
    except Exception as error:
        return refuse(error, as_json)
    facts["seconds"] = facts.get("seconds", {}) | {"total": time.perf_counter() - start}
    status: int = facts.pop("status", 0)
    result, said = facts.pop("text", None), facts.pop("said", None)
    if as_json:
        print(json.dumps(facts))
    elif said:
        print(printable(said, sys.stdout))
    else:
        # Standard output holds the result alone, if there is one, so that it can be piped.
        with redirect_stdout(sys.stdout if result is None else sys.stderr):
            _show(facts)
        print(result or "", end="")
    return status
