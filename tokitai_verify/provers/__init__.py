"""z3 and Lean: the statements that they are given, and how they are run."""
