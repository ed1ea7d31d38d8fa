"""Holds what the daemons wrote against an undisturbed run of the engine on the same readings."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import msgspec
import numpy as np
import torch
from confluent_kafka import OFFSET_BEGINNING, Consumer, Message, TopicPartition

from streamer.forecasting.columns import Forecasts, Outcome
from streamer.forecasting.engine import Engine
from streamer.forecasting.model import Model
from streamer.formats.decoder import Decoder
from streamer.formats.messages import ForecastMessage
from streamer.settings import Settings
from testbed.topics import Topics

TOLERANCE = 1e-3
"""As a share of the band's width. The shape of a batch changes the network's last digits."""

_CHANNELS = ("a", "b", "c")


@dataclass
class Verdict:
    readings: int = 0
    lost: int = 0
    doubled: int = 0
    compared: int = 0
    different: int = 0
    largest_difference: float = field(default=0.0, compare=False)
    models: set[str] = field(default_factory=set)

    @property
    def faults(self) -> dict[str, int]:
        """Empty when all is well."""
        counts = {"lost": self.lost, "doubled": self.doubled, "different": self.different}
        return {fault: count for fault, count in counts.items() if count}


class _Record(msgspec.Struct):
    key: bytes | None
    value: bytes | None
    timestamp: int
    offset: int
    headers: tuple = ()


class _Output:
    """What came out for one input partition of a Fleet, by offset."""

    def __init__(self, size: int):
        self.outcomes = np.zeros(size, np.int64)
        self.model = np.full(size, -1)
        self.bands = np.full((size, len(_CHANNELS), 3), np.nan)


def audit(
    topics: Topics,
    settings: Settings,
    models: Iterable[Model] = (),
    *,
    live_from: Sequence[int] = (),
    exact_until: Sequence[int] | None = None,
) -> Verdict:
    """Judge a Fleet's topic once everything on it is committed.

    By partition: offsets before `live_from` only primed, and forecasts from `exact_until` on may differ.
    """
    torch.set_num_threads(1)  # More would spin against the servers for the cores.
    kafka, known = settings.kafka, [Model.starter(), *models]
    (topic,) = kafka.input_topic
    outputs = [_Output(end) for end in _ends(topics, topic)]
    _gather_forecasts(topics, kafka.output_topic, outputs, {model.id: code for code, model in enumerate(known)})
    for messages in _read(topics, kafka.dead_letter_topic):
        for headers in (dict(message.headers()) for message in messages):
            outputs[int(headers["partition"])].outcomes[int(headers["offset"])] += 1
    verdict = Verdict()
    for partition, output in enumerate(outputs):
        live = live_from[partition] if partition < len(live_from) else 0
        exact = len(output.outcomes) if exact_until is None else [*exact_until, *[0] * len(outputs)][partition]
        expected = np.zeros_like(output.outcomes)
        for offsets, forecasts in _undisturbed(_read(topics, topic, partition), settings, known, output.model):
            expected[offsets] = 1
            expected[forecasts.readings.offset[forecasts.outcome == Outcome.DUPLICATE]] = 0
            verdict.readings += np.count_nonzero(offsets >= live)
            _compare(forecasts, output, exact, verdict)
        expected[:live] = 0
        verdict.lost += int(np.count_nonzero(output.outcomes < expected))
        verdict.doubled += int(np.count_nonzero(output.outcomes > expected))
        verdict.models |= {known[code].id for code in np.unique(output.model) if code >= 0}
    return verdict


def _gather_forecasts(topics: Topics, topic: str, outputs: list[_Output], codes: Mapping[str, int]) -> None:
    decode = msgspec.json.Decoder(ForecastMessage).decode
    for messages in _read(topics, topic):
        for forecast in (decode(message.value()) for message in messages):
            output, offset = outputs[forecast.partition], forecast.offset
            output.outcomes[offset] += 1
            output.model[offset] = codes[forecast.model]
            channels = map(forecast.channels.__getitem__, _CHANNELS)
            output.bands[offset] = [(channel.forecast, channel.lower, channel.upper) for channel in channels]


def _undisturbed(
    batches: Iterable[list[Message]], settings: Settings, models: Sequence[Model], served_by: np.ndarray
) -> Iterator[tuple[np.ndarray, Forecasts]]:
    """One engine from first to last, which changes models where the output does."""
    engine = Engine(models[0], settings.forecast, settings.limits)
    decoder = Decoder(settings, settings.kafka.input_topic[0])
    answered = np.flatnonzero(served_by >= 0)
    if len(answered):
        served_by = served_by[answered[np.maximum(np.searchsorted(answered, range(len(served_by)), "right") - 1, 0)]]
    for messages in batches:
        records = [_Record(m.key(), m.value(), m.timestamp()[1], m.offset()) for m in messages]
        offsets = np.array([record.offset for record in records])
        edges = [0, *(np.flatnonzero(np.diff(served_by[offsets])) + 1), len(records)]
        for run in map(slice, edges, edges[1:]):
            engine.use(models[served_by[offsets[run.start]]])
            readings, _ = asyncio.run(decoder.decode(records[run]))
            yield offsets[run], engine.forecast(readings)


def _compare(forecasts: Forecasts, output: _Output, exact_until: int, verdict: Verdict) -> None:
    readings = forecasts.readings
    wanted = np.stack([forecasts.forecast[:, 0], forecasts.lower[:, 0], forecasts.upper[:, 0]], 1)
    judged = (readings.offset < exact_until) & (output.model[readings.offset] >= 0)
    wanted = wanted.reshape(len(readings), len(_CHANNELS), 3)[judged]
    width = np.maximum(wanted[..., 2:] - wanted[..., 1:2], 1e-6)
    difference = (np.abs(output.bands[readings.offset[judged]] - wanted) / width).max((1, 2))
    verdict.compared += len(difference)
    verdict.different += int(np.count_nonzero(~(difference <= TOLERANCE)))
    verdict.largest_difference = float(np.nanmax(difference, initial=verdict.largest_difference))


def _consumer(topics: Topics, isolation: str) -> closing[Consumer]:
    own = {"group.id": "testbed", "enable.auto.commit": False, "enable.partition.eof": True, "log_level": 0}
    quick = {"fetch.wait.max.ms": 20, "fetch.queue.backoff.ms": 20}
    return closing(Consumer({"bootstrap.servers": topics.address, "isolation.level": isolation, **own, **quick}))


def _ends(topics: Topics, topic: str) -> list[int]:
    with _consumer(topics, "read_uncommitted") as consumer:
        places = (TopicPartition(topic, number) for number in range(topics.partitions()[topic]))
        return [consumer.get_watermark_offsets(place, 120)[1] for place in places]


def _read(topics: Topics, topic: str, partition: int | None = None) -> Iterator[list[Message]]:
    """To the very end, which may mean waiting for Kafka to abort a transaction that nobody will finish."""
    ends = _ends(topics, topic)
    unread = set(range(len(ends)) if partition is None else [partition])
    with _consumer(topics, "read_committed") as consumer:
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unread])
        while unread:
            messages = consumer.consume(20_000, 0.05)
            for message in (message for message in messages if message.error()):
                at_end = message.error().code() == message.error()._PARTITION_EOF
                if at_end and message.offset() >= ends[message.partition()]:
                    unread.discard(message.partition())
            if records := [message for message in messages if not message.error()]:
                yield records
