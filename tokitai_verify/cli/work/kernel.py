"""Finding a handwritten kernel in a file, and proving it."""

from pathlib import Path

from tokitai_verify.cli.console import Facts, ledger_facts
from tokitai_verify.compiling import proved
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.programs import defined_in, file_and_name
from tokitai_verify.handwritten.language import Handwritten
from tokitai_verify.plan import Options


def prove_kernel(
    file: str, options: Options, keep_target: bool, plan: Path | None, emit: Path | None
) -> Facts:
    path, name = file_and_name(Path(file))
    if path.suffix.lower() != ".py":
        raise InputError(f"{path} is not a Python file: give file.py[:name]")
    kernels = {key: x for key, x in defined_in(path).items() if isinstance(x, Handwritten)}
    if not kernels:
        raise InputError(f"{path} defines no kernel and no schedule")
    if name not in kernels and (name or len(kernels) > 1):
        raise InputError(
            f"name one of the kernels in {path}, as {path.name}:NAME: {', '.join(kernels)}"
        )
    found = proved(kernels[name or next(iter(kernels))], options, keep_target=keep_target)
    if emit:
        found._emit(emit)
    if plan:
        found.save(plan)
    files = ", ".join(str(each) for each in (plan, emit) if each)
    return ledger_facts(found.ledger) | {"written": files or None}
