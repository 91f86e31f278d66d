"""Why a problem, or the whole run, cannot go on."""


class Refusal(Exception):
    pass


def reason(cause: Exception) -> str:
    """PyTorch's exporter wraps what went wrong in advice."""
    while isinstance(cause.__cause__, Exception):
        cause = cause.__cause__
    return " ".join(str(cause).split())[:400] or type(cause).__name__
