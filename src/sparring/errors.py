"""The one error that users are meant to read."""


class SparringError(Exception):
    """Something that the user can put right. The command prints the message with no traceback."""


class OverBudgetError(SparringError):
    """No round of a run stayed within the guard's budget."""
