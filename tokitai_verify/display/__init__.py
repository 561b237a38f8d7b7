"""Graphs as SVG, and the cards that notebooks show. It knows nothing of proofs."""
