"""Takes a batch into the states of its partitions, and makes the messages that answer it. There is no I/O here."""

import dataclasses
import itertools
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.forecasting.columns import Forecasts, Ints, Outcome
from streamer.forecasting.engine import forecast_together
from streamer.formats.encoder import Messages, encode_forecasts
from streamer.formats.refusals import Refusal, engine_refusals
from streamer.monitoring import metrics
from streamer.service.intake import Batch, dead_letters
from streamer.service.state import State
from streamer.settings.serving import KafkaSettings
from streamer.storage.outlet import Parcel

_RECORD_FRAMING = 256
_FORECAST_SECONDS, _ENCODE_SECONDS = map(metrics.STEP_SECONDS.labels, ("forecast", "encode"))
_OVERSIZED = (
    "too_large",
    "Its forecast is too large for a message. Lower forecast.horizon, or raise kafka.output_bytes.",
)


class Answer(NamedTuple):
    """To one partition's records."""

    parcels: list[Parcel]
    size: int
    """About how many bytes they hold."""
    record_times: Ints
    """Of the readings that were forecast."""
    duplicates: int
    refusals: list[Refusal]


def answer(
    batch: Batch, states: Sequence[State], edges: list[int], kafka: KafkaSettings
) -> tuple[Forecasts, list[Answer]]:
    """The records from `edges[i]` to `edges[i + 1]` are those of `states[i]`. All are of one topic and one model."""
    started = time.perf_counter()
    forecasts = _forecast(batch, states, edges)
    forecasted = time.perf_counter()
    numbers = np.array([state.partition.partition for state in states]).repeat(np.diff(edges))
    partitions, offsets = batch.origins or (numbers, batch.offsets)
    keys, values = _encode(forecasts, partitions, offsets, states[0].partition.topic, kafka)
    refusals = batch.live_refusals() + engine_refusals(forecasts)
    # A key is shorter than its value, which holds it.
    if 2 * max(map(len, values), default=0) + _RECORD_FRAMING > kafka.output_bytes:
        keys, values = _refuse_oversized(keys, values, forecasts, refusals, kafka.output_bytes)

    outcome, places = forecasts.outcome, forecasts.readings.offset
    taken = outcome == Outcome.FORECAST.value
    repeated = (outcome == Outcome.DUPLICATE.value) | (outcome == Outcome.REPLAYED.value)
    record_times, answers = forecasts.readings.record_time[taken], []
    parts = map(_parts, (places[taken], places[repeated]), itertools.repeat(edges))
    for state, (first, end), own, twice in zip(states, itertools.pairwise(edges), *parts, strict=True):
        parcels = [Parcel(kafka.output_topic, state.partition.partition, keys[own], values[own])]
        size = sum(map(len, values[own]))
        if refused := sorted(refusal for refusal in refusals if first <= refusal.offset < end):
            located = (
                (batch.records[at], refusal._replace(offset=int(offsets[at])), int(partitions[at]))
                for refusal in refused
                for at in [refusal.offset]
            )
            parcels.append(dead_letters(located, state.partition, kafka))
            size += sum(_RECORD_FRAMING + len(value or b"") for value in parcels[-1].values)
        filled = [parcel for parcel in parcels if parcel.values]
        answers.append(Answer(filled, size, record_times[own], twice.stop - twice.start, refused))
    _FORECAST_SECONDS.observe(forecasted - started)
    _ENCODE_SECONDS.observe(time.perf_counter() - forecasted)
    return forecasts, answers


def _forecast(batch: Batch, states: Sequence[State], edges: list[int]) -> Forecasts:
    """Those of the live readings, with places for offsets, as in `batch`."""
    readings = batch.on_topic()
    parts = _parts(batch.readings.offset, edges)
    for state, part, end in zip(states, parts, edges[1:], strict=True):
        state.meet(readings, part)
        state.advance_past(batch.fetched[end - 1])
    forecasts = forecast_together([state.engine for state in states], readings, parts)
    forecasts = dataclasses.replace(forecasts, readings=batch.readings)
    return forecasts if batch.live is None else forecasts[batch.live[batch.readings.offset]]


def _encode(forecasts: Forecasts, partitions: Ints, offsets: Ints, topic: str, kafka: KafkaSettings) -> Messages:
    places, several = forecasts.readings.offset, len(kafka.input_topic) > 1 or kafka.input_pattern
    located = dataclasses.replace(forecasts, readings=dataclasses.replace(forecasts.readings, offset=offsets[places]))
    return encode_forecasts(located, partitions[places], kafka.source(topic) if several else None)


def _refuse_oversized(
    keys: list[bytes], values: list[bytes], forecasts: Forecasts, refusals: list[Refusal], most_bytes: int
) -> Messages:
    """The messages that fit. The others join `refusals`, and their outcome changes."""
    fits: NDArray[np.bool_] = np.array(list(map(len, keys))) + list(map(len, values)) + _RECORD_FRAMING <= most_bytes
    readings, refused = forecasts.readings, np.flatnonzero(forecasts.outcome == Outcome.FORECAST)[~fits]
    refusals += [Refusal(int(readings.offset[at]), int(readings.index[at]), *_OVERSIZED) for at in refused]
    forecasts.outcome[refused] = Outcome.TOO_MANY_CHANNELS
    return list(itertools.compress(keys, fits)), list(itertools.compress(values, fits))


def _parts(places: Ints, edges: list[int]) -> list[slice]:
    """Where the rising `places` lie between each edge and the next."""
    bounds = places.searchsorted(edges).tolist()
    return list(map(slice, bounds, bounds[1:]))
