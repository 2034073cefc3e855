"""The exceptions. Each message is one line that names the cause."""


class Error(Exception):
    """The base of Spillway's own exceptions."""


class InvalidArgumentError(Error, ValueError):
    """An argument, or the contents of a file, is malformed."""


class BudgetError(Error):
    """What was asked for does not fit in the memory that it was given."""


class UnavailableError(Error, OSError):
    """The machine lacks something: a GPU, disk space, or memory of its own."""


class UnsupportedError(Error):
    """A step does something that Spillway cannot follow, and so refuses to get wrong."""
