"""A parser compiled for one shape of plain JSON. It gives the columns that parsing and flattening would, sooner."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import msgspec

from streamer.formats.groups import Column

Outline = tuple[tuple[str, Any], ...]
"""An object's keys, each with the outline of its value where that is an object, else None."""

_SCALAR = str | int | float | bool | None
_FREE_MISSES = 4


def outline(document: dict[str, Any]) -> Outline:
    """Raises ValueError where it holds a list."""
    if list in map(type, document.values()):
        raise ValueError
    return tuple((key, outline(value) if type(value) is dict else None) for key, value in document.items())


class Shape:
    """Raises ValueError for keys that msgspec cannot name, or that flatten to the same path."""

    def __init__(self, keys: Outline) -> None:
        self._getters: dict[str, attrgetter[Any]] = {}
        self._decode: Callable[[bytes], Any] = msgspec.json.Decoder(self._define(keys, "", "")).decode

    def parse(self, bodies: list[bytes]) -> tuple[dict[str, Column], list[int]]:
        """The fields of the bodies that have this shape, and the places of the rest."""
        parsed: list[Any] = []
        missed: list[int] = []
        results = map(self._decode, bodies)
        while (place := len(parsed) + len(missed)) < len(bodies):
            if len(missed) > _FREE_MISSES + len(parsed) // 2:
                missed += range(place, len(bodies))
                break
            try:
                parsed.extend(results)  # It keeps what came before an error.
            except (msgspec.DecodeError, ValueError):
                missed.append(len(parsed) + len(missed))
        return {path: list(map(get, parsed)) for path, get in self._getters.items()}, missed

    def _define(self, keys: Outline, prefix: str, route: str) -> type:
        fields, names = [], {}
        for number, (key, inner) in enumerate(keys):
            path, attribute = prefix + key, f"field{number}"
            if path in self._getters:
                raise ValueError
            if inner is None:
                self._getters[path] = attrgetter(route + attribute)
            kind = _SCALAR if inner is None else self._define(inner, f"{path}.", f"{route}{attribute}.")
            fields.append((attribute, kind))
            names[attribute] = key
        return msgspec.defstruct("Message", fields, rename=names, forbid_unknown_fields=True, gc=False)
