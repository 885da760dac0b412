"""The errors that probclust raises."""


class InputError(ValueError):
    """Data or arguments that cannot be used. The message names the cause and where it is."""


class NotAvailableError(InputError, AttributeError):
    """A member that this kind of fit cannot have, such as the BIC of k-means."""
