"""How much this process can hold, and the refusal of a file that is too long to read whole."""

import os
import resource
from contextlib import suppress
from pathlib import Path

from tokitai_verify.errors import InputError

MAX_TEXT_FILE = 2**30
"""Bytes. Once parsed, a text takes ten times as many or more."""


def address_limit() -> int | None:
    """The bytes that `ulimit -v` allows this process and each of its children."""
    own = resource.getrlimit(resource.RLIMIT_AS)[0]
    return None if own == resource.RLIM_INFINITY else own


def installed() -> int:
    """The machine's bytes, or its container's or those of `ulimit -v` if they are fewer."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if own := address_limit():
        limits.append(own)
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


def no_memory(what: str) -> str:
    return f"there is no memory for {what}; this process may have {installed() / 2**30:.1f} GiB"


def check_length(path: Path, limit: int = MAX_TEXT_FILE) -> None:
    if (size := path.stat().st_size) > limit:
        raise InputError(f"{path} has {size:,} bytes, and the limit for such a file is {limit:,}")
