"""Check what is given in Python as a file or an option would be checked, by each function's own type hints."""

import inspect
import os
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from tidaltrack.protocol import room as room_file
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import View
from tidaltrack.protocol.store import Bundle, open_bundle
from tidaltrack.runtime.settings import Settings, Window, read_settings
from tidaltrack.trainer.planning.choices import Choices
from tidaltrack.workbench.files.arm import Declared

Place = str | Path
Room = Place | Mapping[str, View]  # a room.toml, a bundle for the room in it, or the views by name
OnProgress = Callable[[str, float], None]  # a stage's name, and the share of it that is done

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_OPTIONS = (Settings, Window, Choices, Declared, View)  # their constructors do not check their fields
_PLAIN: dict[Any, str] = {
    str: "a string",
    float: "a number",
    int: "a whole number",
    bool: "True or False",
    tuple: "three numbers",
    type(None): "None",
}
_WORDS: dict[Any, str] = {**_PLAIN, Path: "a path", Callable: "a function", ArrayLike: "an array"}


class _WrongKindError(Exception):
    pass


def checked(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Bad input raises `InputError`. NumPy's numbers become Python's, and any kind of path a string."""
    signature = inspect.signature(function)

    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        bound = signature.bind(*arguments, **options)
        for name, value in bound.arguments.items():
            hint = signature.parameters[name].annotation
            try:
                bound.arguments[name] = _as(hint, name, value)
            except _WrongKindError:
                shown = f'"{value[:40]}"' if isinstance(value, str) else f"of type {type(value).__name__}"
                raise InputError(f"{name} is {shown}. Give {_words(hint)}.") from None
        try:
            return function(*bound.args, **bound.kwargs)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError, FileExistsError, PermissionError) as error:
            raise InputError(f"{error.filename}: {error.strerror}." if error.filename else str(error)) from error

    return call


def room_views(room: Room) -> Mapping[str, View]:
    return room_file.checked_room(room) if isinstance(room, Mapping) else room_file.open_room(Path(room))


def opened_bundle(bundle: Bundle | Place) -> Bundle:
    return bundle if isinstance(bundle, Bundle) else open_bundle(Path(bundle))


def opened_settings(settings: Settings | Place | None) -> Settings:
    return settings if isinstance(settings, Settings) else read_settings(Path(settings) if settings else None)


def lead_in_seconds(lead_ms: float) -> float:
    return _with_checked_fields("lead_ms", Settings(lead_ms=lead_ms, latency_ms=0)).lead_ms / 1000


def paths(given: Place | Sequence[Place]) -> list[Path]:
    return [Path(each) for each in ([given] if isinstance(given, str | Path) else given)]


def by_view(files: Mapping[str, Place | Sequence[Place]]) -> list[str]:
    """As the commands take them."""
    return [f"{view}={path}" for view, each in files.items() for path in paths(each)]


def _as(hint: Any, name: str, value: Any) -> Any:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if hint == ArrayLike or ArrayLike | None == hint:
        return value if value is None and hint != ArrayLike else _array(value)
    if kind in (Union, types.UnionType):
        for part in parts:
            try:
                return _as(part, name, value)
            except _WrongKindError:
                continue
    elif kind in _PLAIN or kind is Literal:
        try:
            return msgspec.convert(value if isinstance(value, bytes) else _plain(value), hint)
        except (msgspec.ValidationError, TypeError):
            pass
    elif kind is Mapping and isinstance(value, Mapping):
        items = {_as(parts[0], name, key): _as(parts[1], name, each) for key, each in value.items()}
        return room_file.Room(items, room_file.Room.of(value).machine) if parts[1] is View else items
    elif kind is Sequence:
        if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
            return [_as(parts[0], name, each) for each in value]
    elif isinstance(value, kind):
        return _with_checked_fields(name, value) if kind in _OPTIONS else value
    raise _WrongKindError


def _array(value: Any) -> Any:
    try:
        if (array := np.asanyarray(value)).ndim:
            return array
    except ValueError:  # rows of different lengths
        pass
    raise _WrongKindError


def _with_checked_fields(name: str, value: Result) -> Result:
    try:
        return msgspec.convert(_plain(value), type(value))
    except (msgspec.ValidationError, TypeError) as error:
        raise InputError(f"{name}: {str(error).replace('$.', '')}. Give what the command or its file takes.") from error


def _plain(value: object) -> object:
    def other(value: object) -> object:
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        raise TypeError(f"Cannot use a {type(value).__name__}")

    return msgspec.to_builtins(value, enc_hook=other)


def _words(hint: Any) -> str:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if hint == ArrayLike or ArrayLike | None == hint:
        return "an array"
    if kind in (Union, types.UnionType):
        return " or ".join(_words(part) for part in parts if not (part is str and Path in parts))
    if kind is Literal:
        return " or ".join(f'"{part}"' for part in parts)
    if kind in (Mapping, Sequence):
        return f"a {'mapping by name' if kind is Mapping else 'list'}, each item {_words(parts[-1])}"
    return _WORDS.get(kind) or f"a {kind.__name__}"
