"""The modules that a user's file imports from its own folders.

Python keeps one module of each name. Two programs that are compared may each have a `layers.py`,
and if the second got the first's, a program would be proved equal to itself.
"""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

_PACKAGE = __name__.split(".")[0]


@dataclass
class _Brought:
    """What the files of one folder have added. They share it until another folder's is run."""

    folder: Path = field(default_factory=Path)
    paths: list[str] = field(default_factory=list)
    modules: dict[str, tuple[Path, int | None]] = field(default_factory=dict)

    def serves(self, folder: Path) -> bool:
        unchanged = (_written(source) == then for source, then in self.modules.values())
        return folder == self.folder and all(unchanged)

    def start(self, folder: Path) -> None:
        for name in self.modules:
            sys.modules.pop(name, None)
        sys.path[:] = [each for each in sys.path if each not in self.paths]
        importlib.invalidate_caches()
        self.folder, self.paths, self.modules = folder, [], {}


_brought = _Brought()


def _written(source: Path) -> int | None:
    return source.stat().st_mtime_ns if source.is_file() else None


def _top(name: str) -> str:
    return name.partition(".")[0]


def _found_in(folder: Path) -> dict[str, Path]:
    """Loaded modules, each with its source, or with its folder if it has no `__init__.py`."""
    held, found = {each.stem for each in folder.glob("*")} - {_PACKAGE}, {}
    for name, module in list(sys.modules.items()):
        if _top(name) in held:
            own, names = folder.joinpath(*name.split(".")), getattr(module, "__dict__", {})
            source = names.get("__file__")
            if source in (f"{own}.py", str(own / "__init__.py")):
                found[name] = Path(source)
            elif source is None and "__path__" in names and own.is_dir():
                found[name] = own
    return found


def sources_beside(file: Path) -> list[Path]:
    return [each for each in _found_in(file.parent.absolute()).values() if each.is_file()]


def _namesakes(folder: Path) -> list[str]:
    """What the caller has imported from elsewhere, under the name of a module of the folder."""
    held = {each.stem for each in folder.glob("*.py")}
    held |= {each.parent.name for each in folder.glob("*/__init__.py")}
    held -= {_PACKAGE, "__main__", *sys.stdlib_module_names, *_found_in(folder)}
    return [name for name in sys.modules if _top(name) in held]


@contextmanager
def beside(file: Path) -> Iterator[None]:
    """Inside, imports find what they would if the file were run as a script."""
    if not _brought.serves(folder := file.parent.absolute()):
        _brought.start(folder)
    hidden = {name: sys.modules.pop(name) for name in _namesakes(folder)}
    modules, paths = set(sys.modules), set(sys.path)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        added = [each for each in sys.path if each not in paths and each != str(folder)]
        _brought.paths += added
        for place in (folder, *(Path(each).absolute() for each in added)):
            for name, source in _found_in(place).items():
                if name not in modules and name not in hidden:
                    _brought.modules[name] = source, _written(source)
        sys.path.remove(str(folder))
        sys.modules.update(hidden)
