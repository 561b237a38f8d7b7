"""The rules of the built-in ops, which enter the registry as this is imported.

They are untrusted: the checker proves what each use of one makes.
"""

from importlib import import_module
from pkgutil import iter_modules

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
