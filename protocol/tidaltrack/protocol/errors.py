"""The error that users see."""


class InputError(Exception):
    """Something that the user can put right. The message names the cause and the cure."""
