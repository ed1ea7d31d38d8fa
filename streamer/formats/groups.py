"""Messages are read a group at a time, column by column, so that Python does little for each.

A step of reading treats all of its group alike. Where it finds that they are not, it raises Differ before it has any
effect, and is run again on each part. So what becomes of a message never depends on which others it came with.
"""

import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from streamer.formats.refusals import Refused

Column = list[Any]
Label = TypeVar("Label", bound=Hashable)


class Differ(Exception):
    """The group has to be split. The argument has a label for each item, and equal labels stay together."""


@dataclass(slots=True)
class Group:
    """Parts of messages, with what they inherit from the envelopes and objects around them."""

    owner: Sequence[int]
    """Each item's record, by its place in the batch."""
    items: Column
    rank: Column | None = None
    """Tuples that order the items of one record. Each ends with the item's place in its list."""
    stream: Column | None = None
    loose_id: Column | None = None
    """Names the stream where the record does not."""
    stamp: Column | None = None
    stamp_field: str = ""
    fields: dict[str, Column] = field(default_factory=dict)
    prefix: str = ""
    """Begins the names of the channels."""
    depth: int = 0
    in_envelope: bool = False
    siblings: Column | None = None
    """The list that each item is directly in."""
    list_path: str = ""
    """The field that holds those lists."""

    def holding(self, items: Column) -> Self:
        """The same places, with other items."""
        columns = self.rank, self.stream, self.loose_id, self.stamp, self.stamp_field
        return type(self)(self.owner, items, *columns, self.fields, self.prefix, self.depth, self.in_envelope)

    def take(self, places: Sequence[int]) -> Self:
        def pick(column: Any) -> Any:
            return column and list(map(column.__getitem__, places))

        names = "owner", "items", "rank", "stream", "loose_id", "stamp", "siblings"
        columns = {name: pick(getattr(self, name)) for name in names}
        return replace(self, **columns, fields={path: pick(column) for path, column in self.fields.items()})

    def explode(self, first_rank: int = 0) -> Self:
        """The items of these lists, each with what its list inherits."""
        lengths = list(map(len, self.items))
        inner = self.take(list(itertools.chain.from_iterable(map(itertools.repeat, itertools.count(), lengths))))
        inner.siblings, inner.items = inner.items, list(itertools.chain.from_iterable(self.items))
        ranks = zip(itertools.repeat(first_rank), itertools.chain.from_iterable(map(range, lengths)))
        inner.rank = list(map(operator.add, inner.rank, ranks) if inner.rank else ranks)
        return inner


def same(labels: Iterable[Label]) -> Label:
    """The label that all items share."""
    labels = list(labels)
    if labels.count(labels[0]) < len(labels):
        raise Differ(labels)
    return labels[0]


def each(function: Callable[..., Any], *columns: Iterable[Any]) -> Column:
    """The function's result for every item, where it refuses none. The columns must allow a second pass."""
    try:
        return list(map(function, *columns))
    except Refused:
        pass

    def refusal(*arguments: Any) -> tuple[str, ...]:
        try:
            function(*arguments)
        except Refused as refused:
            return refused.args
        return ()

    raise Refused(*same(map(refusal, *columns)))


def present(column: Column) -> Column | None:
    """The column, or None where it is all None."""
    if None in column:
        same(item is None for item in column)
        return None
    return column


def parts(labels: Iterable[Hashable]) -> Iterable[list[int]]:
    """The places of each label."""
    places: dict[Hashable, list[int]] = {}
    for place, label in enumerate(labels):
        places.setdefault(label, []).append(place)
    return places.values()
