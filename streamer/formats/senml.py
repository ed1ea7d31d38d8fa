"""SenML packs, as RFC 8428 resolves them."""

import math
from collections.abc import Iterator
from typing import Any

from streamer.formats.layout import check_name
from streamer.formats.refusals import Refused, quote
from streamer.formats.scalars import to_name, to_number

RELATIVE_SECONDS = 2**28
"""A smaller time counts from now."""

_LABELS = frozenset({"bn", "bt", "bu", "bv", "bs", "bver", "n", "u", "v", "vs", "vb", "vd", "s", "t", "ut"})


def is_pack(items: list[Any]) -> bool:
    first = items[0] if items else None
    return isinstance(first, dict) and ("bn" in first or ("n" in first and _LABELS.issuperset(first)))


def resolve(pack: list[Any]) -> Iterator[tuple[str, float, dict[str, float]]]:
    """The base name, time in seconds and values of each run of records that share the first two."""
    name, base_time, base_value, base_sum = "", 0.0, 0.0, 0.0
    run: tuple[str, float] = ("", 0.0)
    values: dict[str, float] = {}
    for record in pack:
        if not isinstance(record, dict):
            raise Refused("unreadable", f"The SenML pack holds {quote(record)}. Send objects, or set input.format.")
        if "bn" in record:
            name = to_name(record["bn"])
        if "bt" in record:
            base_time = to_number(record["bt"])
        if "bv" in record:
            base_value = to_number(record["bv"])
        if "bs" in record:
            base_sum = to_number(record["bs"])
        if "v" in record:
            value = base_value + to_number(record["v"])
        elif "s" in record:
            value = base_sum + to_number(record["s"])
        elif "vb" in record or "vs" in record:
            value = to_number(record.get("vb", record.get("vs")))
        else:
            continue
        seconds = base_time + to_number(record["t"]) if "t" in record else base_time
        # The RFC's own example tells a device's unnamed values apart by their unit.
        channel = check_name(to_name(record.get("n") or record.get("u")) or "value")
        if values and (run != (name, seconds) or channel in values):
            yield *run, values
            values = {}
        run = name, seconds
        values[channel] = value if math.isfinite(value) else math.nan
    if values:
        yield *run, values
