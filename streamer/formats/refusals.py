"""Why a reading was not taken, and the dead letter that says so."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from streamer.forecasting.columns import NOWHERE, Forecasts, Ints, Outcome
from streamer.formats.record import Record

Letter = tuple[bytes | None, bytes | None, list[tuple[str, bytes]]]
"""A dead letter's key, value and headers."""

REASONS = (
    "unreadable",
    "too_large",
    "too_deep",
    "schema",
    "stream",
    "time",
    "empty",
    "late",
    "too_many_channels",
    "too_many_series",
)

EMPTY = ("empty", "The reading holds no number to forecast. Check input.channels and input.format.")
TOO_DEEP = ("too_deep", "The message is nested too deeply. Flatten it, or raise limits.nesting.")
ENGINE_REFUSALS = {
    Outcome.LATE: (
        "late",
        "The stream already has a newer reading. Send each stream's readings in time order, or check its clock.",
    ),
    Outcome.EMPTY: EMPTY,
    Outcome.TOO_MANY_CHANNELS: (
        "too_many_channels",
        "The stream has too many channels. Choose some with input.channels, or raise limits.channels.",
    ),
    Outcome.TOO_MANY_SERIES: (
        "too_many_series",
        "The partition holds too many series. Check input.stream, add partitions, or raise limits.series.",
    ),
}
_FRAMING_BYTES = 256
_LETTERS_A_MESSAGE = 100


class Refusal(NamedTuple):
    offset: int
    index: int  # type: ignore[assignment]
    """Which of the message's readings, or NOWHERE for the whole message."""
    reason: str
    """One of REASONS."""
    detail: str


class Refused(Exception):
    """A message, or one reading in it, cannot be read. Its arguments are a reason and a detail."""


def quote(value: Any) -> str:
    """A sender's value, short and free of control characters, for a detail."""
    text = repr(value[:61] if isinstance(value, str | bytes) else value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def engine_refusals(forecasts: Forecasts) -> list[Refusal]:
    """The readings that the engine would not take."""
    refused = np.flatnonzero(forecasts.outcome >= Outcome.LATE)
    columns = (forecasts.readings.offset, forecasts.readings.index, forecasts.outcome)
    rows = zip(*(column[refused].tolist() for column in columns), strict=True)
    return [Refusal(offset, index, *ENGINE_REFUSALS[outcome]) for offset, index, outcome in rows]


def describe_losses(counts: Ints) -> list[str]:
    """A sentence for each reason that the engine refused readings for. `counts` has an item for each Outcome."""
    return [
        f"No forecast for {counts[outcome]:,} readings ({reason}). {detail}"
        for outcome, (reason, detail) in ENGINE_REFUSALS.items()
        if counts[outcome]
    ]


def write_letters(refused: Iterable[tuple[Record, Refusal, int]], topic: str, max_bytes: int) -> Iterator[Letter]:
    """The dead letters of refusals, each between its record and its partition, with a message's together and in order.

    Every letter holds the whole message. So past a hundred, refusals of one reason share letters, or one large message
    of late readings would become gigabytes.
    """
    for _, of_message in itertools.groupby(refused, lambda item: (item[2], item[1].offset)):
        records, refusals, partitions = zip(*of_message, strict=True)
        size = -(-len(refusals) // _LETTERS_A_MESSAGE)
        by_reason = defaultdict(list)
        for refusal in refusals:
            by_reason[refusal.reason].append(refusal)
        shares = (alike[first : first + size] for alike in by_reason.values() for first in range(0, len(alike), size))
        for share in sorted(shares):
            yield _letter(records[0], share, topic, partitions[0], max_bytes)


def _letter(record: Record, refusals: list[Refusal], topic: str, partition: int, max_bytes: int) -> Letter:
    """It is cut to fit in `max_bytes` with its framing."""
    refusal = refusals[0]
    fields: dict[str, object] = {"reason": refusal.reason, "detail": refusal.detail, "topic": topic}
    fields |= {"partition": partition, "offset": refusal.offset}
    if refusal.index != NOWHERE:
        fields["index"] = refusal.index
    if len(refusals) > 1:
        fields |= {"last_index": refusals[-1].index, "count": len(refusals)}
    headers = [(name, str(value).encode()) for name, value in fields.items()]
    key, value = record.key, record.value
    room = max(0, max_bytes - _FRAMING_BYTES - sum(len(name) + len(text) for name, text in headers))
    size = len(key or b"") + len(value or b"")
    if size > room:
        key = key and key[: max(room // 2, room - len(value or b""))]
        value = value and value[: room - len(key or b"")]
        headers.append(("cut", str(size).encode()))
    return key, value, headers
