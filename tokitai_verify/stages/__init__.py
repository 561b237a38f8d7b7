"""The second form: pure index notation over machine types, in a fixed order of operations."""
