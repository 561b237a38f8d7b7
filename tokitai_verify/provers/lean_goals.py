"""Propositions outside the library: tried by Lean's tactics, or sought in a user's file."""

import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from textwrap import indent
from typing import Any

from tokitai_verify.errors import UnprovedError
from tokitai_verify.provers import lean, lean_install
from tokitai_verify.storage import Shelf, code_digest, digest, work_folder

HEADING = "set_option autoImplicit false\n"
_BINDER = Path(__file__).with_name("Binder.lean")
_ONE_THEOREM = Path(__file__).with_name("OneTheorem.lean")
_HEARTBEATS = 60_000
_UNFOLD = "simp only [Nat.rec_zero, Nat.rec_add_one] at *"
_LEMMAS = """\
theorem Nat.rec_zero {a : Sort u} (z : a) (s : Nat → a → a) :
    Nat.rec (motive := fun _ => a) z s 0 = z := rfl
theorem Nat.rec_add_one {a : Sort u} (z : a) (s : Nat → a → a) (n : Nat) :
    Nat.rec (motive := fun _ => a) z s (n + 1) = s n (Nat.rec (motive := fun _ => a) z s n) := rfl
"""

Faults = dict[str, str | None]
"""For each proposition, why it is not proved, or None."""


def _cached(texts: Sequence[str], basis: str, replay: Callable[[list[str]], Faults]) -> Faults:
    """Lean's limits count steps and not seconds, so a failure is kept as a proof is."""
    shelf = Shelf("proofs")
    keys = {text: digest(text, basis, lean.NAME, code_digest("provers")) for text in texts}
    faults = {text: json.loads(kept) for text, key in keys.items() if (kept := shelf.get(key))}
    missing = [text for text in keys if text not in faults]
    for text, fault in replay(missing).items() if missing else ():
        faults[text] = fault
        shelf.put(keys[text], json.dumps(fault).encode())
    return faults


def _messages(output: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def _tactic(text: str) -> str:
    ways = ["decide +kernel", "intros; grind", "intros; omega"] + ["intros; bv_omega"] * (
        "BitVec" in text
    )
    binders = text.partition(",")[0]
    names = " ".join(name or "_" for name in re.findall(r"\((\w+) : |\[", binders))
    for size in re.findall(r"\((\w+) : Nat\)", binders) if "Nat.rec" in text else ():
        ways.append(f"intro {names}; induction {size} <;> (intros; (try {_UNFOLD}); grind)")
    return "first " + " ".join(f"| ({way})" for way in ways)


def by_tactics(texts: Sequence[str], installs: bool = True) -> Faults:
    """All in one run of Lean, which takes longer to start than to prove most of them."""

    def replay(missing: list[str]) -> Faults:
        head = f"{HEADING}universe u\nset_option maxHeartbeats {_HEARTBEATS}\n{_LEMMAS}"
        lines = [
            f"theorem bound{n} : {' '.join(text.split())} := by {_tactic(text)}\n"
            f"#print axioms bound{n}\n"
            for n, text in enumerate(missing)
        ]
        program = lean_install.ensure(installs)
        with work_folder() as name:
            Path(name, "Goals.lean").write_text(head + "".join(lines), encoding="utf-8")
            output = lean.run([str(program), "--json", "Goals.lean"], Path(name), program)
        own: list[list[dict[str, Any]]] = [[] for _ in missing]
        for message in _messages(output):
            if (line := message["pos"]["line"] - head.count("\n")) > 0:
                own[min((line - 1) // 2, len(own) - 1)].append(message)
        failed = "Lean's tactics do not close it"
        return {text: lean.fault_in(n, own[n]) and failed for n, text in enumerate(missing)}

    return _cached(texts, "tactics", replay)


def _imported(source: bytes) -> list[str]:
    """The modules of Tokitai's library that it seems to import. One too many costs only time."""
    named = re.findall(r"\bimport\s+([\w.]+)", source.decode(errors="replace"))
    files = (file.relative_to(lean.LIBRARY) for file in lean.library_files(lean.LIBRARY))
    modules = (".".join(file.with_suffix("").parts) for file in files if file.suffix == ".lean")
    return [module for module in modules if module in named]


def _shortened(message: str) -> str:
    """An unsolved goal comes after its context, so the end is kept too."""
    return message if len(message) <= 900 else f"{message[:300]}\n...\n{message[-600:]}"


def by_file(texts: Sequence[str], source: bytes, installs: bool = True) -> Faults:
    """Each is bound to whichever theorem of the file states it, whatever that is called.

    The propositions are elaborated apart from the file, and a program compares the two, so no
    notation, instance or definition in the file bears on what they say. What it imports of the
    library is built from the package's own copy.
    """
    modules = _imported(source)

    def replay(missing: list[str]) -> Faults:
        program = lean_install.ensure(installs)
        goals = "".join(f"def TokitaiGoals.g{n} : Prop := {t}\n" for n, t in enumerate(missing))
        with lean.scratch_copy(lean.LIBRARY, lean.library_files(lean.LIBRARY)) as folder:
            if modules:
                lean.lake(program, folder, "build", *modules)
            path = os.pathsep.join(map(str, (folder / ".lake/build/lib/lean", folder)))
            for module, data in (("Proof", source), ("Goals", (HEADING + goals).encode())):
                (folder / f"{module}.lean").write_bytes(data)
                command = [str(program), "--json", "-o", f"{module}.olean", f"{module}.lean"]
                for each in _messages(lean.run(command, folder, program, LEAN_PATH=path)):
                    if each["severity"] == "error":
                        place = f"line {each['pos']['line']}" if data is source else "the goal"
                        said = _shortened(each["data"].replace(f"{folder}/", ""))
                        return dict.fromkeys(missing, f"Lean rejects {place}: {said}")
            command = [str(program), "--run", str(_BINDER), str(len(missing))]
            found = json.loads(lean.run(command, folder, program, LEAN_PATH=path).splitlines()[-1])
        if isinstance(found, str):
            return dict.fromkeys(missing, f"Lean's kernel rejects it: {found[:600]}")
        return dict(zip(missing, map(_judged, found), strict=True))

    library = lean.library_digest(lean.LIBRARY) if modules else ""
    return _cached(texts, digest(source, _BINDER.read_bytes(), library), replay)


def _judged(proofs: list[list[str]]) -> str | None:
    """From the axioms of each theorem that states one proposition."""
    if not proofs:
        return "no theorem in it states the goal"
    extra = min((set(axioms) - lean.ALLOWED_AXIOMS for axioms in proofs), key=len)
    return f"its proof relies on {', '.join(sorted(extra))}" if extra else None


def theorem(name: str, text: str, tactics: str = "sorry") -> str:
    """Its variables come before the colon, so that they are in the context of the first goal."""
    binders, _, body = text[2:].partition(",\n") if text.startswith("∀ ") else ("", "", text)
    return f"theorem {name} {binders} :\n    {body.strip()} := by\n{indent(tactics, '  ')}\n"


def printed(texts: Sequence[str]) -> list[str]:
    """The first goal of each one's `theorem`, as Lean prints it."""
    program = lean_install.ensure()
    proofs = (theorem(f"goal{n}", text, "trace_state\nsorry") for n, text in enumerate(texts))
    with work_folder() as name:
        Path(name, "Goals.lean").write_text(HEADING + "".join(proofs), encoding="utf-8")
        messages = _messages(lean.run([str(program), "--json", "Goals.lean"], Path(name), program))
    for error in (each["data"] for each in messages if each["severity"] == "error"):
        raise UnprovedError(f"Lean rejects a goal: {_shortened(error)}")
    messages.sort(key=lambda each: each["pos"]["line"])
    return [each["data"] for each in messages if each["severity"] == "information"]


def beyond_tactics(sources: Sequence[bytes]) -> list[str | None]:
    """Why each file is more than `HEADING` and one theorem without effects. None of it is run."""
    program, files = lean_install.ensure(), [f"{n}.lean" for n in range(len(sources))]
    with work_folder() as name:
        for file, source in zip(files, sources, strict=True):
            Path(name, file).write_bytes(source)
        output = lean.run([str(program), "--run", str(_ONE_THEOREM), *files], Path(name), program)
    return [fault and _shortened(fault) for fault in json.loads(output.splitlines()[-1])]
