"""A run's folder, and the record of what became of each step."""

import json
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import results

from tokitai_verify.errors import InputError
from tokitai_verify.gate.machine import checksum

FORMAT = 1
FILE = "steps.json"
GATE = "gate"
_PARTS = ("results", "logs", "tables", "plots", GATE)
State = Literal["measured", "failed", "not measured"]


@dataclass(frozen=True)
class Step:
    state: State
    cause: str = ""
    seconds: int = 0
    result: str = ""
    """Its file, within the folder. A step that failed may have written one too."""
    sha256: str = ""


@dataclass
class Journal:
    folder: Path
    form: Literal["quick", "full"]
    steps: dict[str, Step] = field(default_factory=dict)

    def enter(self, name: str, step: Step) -> None:
        self.steps[name] = step
        self.save()

    def save(self) -> None:
        steps = {name: asdict(step) for name, step in self.steps.items()}
        results.save(self.folder / FILE, {"format": FORMAT, "form": self.form, "steps": steps})

    def holds(self, name: str, file: Path) -> bool:
        """Whether this file is what the step measured."""
        step = self.steps.get(name, Step("not measured"))
        own = (file, self.folder / step.result)
        return step.state == "measured" and all(
            path.is_file() and checksum(path) == step.sha256 for path in own
        )

    def found(self) -> dict[str, Any]:
        """The results of this run, by step. Nothing else may fill a table."""
        written = {name: step.result for name, step in self.steps.items() if step.result}
        return {name: json.loads((self.folder / at).read_bytes()) for name, at in written.items()}


def opened(folder: Path, quick: bool, adding: bool) -> Journal:
    """A full run goes on if it did not end well, or is added to. Any other starts from nothing."""
    journal, path = Journal(folder, "quick" if quick else "full"), folder / FILE
    if path.exists():
        try:
            earlier = json.loads(path.read_bytes())
            steps = {name: Step(**step) for name, step in earlier["steps"].items()}
            same_form = earlier["form"] == journal.form
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is not the record of a run: {error!r}") from error
        if not same_form:
            raise InputError(f"{folder} holds a {earlier['form']} run; name another with --out")
        ended = GATE in steps and steps[GATE].state == "measured"
        failed = any(step.state == "failed" for step in steps.values())
        if not quick and (adding or failed or not ended):
            journal.steps = steps
        else:
            for part in _PARTS:
                shutil.rmtree(folder / part, ignore_errors=True)
    elif folder.is_file() or (folder.exists() and any(folder.iterdir())):
        raise InputError(f"{folder} holds something else; name a new folder with --out")
    journal.save()
    return journal
