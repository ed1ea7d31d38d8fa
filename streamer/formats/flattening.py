"""Objects of one structure as columns with dotted names."""

from collections.abc import Iterable
from operator import itemgetter
from typing import Any

from streamer.formats import vocabulary
from streamer.formats.groups import Column, same
from streamer.formats.layout import check_name
from streamer.formats.refusals import TOO_DEEP, Refused
from streamer.settings import Settings

Fields = dict[str, Column]

_CONTAINERS = frozenset({dict, list})
_SPARE_FIELDS = 1024


class Flattener:
    def __init__(self, settings: Settings) -> None:
        self._nesting = settings.limits.nesting
        self._most_fields = settings.limits.channels + _SPARE_FIELDS
        self._exclude = settings.input.exclude

    def flatten(self, objects: Column, keys: tuple[str, ...], depth: int) -> tuple[Fields, Fields]:
        """The scalars and the lists of objects in `objects`, which have these `keys` and are `depth` deep."""
        scalars: Fields = {}
        lists: Fields = {}
        self._walk(objects, keys, "", depth, scalars, lists)
        return scalars, lists

    def _walk(
        self, holders: Column, keys: Iterable[Any], prefix: str, depth: int, scalars: Fields, lists: Fields
    ) -> None:
        if depth >= self._nesting:
            raise Refused(*TOO_DEEP)
        for key in keys:
            if len(scalars) >= self._most_fields:
                detail = "The message has too many fields. Drop lists with input.exclude, or raise limits.channels."
                raise Refused("too_many_channels", detail)
            path, column = check_name(f"{prefix}{key}"), list(map(itemgetter(key), holders))
            if _CONTAINERS.isdisjoint(map(type, column)):
                scalars[path] = column
            elif same(map(type, column)) is dict:
                self._walk(column, same(map(tuple, column)), f"{path}.", depth + 1, scalars, lists)
            elif vocabulary.matches(path, self._exclude):
                continue
            elif same([not items or type(items[0]) is dict for items in column]):
                lists[path] = column
            else:
                self._walk(column, range(same(map(len, column))), f"{path}.", depth + 1, scalars, lists)


def pick(objects: Column, path: str) -> Column:
    """Each object's value at a dotted path, or None."""
    column: Iterable[Any] = objects
    for key in path.split("."):
        column = map(itemgetter(key), column)
    try:
        return list(column)
    except (KeyError, TypeError):
        return [_dig(item, path) for item in objects]


def _dig(item: Any, path: str) -> Any:
    if type(item) is not dict:
        return None
    head, dot, rest = path.partition(".")
    # A key may itself hold dots.
    return _dig(item[head], rest) if dot and head in item else item.get(path)
