"""Finite spaces, their covers, and sections over them."""
