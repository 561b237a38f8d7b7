"""Plain NumPy meanings of programs and of kernels, against which compiled code is compared."""
