from probclust.errors import InputError

__all__ = ["InputError"]
