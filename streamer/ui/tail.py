"""Forecasts and dead letters, a line each."""

import base64
import json
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from streamer.formats.messages import ChannelForecast
from streamer.monitoring.terminal import printable
from streamer.storage.consumer import Record
from streamer.ui.points import forecasts_in
from streamer.ui.wording import moment

_BODY_SHOWN = 200


def forecast_lines(records: Sequence[Record], as_json: bool) -> Iterator[str]:
    for forecast in forecasts_in(records):
        if as_json:
            yield json.dumps(msgspec.to_builtins(forecast))
        else:
            channels = "  ".join(f"{name} {_band(channel)}" for name, channel in forecast.channels.items())
            yield printable(f"{moment(forecast.target)}  {forecast.stream}  {channels}")


def dead_letter_lines(records: Sequence[Record], as_json: bool) -> Iterator[str]:
    for record in records:
        letter: dict[str, Any] = {name: _text(value) for name, value in record.headers}
        numbers = ("partition", "offset", "index", "last_index", "count", "cut")
        letter |= {name: int(letter[name]) for name in numbers if (letter.get(name) or "").isdecimal()}
        letter |= {"time": record.timestamp, "key": _text(record.key), "value": _text(record.value)}
        if as_json:
            yield json.dumps(letter | {"value_base64": base64.b64encode(record.value or b"").decode()})
        else:
            place = f"{letter.get('topic')}/{letter.get('partition')} at {letter.get('offset')}"
            yield printable(f"{moment(record.timestamp)}  {place}  {letter.get('reason')}: {letter.get('detail')}")
            yield printable(f"    {(letter['value'] or '')[:_BODY_SHOWN]}")


def _band(channel: ChannelForecast) -> str:
    flag = f" ANOMALY {channel.anomaly:.1f}" if channel.anomaly and channel.anomaly > 1 else ""
    return f"{channel.forecast} [{channel.lower}, {channel.upper}]{flag}"


def _text(raw: bytes | None) -> str | None:
    return None if raw is None else raw.decode(errors="backslashreplace")
