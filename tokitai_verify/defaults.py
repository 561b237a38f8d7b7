"""The defaults that `--help` shows. This module imports nothing, so that help need not wait."""

DEFAULT_TIMEOUT = 60.0
"""Seconds for each query to z3."""
RULE_TIMEOUT = 10.0
"""Seconds for the search for each proof of a rule."""
