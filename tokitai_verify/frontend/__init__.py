"""Programs and data as users give them: traced Python, ONNX, and array files."""
