"""What the scripts here share: their options, the machine's description, and a result's file."""

import argparse
import json
import os
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

FOLDER = Path(__file__).parent
ROOT = FOLDER.parent
MODELS = Path(os.environ.get("TOKITAI_MODELS", ROOT / ".venv/models"))


def parser(description: str | None, file: str) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("--quick", action="store_true", help="a few cases; it needs --out")
    made.add_argument("--out", "--output", type=Path, help=f"in place of artifacts/{file}")
    made.set_defaults(committed=FOLDER / file)
    return made


def parsed(made: argparse.ArgumentParser, *narrowing: str) -> argparse.Namespace:
    """Part of a run never takes the place of a whole one. `narrowing` options make it a part."""
    arguments = made.parse_args()
    for name in ("quick", *narrowing):
        if getattr(arguments, name) != made.get_default(name) and not arguments.out:
            made.error(f"--{name} measures only a part, so name a file for it with --out")
    arguments.out = arguments.out or arguments.committed
    return arguments


def machine() -> dict[str, Any]:
    # A benchmark must clear OpenBLAS's variables before NumPy loads, so these wait.
    import numpy as np
    from threadpoolctl import threadpool_info

    from tokitai_verify.runtime import toolchain
    from tokitai_verify.source import isa

    blas = next(library for library in threadpool_info() if library["user_api"] == "blas")
    described = (
        Path("/proc/cpuinfo").read_text().split("\n\n")[0] if sys.platform == "linux" else ""
    )
    cpu = dict(map(str.strip, line.split(":", 1)) for line in described.splitlines())
    return {
        "cpu": {key: cpu.get(key) for key in ("model name", "cpu family", "model")},
        "cores": os.cpu_count(),
        "isa": isa.chosen().name,
        "compiler": toolchain.version(toolchain.compiler()),
        "python": platform.python_version(),
        "numpy": np.__version__,
        "blas": {key: blas.get(key) for key in ("internal_api", "version", "architecture")},
    }


def processor(result: dict[str, Any]) -> str:
    cpu = result["machine"]["cpu"]
    name = re.sub(r"\((R|TM)\)| Processor", "", cpu["model name"] or "an unnamed processor")
    model = f" (family {cpu['cpu family']}, model {cpu['model']})" if cpu["model"] else ""
    return f"{result['machine']['cores']} cores of {name}{model}"


def save(path: Path, report: dict[str, Any]) -> None:
    from tokitai_verify.storage import write_files

    write_files(path.parent, {path.name: json.dumps(report, indent=1) + "\n"})


def precompile_intrinsics(folder: Path, isas: Iterable[Any]) -> str:
    """Parsing them takes gcc longer than most kernels do. It finds these if they are CPATH."""
    from tokitai_verify.runtime import toolchain
    from tokitai_verify.source.isa import PORTABLE
    from tokitai_verify.source.printer import compiler_options

    (compiled := folder / "immintrin.h.gch").mkdir(parents=True, exist_ok=True)
    (header := folder / "all.h").write_text("#include <immintrin.h>\n")
    for each in (each for each in isas if each != PORTABLE and not (compiled / each.name).exists()):
        options = [*compiler_options(each), "-fPIC", "-pthread", "-o", compiled / each.name]
        subprocess.run([toolchain.compiler(), *options, header], check=True)
    return str(folder)


@contextmanager
def unoptimised() -> Iterator[None]:
    """C is built with -Og, which is several times quicker, where only the answers matter."""
    from tokitai_verify.runtime import toolchain
    from tokitai_verify.source import isa
    from tokitai_verify.storage import cache_root, work_folder, write_files

    # A binary's key holds its compiler's path, so the script has a lasting one.
    script = cache_root() / "cc-Og"
    text = f'#!/bin/sh\nexec {shlex.quote(toolchain.compiler())} "$@" -Og\n'
    write_files(script.parent, {script.name: text})
    script.chmod(0o755)
    with work_folder() as folder:
        headers = precompile_intrinsics(Path(folder), [isa.chosen()])
        with mock.patch.dict(os.environ, CC=str(script), CPATH=headers):
            yield
