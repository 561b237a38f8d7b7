"""Kernels as C: the instruction sets, the instruction table and the printer. All trusted."""
