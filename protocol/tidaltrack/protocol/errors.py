"""The error that users see."""


class InputError(Exception):
    """Something that the user can put right. The message names the cause and the cure."""


class ConflictError(InputError, ValueError):
    """Between a constructor's fields. As a ValueError, it lets msgspec say where in a file it arose."""
