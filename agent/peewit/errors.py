"""The one error that commands turn into a line of text and exit status 2."""


class PeewitError(Exception):
    """Bad input or usage. The message is one line that names the cause."""
