"""Sheaves on graphs, simplicial complexes and finite spaces, and their cohomology."""
