"""`tokitai-prove doctor`."""

from tokitai_verify.cli.arguments import Json, examples
from tokitai_verify.cli.console import report


@examples("doctor")
def doctor(as_json: Json = False) -> int:
    """Show the provers, compiler, vector units and GPUs that are here, and try a small plan."""
    from tokitai_verify.cli.work.doctor import examine

    return report(lambda progress: examine(), as_json)
