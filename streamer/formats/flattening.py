"""Nested objects as fields with dotted names."""

from collections.abc import Iterable
from typing import Any

from streamer.formats import vocabulary
from streamer.formats.layout import check_name
from streamer.formats.refusals import Refused
from streamer.settings import Settings

Fields = dict[str, Any]
Lists = list[tuple[str, list[Any]]]

CONTAINERS = frozenset({dict, list})
TOO_DEEP = ("too_deep", "The message is nested too deeply. Flatten it, or raise limits.nesting.")


class Flattener:
    def __init__(self, settings: Settings) -> None:
        self._nesting = settings.limits.nesting
        self._exclude = settings.input.exclude

    def flatten(self, document: Fields, depth: int = 0) -> tuple[Fields, Lists]:
        """The scalars of an object that is inside `depth` others, and its lists of objects."""
        if depth < self._nesting and CONTAINERS.isdisjoint(map(type, document.values())):
            return document, []
        fields: Fields = {}
        lists: Lists = []
        self._walk(document.items(), "", depth, fields, lists)
        return fields, lists

    def _walk(self, entries: Iterable[tuple[Any, Any]], prefix: str, depth: int, fields: Fields, lists: Lists) -> None:
        if depth >= self._nesting:
            raise Refused(*TOO_DEEP)
        for key, value in entries:
            path, kind = f"{prefix}{key}", type(value)
            if kind not in CONTAINERS:
                fields[path] = value
            elif kind is dict:
                self._walk(value.items(), f"{check_name(path)}.", depth + 1, fields, lists)
            elif vocabulary.matches(check_name(path), self._exclude):
                continue
            elif value and type(value[0]) is dict:
                lists.append((path, value))
            else:
                self._walk(enumerate(value), f"{path}.", depth + 1, fields, lists)
