"""Failures that the user can act on. Their text names the place and the cure, and is shown without a traceback."""


class ShortlistError(Exception):
    """The base of every expected failure."""


class InputError(ShortlistError):
    """A file, table, setting or request is wrong."""


class UnknownItemError(InputError):
    """A request is about an item that the catalogue does not have."""


class ReleaseError(ShortlistError):
    """A release is missing, damaged, or unfit to serve."""


class OutdatedError(ReleaseError):
    """A release is sound, but this code no longer computes the features that its ranker was trained on."""


class StoreError(ShortlistError):
    """The journal or the online store cannot be read or written just now."""


def lacking_library(name: str | None) -> ShortlistError:
    return ShortlistError(
        f"This needs {name}, which an installation for serving alone leaves out. Run `pip install .` in the checkout."
    )
