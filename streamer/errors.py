"""The error that users are meant to read."""


class StreamerError(Exception):
    """A fault in the input or the set-up. Its message names the cause and the remedy."""
