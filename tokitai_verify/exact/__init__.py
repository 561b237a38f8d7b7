"""Exact linear algebra: drivers over proved kernels, and the certificates that check them."""
