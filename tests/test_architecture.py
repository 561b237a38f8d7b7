"""`docs/architecture.md` names the code that there is."""

import re
import tomllib

from support import ROOT

PAGE = (ROOT / "docs/architecture.md").read_text()
PACKAGE = ROOT / "tokitai_verify"


def mapped():
    """The paths in the first column of the map, from the top."""
    section = PAGE.split("\n## The code\n")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    return [name.rstrip("/") for cell in cells for name in re.findall("`(.*?)`", cell)]


def test_the_map_has_each_folder_and_file_once_and_no_other():
    folders = [path.parent for path in PACKAGE.glob("*/__init__.py")]
    there = [path.name for path in (*folders, *PACKAGE.glob("*.py"), *PACKAGE.glob("*.pyi"))]
    assert sorted(mapped()) == sorted(there)


def test_imports_point_down_the_map():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    (layers,) = (each["layers"] for each in contracts["contracts"] if "layers" in each)
    depths = {name: depth for depth, layer in enumerate(layers) for name in layer.split(" | ")}
    names = [name.removesuffix(".py") for name in mapped() if not name.startswith("__init__")]
    assert names == sorted(names, key=depths.__getitem__)


def test_each_path_on_the_page_exists():
    """A short one, such as `sites.py`, lies in the folder that its sentence speaks of."""
    named = re.findall(r"`([\w./]+(?:/|\.(?:py|pyi|c|md|toml)))`", PAGE)
    lost = [name for name in named if not ((ROOT / name).exists() or [*PACKAGE.rglob(name)])]
    assert len(named) > 80 and lost == []
