"""The one exception root."""


class SwathError(Exception):
    """A fault the user can mend. The message names the thing, the cause and the remedy."""


class NotFoundError(SwathError):
    """No such workspace, collection, item or model."""


class ConflictError(SwathError):
    """Another writer changed an item after this change was planned."""
