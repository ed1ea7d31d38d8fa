"""Reads the input's newest messages as the daemon would, and says what came of them."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import msgspec
import numpy as np
import polars as pl
from aiokafka import TopicPartition

from streamer.forecasting.columns import Outcome, Readings
from streamer.forecasting.engine import Engine
from streamer.forecasting.model import Model
from streamer.formats.decoder import Decoder
from streamer.formats.refusals import Refusal, engine_refusals
from streamer.service.diagnosis.findings import Finding, counted
from streamer.settings import Settings
from streamer.storage.consumer import Record
from streamer.storage.history import read_tail

_NAMES_SHOWN = 5


class Channel(msgspec.Struct):
    name: str
    streams: int
    values: int
    cadence: float | None
    """The median gap between a series' values, in seconds."""
    least: float
    most: float


class Refusals(msgspec.Struct):
    reason: str
    count: int
    detail: str
    """Of the first, which is also the one that `topic`, `partition` and `offset` locate."""
    topic: str
    partition: int
    offset: int


class Survey(msgspec.Struct):
    messages: int
    forecasts: int
    duplicates: int
    streams: int
    some_streams: list[str]
    scattered_streams: int
    """Those that were seen on more than one partition of a topic."""
    first: int | None
    last: int | None
    channels: list[Channel]
    refusals: list[Refusals]


@dataclass
class _Tally:
    outcomes: Counter[int] = field(default_factory=Counter)
    refusals: dict[str, Refusals] = field(default_factory=dict)
    values: list[pl.DataFrame] = field(default_factory=list)

    def add(self, partition: TopicPartition, readings: Readings, outcome: np.ndarray, refusals: list[Refusal]) -> None:
        self.outcomes.update(outcome.tolist())
        for refusal in refusals:
            first = Refusals(refusal.reason, 0, refusal.detail, partition.topic, partition.partition, refusal.offset)
            self.refusals.setdefault(refusal.reason, first).count += 1
        taken = readings[outcome == Outcome.FORECAST]
        owners = taken.owners()
        columns = {
            "stream": pl.Series(list(taken.streams), dtype=pl.String).gather(taken.stream[owners]),
            "channel": pl.Series(list(taken.channels), dtype=pl.String).gather(taken.channel),
            "time": taken.time[owners],
            "value": taken.value,
        }
        place = {"topic": pl.lit(partition.topic), "partition": pl.lit(partition.partition)}
        self.values.append(pl.DataFrame(columns).drop_nans("value").with_columns(**place))


async def survey_input(settings: Settings, messages: int) -> Survey | None:
    """None where the input is empty."""
    sampled: dict[TopicPartition, list[Record]] = defaultdict(list)
    async for partition, records in read_tail(settings.kafka, messages):
        sampled[partition] += records
    if not sampled:
        return None
    tally = _Tally()
    for partition, records in sampled.items():
        readings, refusals = await Decoder(settings, partition.topic).decode(records)
        forecasts = Engine(Model.starter(), settings.forecast, settings.limits).forecast(readings)
        tally.add(partition, readings, forecasts.outcome, refusals + engine_refusals(forecasts))
    values = pl.concat(tally.values)
    streams = values.group_by("topic", "stream").agg(partitions=pl.n_unique("partition")).sort("stream")
    first, last = values.select(first=pl.min("time"), last=pl.max("time")).row(0)
    return Survey(
        messages=sum(map(len, sampled.values())),
        forecasts=tally.outcomes[Outcome.FORECAST],
        duplicates=tally.outcomes[Outcome.DUPLICATE],
        streams=len(streams),
        some_streams=streams["stream"].head(_NAMES_SHOWN).to_list(),
        scattered_streams=int((streams["partitions"] > 1).sum()),
        first=first,
        last=last,
        channels=_channels(values),
        refusals=sorted(tally.refusals.values(), key=lambda refusals: -refusals.count),
    )


def judge(survey: Survey | None, settings: Settings) -> list[Finding]:
    if survey is None:
        return [Finding("sample", "warning", "The input holds no message yet, so there is nothing to sample.")]
    text = (
        f"The newest {counted(survey.messages, 'message')} would give {counted(survey.forecasts, 'forecast')} "
        f"for {counted(survey.streams, 'stream')}, and {counted(survey.duplicates, 'duplicate')}."
    )
    findings = [Finding("sample", "ok" if survey.forecasts else "failed", text)]
    if survey.scattered_streams:
        text = f"{counted(survey.scattered_streams, 'stream')} came on several partitions. "
        if settings.kafka.rekey == "never":
            findings.append(
                Finding("sample", "failed", text + "Key the records by stream, or set kafka.rekey to auto.")
            )
        else:
            findings.append(
                Finding("sample", "warning", text + "streamer will re-key them through a topic of its own.")
            )
    for refused in survey.refusals:
        where = f"{refused.topic} partition {refused.partition} offset {refused.offset}"
        text = f"{counted(refused.count, 'dead letter')} for `{refused.reason}`, first at {where}: {refused.detail}"
        findings.append(Finding("sample", "warning", text))
    return findings


def _channels(values: pl.DataFrame) -> list[Channel]:
    gap = pl.col("time").diff().over("topic", "stream", "channel") / 1000
    channels = (
        values.sort("time")
        .with_columns(gap=gap)
        .group_by(name="channel")
        .agg(
            streams=pl.struct("topic", "stream").n_unique(),
            values=pl.len(),
            cadence=pl.median("gap"),
            least=pl.min("value"),
            most=pl.max("value"),
        )
    )
    return [Channel(**row) for row in channels.sort("values", "name", descending=[True, False]).iter_rows(named=True)]
