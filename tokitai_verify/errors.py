"""The errors that Tokitai raises."""


class TokitaiError(Exception):
    """The base of every error that Tokitai raises."""


class InputError(TokitaiError):
    """A program, file, array or option is not valid."""


class SingularError(InputError):
    """A linear system has no solution, or more than one, or too few digits to tell."""


class GluingError(InputError):
    """Two sections disagree at a point that their opens share."""

    opens: tuple[str, ...]
    point: int | tuple[int, ...]
    values: tuple[object, object]
    distance: float | None
    """Over floats, how far apart the values are."""


class RefutedError(TokitaiError):
    """An obligation is false, or a result disagrees with the reference."""


class UnprovedError(TokitaiError):
    """An obligation has no evidence: a prover is missing, timed out, crashed or gave up."""


class ToolchainError(TokitaiError):
    """This machine cannot build or faithfully run a proved plan."""
