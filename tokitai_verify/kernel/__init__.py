"""The third form: loops, buffers and vector statements."""
