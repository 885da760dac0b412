"""The error that bad input raises."""


class InputError(ValueError):
    """Data or arguments that cannot be used. The message names the cause and where it is."""
