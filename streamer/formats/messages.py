"""The messages that streamer reads with no settings and writes. The published JSON Schemas are made from these."""

import sys
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType


class ReadingMessage(Struct, kw_only=True):
    """One reading. Every other field that holds a number is a channel."""

    stream: Annotated[str | int | UnsetType, Meta(description="Without it, the record's key is used.")] = UNSET
    timestamp: Annotated[
        int | float | str | None,
        Meta(description="Epoch seconds to nanoseconds, or ISO 8601. Without it, the record's time is used."),
    ] = None


class ForecastPath(Struct):
    """Steps 1 to H, where the horizon is above 1."""

    forecast: list[float]
    lower: list[float]
    upper: list[float]


class ChannelForecast(Struct, omit_defaults=True):
    """One channel's next value, with its band."""

    forecast: float
    lower: float
    upper: float
    anomaly: Annotated[
        float | None,
        Meta(description="This reading against the forecast before it. Above 1 is an anomaly; null without either."),
    ]
    path: ForecastPath | None = None


class ForecastMessage(Struct, kw_only=True, omit_defaults=True):
    """The forecast made after one reading."""

    stream: str
    timestamp: Annotated[int, Meta(description="The reading's time, in epoch milliseconds.")]
    target: Annotated[int, Meta(description="When the most frequent channel is next due, in epoch milliseconds.")]
    targets: Annotated[list[int] | None, Meta(description="Steps 1 to H, where the horizon is above 1.")] = None
    model: Annotated[str, Meta(description="The id of the model that made it.")]
    warm: Annotated[bool, Meta(description="Whether all its series have seen enough readings to be trusted.")]
    topic: Annotated[str | None, Meta(description="The reading's topic, where there are several inputs.")] = None
    partition: Annotated[int, Meta(description="The reading's partition.")]
    offset: Annotated[int, Meta(description="The reading's offset.")]
    index: Annotated[int | None, Meta(description="The reading's place in a message that held several.")] = None
    channels: dict[str, ChannelForecast]


SCHEMAS: dict[str, type[Struct]] = {"reading": ReadingMessage, "forecast": ForecastMessage}


def json_schema(message: type[Struct]) -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(message)}


if __name__ == "__main__":
    for name, definition in SCHEMAS.items():
        text = msgspec.json.format(msgspec.json.encode(json_schema(definition)))
        Path(sys.argv[1], f"{name}.json").write_bytes(text + b"\n")
