"""The one exception that is meant for the user."""


class UserError(Exception):
    """Bad input or a missing prerequisite. The message names the cause and is shown without a traceback."""
