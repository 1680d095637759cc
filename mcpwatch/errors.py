"""The one exception that is meant for the user."""


class UserError(Exception):
    """Bad input or a missing prerequisite. The message names the cause and is shown without a traceback."""


def innermost(error: BaseException) -> BaseException:
    """The first error inside a task group's nested groups."""
    return innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
