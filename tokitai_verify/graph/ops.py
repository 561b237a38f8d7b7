"""The built-in ops, which are all that a saved graph may hold. They feed the registry."""

from tokitai_verify.graph import (
    covers,
    group,
    indexing,
    leaves,
    moves,
    pointwise,
    precision,
    products,
    reductions,
    sparse,
    staged,
    views,
)
from tokitai_verify.graph.op import Op

OPS = tuple(
    kind
    for module in (
        leaves,
        pointwise,
        moves,
        indexing,
        products,
        precision,
        covers,
        reductions,
        group,
        sparse,
        staged,
        views,
    )
    for name, kind in vars(module).items()
    if isinstance(kind, type) and issubclass(kind, Op) and kind.__module__ == module.__name__
    if not name.startswith("_")
)
