"""Scalar expressions, the laws stated in them, and the domains that obey those laws."""
