"""Lets an object mend itself in a child of `fork()`, which has its parent's locks but not its other threads."""

import os
import weakref
from collections.abc import Callable

_methods: dict[object, weakref.WeakMethod[Callable[[], None]]] = {}


def now_and_after_forks(method: Callable[[], None]) -> None:
    """Calls a method, and calls it again in each child for as long as its object lives."""
    key = object()
    _methods[key] = weakref.WeakMethod(method, lambda _: _methods.pop(key))
    method()


def _in_child() -> None:
    for reference in list(_methods.values()):
        if method := reference():
            method()


os.register_at_fork(after_in_child=_in_child)
