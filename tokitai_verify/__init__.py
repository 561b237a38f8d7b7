"""Tokitai: a verified kernel compiler. The public interface is `__all__`; see `docs/api.md`.

`__init__.pyi` lists it. Each name is imported on first use, so that neither a program nor
`tokitai-prove --help` waits for what it has no need of.
"""

from importlib import import_module, util

import lazy_loader

_public, _, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in __all__:
        return globals().setdefault(name, _public(name))
    if name.isidentifier() and util.find_spec(f"{__name__}.{name}"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
