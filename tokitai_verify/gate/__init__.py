"""The release gate: the checks of a project, and the standing of its claims."""
