"""Programs and data as users give them: traced Python, ONNX, and array files."""

from tokitai_verify.frontend import composites  # noqa: F401 (it gives `Builder` their tensors)
