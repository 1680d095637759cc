"""The exceptions that bad input raises. Any other exception is a bug in mcpwatch."""


class UserError(Exception):
    """Bad input or a missing prerequisite. The message names the cause and is shown without a traceback."""


class BadRecord(Exception):
    """A line or row that cannot be read. It is counted as unreadable, and reading goes on."""


def innermost(error: BaseException) -> BaseException:
    """The first error inside a task group's nested groups."""
    return innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
