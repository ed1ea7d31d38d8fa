"""Objects of one structure as columns with dotted names."""

import functools
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

from streamer.formats import vocabulary
from streamer.formats.groups import Column, each, present, same
from streamer.formats.layout import check_name
from streamer.formats.points import to_points
from streamer.formats.refusals import TOO_DEEP, Refused, quote
from streamer.formats.scalars import is_instant
from streamer.settings import Settings

Fields = dict[str, Column]
Arrays = dict[str, tuple[Column, int]]
"""Lists of anything but objects, each with its depth."""

_CONTAINERS = frozenset({dict, list})
_SPARE_FIELDS = 1024


class Flattener:
    def __init__(self, settings: Settings) -> None:
        self._nesting = settings.limits.nesting
        self._most_fields = settings.limits.channels + _SPARE_FIELDS
        self._exclude, self._time_field = settings.input.exclude, settings.input.time

    def flatten(self, objects: Column, keys: tuple[str, ...], depth: int) -> tuple[Fields, Fields]:
        """The scalars and the lists of objects in `objects`, which have these `keys` and are `depth` deep.

        Arrays that run beside an array of times come as one list of objects, with the path "".
        """
        scalars: Fields = {}
        lists: Fields = {}
        arrays: Arrays = {}
        self._walk(objects, keys, "", depth, (scalars, lists, arrays))
        if arrays and (rows := self._rows({path: column for path, (column, _) in arrays.items()})):
            return scalars, lists | {"": rows}
        while arrays:
            path, (column, inner_depth) = arrays.popitem()
            self._walk(column, range(same(map(len, column))), f"{path}.", inner_depth, (scalars, lists, arrays))
        return scalars, lists

    def _rows(self, arrays: Fields) -> Column | None:
        """Parallel arrays as an object for each time, or None where no array holds times."""
        own = (path for path in arrays if not vocabulary.is_of_other_event(path))
        time = self._time_field or vocabulary.find(own, vocabulary.ANY_TIME)
        if time not in arrays or len(arrays) < 2:
            return None
        is_dated = self._time_field or same(is_instant(times[0]) and is_instant(times[-1]) for times in arrays[time])
        if not is_dated and not vocabulary.is_named(time, vocabulary.TIME):
            return None
        messages = list(zip(*arrays.values(), strict=True))
        if not (is_dated and same(len(set(map(len, message))) == 1 for message in messages)):
            raise Refused(
                "time",
                f"The list {quote(time)} does not hold a date or epoch time for each item of the lists beside it. "
                "Drop a list with input.exclude, or set input.time.",
            )
        return [[dict(zip(arrays, row, strict=True)) for row in zip(*message, strict=True)] for message in messages]

    def _walk(
        self, holders: Column, keys: Iterable[Any], prefix: str, depth: int, found: tuple[Fields, Fields, Arrays]
    ) -> None:
        scalars, lists, arrays = found
        if depth >= self._nesting:
            raise Refused(*TOO_DEEP)
        for key in keys:
            if len(scalars) + len(arrays) >= self._most_fields:
                detail = "The message has too many fields. Drop lists with input.exclude, or raise limits.channels."
                raise Refused("too_many_channels", detail)
            path, column = check_name(f"{prefix}{key}"), list(map(itemgetter(key), holders))
            if _CONTAINERS.isdisjoint(map(type, column)):
                scalars[path] = column
            elif same(map(type, column)) is dict:
                self._walk(column, same(map(tuple, column)), f"{path}.", depth + 1, found)
            elif vocabulary.matches(path, self._exclude):
                continue
            elif same([not items or type(items[0]) is dict for items in column]):
                lists[path] = column
            elif points := self._points(holders, column):
                lists[path] = points
            else:
                arrays[path] = column, depth + 1

    def _points(self, holders: Column, arrays: Column) -> Column | None:
        names = [holder.get("columns") if type(holder) is dict else None for holder in holders]
        return present(each(functools.partial(to_points, time_field=self._time_field or "timestamp"), arrays, names))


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
