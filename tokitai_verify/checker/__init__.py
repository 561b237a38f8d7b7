"""The checker: it derives obligations from what a producer hands over, and imports no producer."""
