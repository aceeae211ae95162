"""Finds a route or a group of features by its name: built in, or `module:Class` from the user's own code.

A module in the workspace is *pinned* when training starts: its name becomes `module:Class@digest`, and the release
keeps a copy of the file. So the user can go on editing it, and one process can hold the versions of several releases.
"""

import hashlib
import inspect
import sys
import traceback
from collections.abc import Callable, Mapping
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from shortlist.config import Config, suggestion
from shortlist.errors import InputError

Result = TypeVar("Result")


class Source(NamedTuple):
    path: Path
    text: bytes


_sources: dict[str, Source] = {}  # by digest


def find_class(name: str, built_in: Mapping[str, type], base: type, setting: str) -> Any:
    if name in built_in:
        return built_in[name]
    module, attribute, digest = _parts(name)
    if not attribute:
        raise InputError(f"`{setting}` names `{name}`, which is unknown. {suggestion(name, built_in)}")
    named = f"`{setting}` names `{module}:{attribute}`"
    try:
        loaded = _run(digest) if digest else _installed(module)[0]
    except Exception as error:  # the user's module can raise anything
        raise InputError(f"{named}, which cannot be imported. {_cure(error, module, digest)}") from None
    found = getattr(loaded, attribute, None)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{named}, but {module} has no such subclass of {base.__module__}.{base.__name__}.")
    lacking = [member for member in base.__annotations__ if not hasattr(found, member)]
    if lacking := [*lacking, *sorted(getattr(found, "__abstractmethods__", ()))]:
        raise InputError(f"{named}, which must also define {', '.join(f'`{member}`' for member in lacking)}.")
    return found


def pin(config: Config, workspace: Path) -> Config:
    """With each name that refers to a file in the workspace tied to the text that the file has now."""

    def pinned(name: str) -> str:
        module, attribute, _ = _parts(name)
        path = workspace / _file_of(module)
        return f"{module}:{attribute}@{_read(path)}" if attribute and path.is_file() else name

    recall = config.recall.model_copy(update={"routes": tuple(map(pinned, config.recall.routes))})
    ranker = config.ranker.model_copy(update={"features": tuple(map(pinned, config.ranker.features))})
    return config.model_copy(update={"recall": recall, "ranker": ranker})


def files_in(config: Config, workspace: Path) -> list[Path]:
    """The modules of the workspace that the settings name."""
    parts = map(_parts, (*config.recall.routes, *config.ranker.features))
    return [path for module, attribute, _ in parts if attribute and (path := workspace / _file_of(module)).is_file()]


def write_copies(config: Config, folder: Path) -> None:
    for module, _, digest in map(_parts, (*config.recall.routes, *config.ranker.features)):
        if digest:
            copy = folder / _file_of(module)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(_sources[digest].text)


def read_copies(folder: Path) -> None:
    """Runs nothing. A copy that was edited has another digest, so no name will ever find it."""
    for path in folder.rglob("*.py"):
        _read(path)


def with_sources(function: Callable[..., Result]) -> Callable[..., Result]:
    """For another process, which has read none of the pinned modules."""
    return partial(_call, dict(_sources), function)


def source_of(name: str) -> str:
    """The text of an installed module, so that a change to it changes the fingerprint. A pinned name has its digest."""
    module, attribute, digest = _parts(name)
    try:
        return _installed(module)[1] if attribute and not digest else ""
    except Exception as error:
        raise InputError(f"The release needs `{name}`, which cannot be imported ({error}). Install it.") from None


def place_of(error: BaseException, path: Path) -> str:
    """The line of the user's file at which running it failed."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    return f"{path}, line {lines[-1] if lines else getattr(error, 'lineno', 1)}"


def _call(sources: Mapping[str, Source], function: Callable[..., Result], *arguments: Any) -> Result:
    _sources.update(sources)
    return function(*arguments)


def _parts(name: str) -> tuple[str, str, str]:
    module, _, rest = name.partition(":")
    attribute, _, digest = rest.partition("@")
    return module, attribute, digest


def _file_of(module: str) -> str:
    return "/".join(filter(None, module.split("."))) + ".py"


def _read(path: Path) -> str:
    text = path.read_bytes()
    digest = hashlib.sha256(text).hexdigest()[:12]
    _sources[digest] = Source(path, text)
    return digest


@cache
def _run(digest: str) -> ModuleType:
    path, text = _sources[digest]
    module = ModuleType(f"shortlist_plugin_{digest}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses and pickle look for it there
    exec(compile(text, path, "exec", dont_inherit=True), module.__dict__)
    return module


@cache
def _installed(name: str) -> tuple[ModuleType, str]:
    """The text is taken once, with the import: the file may change later, but the code that runs does not."""
    module = import_module(name)
    return module, inspect.getsource(module)


def _cure(error: Exception, module: str, digest: str) -> str:
    if digest not in _sources:
        if digest or isinstance(error, ModuleNotFoundError):
            return f"Put {_file_of(module)} in the workspace, or install it ({error})."
        return f"Correct it: {error!r}."
    path = _sources[digest].path
    place = place_of(error, path)
    alone = " A release copies this one file, so it can import only what is installed."
    return f"Correct {place}: {type(error).__name__}: {error}.{alone if isinstance(error, ImportError) else ''}"
