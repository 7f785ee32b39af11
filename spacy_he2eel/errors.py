"""The error that the user can mend."""


class He2eelError(ValueError):
    """Bad input or settings. The command prints the message without a traceback."""
