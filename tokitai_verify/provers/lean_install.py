"""Find Lean, or install it from conda-forge into the user's cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tokitai_verify.errors import UnprovedError
from tokitai_verify.storage import cache_root, writing_cache

VERSION = "4.33.0"


def prefix() -> Path:
    """Where Tokitai keeps its own installation."""
    return cache_root() / f"lean-{VERSION}"


def installed_programs() -> Path | None:
    """The `bin` folder of our installation, if that ran to its end."""
    return prefix() / "bin" if (prefix() / ".complete").exists() else None


def find() -> Path | None:
    """A `lean` of the right version that is already on this machine."""
    if on_path := shutil.which("lean"):
        try:
            banner = subprocess.run([on_path, "--version"], capture_output=True, timeout=60).stdout
        except (OSError, subprocess.TimeoutExpired):
            banner = b""
        if f"version {VERSION},".encode() in banner:
            return Path(on_path)
    programs = installed_programs()
    return programs / "lean" if programs else None


def ensure(installs: bool = True) -> Path:
    """The path of `lean`, installed first if need be."""
    if lean := find():
        return lean
    if not installs:
        raise UnprovedError(f"Lean {VERSION} is not installed")
    if os.environ.get("TOKITAI_NO_INSTALL") == "1":
        raise UnprovedError(f"Lean {VERSION} is not installed, and TOKITAI_NO_INSTALL=1 is set")
    from concurrent.futures import ThreadPoolExecutor

    from filelock import FileLock

    with writing_cache():
        cache_root().mkdir(parents=True, exist_ok=True)
        with FileLock(cache_root() / "lean.lock"):
            if not installed_programs():
                # A notebook's own thread already runs an event loop.
                with ThreadPoolExecutor(1) as thread:
                    thread.submit(_install).result()
    return prefix() / "bin" / "lean"


def _install() -> None:
    import asyncio

    import rattler

    async def fetch() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [f"lean4 =={VERSION}"],
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix(), cache_dir=downloads / "packages")

    downloads = cache_root() / "downloads"
    print(
        f"tokitai: installing Lean {VERSION} from conda-forge into {prefix()} (about 780 MB, once)",
        file=sys.stderr,
    )
    shutil.rmtree(prefix(), ignore_errors=True)
    try:
        asyncio.run(fetch())
    except Exception as error:  # rattler's errors share no base class
        raise UnprovedError(f"Lean {VERSION} could not be installed: {error}") from error
    (prefix() / ".complete").touch()
    shutil.rmtree(downloads, ignore_errors=True)
