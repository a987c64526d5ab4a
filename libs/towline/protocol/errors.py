"""The base of the errors that a user can mend."""


class TowlineError(Exception):
    """The message names the cause. Commands print it with no traceback."""
