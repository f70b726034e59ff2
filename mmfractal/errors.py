"""The exception that the command line prints as one message."""


class UserError(ValueError):
    """A mistake in the user's input or set-up. Its message names the cause and the fix."""
