"""The rules of the built-in ops, which enter the registry as this is imported.

They are untrusted: the checker proves what each use of one makes.
"""

from tokitai_verify.transforms.rules import indexing, moves, pointwise, products, reductions, sparse

__all__ = ["indexing", "moves", "pointwise", "products", "reductions", "sparse"]
