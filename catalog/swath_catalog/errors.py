"""The one exception root."""


class SwathError(Exception):
    """A fault the user can mend. The message names the thing, the cause and the remedy."""


class NotFoundError(SwathError):
    """No such workspace, collection, item or model."""


class ConflictError(SwathError):
    """Another writer changed an item after this change was planned."""


class TransientError(SwathError):
    """A fault that may pass by itself, such as an outage. The step can be run again as it is."""


def explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    known = isinstance(error, SwathError | OSError) or (
        isinstance(error, MemoryError) and error.args
    )
    return str(error) if known else f"{type(error).__name__}: {error}"
