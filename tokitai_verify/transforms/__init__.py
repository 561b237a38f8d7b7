"""Derivatives and batches of functions and programs. See `docs/transforms.md`."""

from tokitai_verify.transforms import rules
from tokitai_verify.transforms.public import grad, jvp, stop_gradient, value_and_grad, vjp, vmap

__all__ = ["grad", "jvp", "rules", "stop_gradient", "value_and_grad", "vjp", "vmap"]
