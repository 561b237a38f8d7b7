"""What a built Lean project declares: the axioms under each theorem, and its digest."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tokitai_verify.provers import lean
from tokitai_verify.storage import digest

_LISTER = Path(__file__).with_name("Declarations.lean")
_DIGITS = 32


@dataclass(frozen=True)
class Declaration:
    """Others are named by their places in the same list."""

    name: str
    kind: str
    unsafe: bool
    uses: Sequence[int]
    """All that its type, its value and its proof name."""
    module: str = ""
    """Empty for those of Lean and of other packages, which have none of the fields below."""
    lines: Sequence[int] | None = None
    """The first and the last, unless Lean made it for another declaration."""
    private: bool = False
    text: str = ""
    """Its type, and a definition's value."""
    mentions: Sequence[int] = ()
    """The constants in that text."""

    @property
    def citable(self) -> bool:
        return self.kind == "theorem" and bool(self.lines) and not self.private


class Environment:
    """The declarations of a module, of those that it imports, and all that they rest on."""

    def __init__(self, declarations: Sequence[Declaration], files: Mapping[str, str]) -> None:
        """`files` has each module's source."""
        self.declarations, self._files = declarations, files
        self._written = {(each.module, each.name): each for each in declarations if each.lines}
        self._users: dict[int, list[int]] = defaultdict(list)
        for number, each in enumerate(declarations):
            for used in set(each.uses):
                self._users[used].append(number)

    def place(self, declaration: Declaration) -> str:
        """What Lean made for a declaration, such as a part of its proof, is put down to that."""
        name, file = declaration.name, self._files[declaration.module]
        while name:
            if (written := self._written.get((declaration.module, name))) and written.lines:
                return f"{name}, {file}:{written.lines[0]}"
            name = name.rpartition(".")[0]
        return f"{declaration.name}, {file}"

    def covers(self, file: str, line: int) -> bool:
        """Whether a declaration was written there. An `example` leaves none."""
        own = (each for each in self._written.values() if self._files[each.module] == file)
        return any(each.lines and each.lines[0] <= line <= each.lines[1] for each in own)

    def _above(self, start: int, *, stop_at_own: bool = False) -> set[int]:
        found, waiting = {start}, [start]
        while waiting:
            for user in self._users[waiting.pop()]:
                if user not in found:
                    found.add(user)
                    if not (stop_at_own and self.declarations[user].module):
                        waiting.append(user)
        return found

    def faults(self) -> Iterator[tuple[str, set[int]]]:
        """Each place where an axiom that is not allowed comes in, and all that rests on it."""
        for number, axiom in enumerate(self.declarations):
            if axiom.kind != "axiom":
                continue
            if axiom.module:
                place = self.place(axiom).removeprefix(f"{axiom.name}, ")
                yield f"axiom {axiom.name}, {place}", self._above(number)
            # The kernel lets no theorem rest on the unsafe axioms, which serve the compiler.
            elif axiom.name not in lean.ALLOWED_AXIOMS and not axiom.unsafe:
                what = "sorry" if axiom.name == "sorryAx" else f"axiom {axiom.name}"
                for first in sorted(self._above(number, stop_at_own=True)):
                    if (user := self.declarations[first]).module:
                        yield f"{what} in {self.place(user)}", self._above(first)

    def digest(self, theorem: int) -> str:
        """Of its statement and of the project's definitions under that, at any depth.

        Lean's own helpers, such as `f.match_1`, are shared between declarations and named after
        the first. So these count by what they say, and not by their names.
        """
        order, numbers, parts = [theorem], {theorem: 0}, []
        for number in order:
            each = self.declarations[number]
            for mentioned in each.mentions:
                if numbers.setdefault(mentioned, len(order)) == len(order):
                    order.append(mentioned)
            nameless = each.module and (each.kind == "theorem" or not each.lines)
            links = [numbers[mentioned] for mentioned in each.mentions]
            parts.append(json.dumps(["" if nameless else each.name, each.kind, each.text, links]))
        return digest(*parts)[:_DIGITS]


def environments(program: Path, folder: Path, files: Mapping[str, str]) -> list[Environment]:
    """One for each of these modules that no other imports. They must have been built."""
    output = lean.lake(program, folder, "env", str(program), "--run", str(_LISTER), *files)
    lists = (json.loads(line) for line in output.split("\n") if line.startswith("[{"))
    return [Environment([Declaration(**each) for each in found], files) for found in lists]
