"""The first form: ops over typed tensors."""
