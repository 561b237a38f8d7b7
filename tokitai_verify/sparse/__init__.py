"""Matrices in any representation, their products, and sparse elimination with its certificate."""
