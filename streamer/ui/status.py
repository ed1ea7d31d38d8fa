"""The fleet's state, as Kafka and Redis hold it."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment
from aiokafka.errors import for_code
from msgspec import Struct
from rich.console import RenderableType

from streamer.errors import StreamerError
from streamer.monitoring.terminal import printable
from streamer.settings import Settings
from streamer.settings.serving import KafkaSettings
from streamer.storage.checkpoints import stored_checkpoints
from streamer.storage.history import open_log, partitions_of
from streamer.storage.kafka import KAFKA_ERRORS, connect_admin
from streamer.storage.redis import connect_redis, explaining_redis_errors
from streamer.storage.registry import Registry
from streamer.storage.topics import missing_inputs, partition_counts
from streamer.ui.fleet import stored_state
from streamer.ui.wording import NOTHING, count, moment, number, percent, table


class Worker(Struct):
    id: str
    host: str
    partitions: int


class Saved(Struct):
    offset: int
    streams: int
    model: str
    age_seconds: float


class Partition(Struct):
    topic: str
    partition: int
    worker: str | None = None
    committed: int | None = None
    end: int | None = None
    lag: int | None = None
    checkpoint: Saved | None = None


class Serving(Struct):
    id: str
    starter: bool
    pinned: bool
    last_round: dict[str, Any] | None


class Status(Struct):
    group: str
    workers: list[Worker] | None = None
    """None where Kafka could not be asked, as `model` is for Redis."""
    partitions: list[Partition] = []
    model: Serving | None = None
    problems: list[str] = []


async def fleet_status(settings: Settings) -> Status:
    """What one server knows is reported even while the other is down."""
    status = Status(settings.kafka.group)
    found: dict[TopicPartition, dict[str, Any]] = defaultdict(dict)
    for ask in (_ask_kafka, _ask_redis):
        try:
            await ask(settings, status, found)
        except StreamerError as error:
            status.problems.append(str(error))
        except KAFKA_ERRORS as error:
            status.problems.append(f"Cannot read the group from Kafka ({error!r}). `streamer check` tests the rights.")
    status.partitions = [Partition(*place, **facts) for place, facts in sorted(found.items())]
    return status


async def _ask_kafka(settings: Settings, status: Status, found: dict[TopicPartition, dict[str, Any]]) -> None:
    kafka = settings.kafka
    async with connect_admin(kafka) as admin:
        counts = await partition_counts(admin)
        inputs = {topic: n for topic, n in counts.items() if re.match(kafka.input_regex, kafka.source(topic))}
        if not inputs:
            raise StreamerError("\n".join(missing_inputs(kafka, counts)))
        members = await _members(admin, kafka)
        committed = await admin.list_consumer_group_offsets(kafka.group)
    status.workers = [worker for worker, _ in members]
    if not members:
        status.problems.append(f"No worker is running in the group {kafka.group}. Start `streamer run`.")
    for worker, partitions in members:
        for partition in partitions:
            found[partition]["worker"] = worker.id
    async with open_log(kafka) as log:
        spans = await log.spans(partitions_of(inputs))
    for partition, span in spans.items():
        found[partition]["end"] = span.stop
        if partition in committed and (offset := committed[partition].offset) >= 0:
            found[partition] |= {"committed": offset, "lag": len(range(max(offset, span.start), span.stop))}


async def _members(admin: AIOKafkaAdminClient, kafka: KafkaSettings) -> list[tuple[Worker, list[TopicPartition]]]:
    (answer,) = await admin.describe_consumer_groups([kafka.group])
    (group,) = answer.to_object()["groups"]
    if group["error_code"]:
        raise for_code(group["error_code"])()
    members = []
    for member in sorted(group["members"], key=lambda member: member["member_id"]):
        # It is empty during a rebalance.
        assigned = member["member_assignment"]
        partitions = ConsumerProtocolMemberAssignment.decode(assigned).partitions() if assigned else []
        members.append((Worker(member["member_id"], member["client_host"].lstrip("/"), len(partitions)), partitions))
    return members


async def _ask_redis(settings: Settings, status: Status, found: dict[TopicPartition, dict[str, Any]]) -> None:
    with explaining_redis_errors(settings.redis):
        async with connect_redis(settings.redis) as redis:
            for checkpoint in await stored_checkpoints(redis, status.group):
                if header := await checkpoint.header():
                    age = round(time.time() - header.written, 1)
                    found[checkpoint.partition]["checkpoint"] = Saved(header.offset, header.streams, header.model, age)
            catalogue = await Registry(redis, status.group).catalogue()
    rounds = [{"time": past.time, "verdict": past.verdict, "reason": past.reason} for past in catalogue.index.rounds]
    last = rounds[-1] if rounds else None
    status.model = Serving(catalogue.serving_id, not catalogue.serving, catalogue.index.pinned, last)


async def stream_status(settings: Settings, stream: str) -> dict[str, Any]:
    with explaining_redis_errors(settings.redis):
        async with connect_redis(settings.redis) as redis:
            state = await stored_state(await stored_checkpoints(redis, settings.kafka.group), stream, vectors=True)
    if state is None:
        raise StreamerError(
            f"The group {settings.kafka.group} has no saved state for {stream!r}. A new stream appears at the next "
            "checkpoint; `streamer tail` shows the names in use."
        )
    return state


def show_fleet(status: Status) -> Iterator[RenderableType]:
    yield f"Group    {status.group}"
    if model := status.model:
        yield f"Model    {model.id}{' (the starter)' * model.starter}{', pinned' * model.pinned}"
        if last := model.last_round:
            yield f"Retrain  {last['verdict']} at {moment(last['time'])}: {printable(last['reason'])}"
    for worker in status.workers or ():
        yield f"Worker   {_short(worker.id)} on {printable(worker.host)}, with {worker.partitions} partition(s)"
    rows = table("Partition", "Worker", "Committed", "Lag", "Checkpoint", "Saved", "Streams", left=2)
    for place in status.partitions:
        saved = place.checkpoint
        rows.add_row(
            printable(f"{place.topic}/{place.partition}"),
            _short(place.worker or NOTHING),
            count(place.committed),
            count(place.lag),
            *((count(saved.offset), f"{saved.age_seconds:,.0f} s ago", count(saved.streams)) if saved else NOTHING * 3),
        )
    if status.partitions:
        yield from ("", rows)


def show_stream(state: dict[str, Any]) -> Iterator[RenderableType]:
    yield printable(f"{state['stream']} on {state['topic']}/{state['partition']}, up to offset {state['offset']:,}")
    rows = table("Channel", "Readings", "Cadence", "Value", "Forecast", "Anomaly", "Skill", "Coverage")
    for name, series in state["channels"].items():
        rows.add_row(
            printable(name),
            count(series["readings"]),
            f"{number(series['cadence'] / 1000, 8)} s" if series["cadence"] else NOTHING,
            number(series["value"]),
            number(series["forecast"]),
            number(series["anomaly"], 2),
            percent(series["skill"]),
            percent(series["coverage"]),
        )
    yield from ("", rows)
    for name, series in state["channels"].items():
        yield f"\n{printable(name)}: at {moment(series['time'])}, under model {series['model']}"
        for vector in ("hidden", "cell"):
            if series[vector]:
                yield f"{vector}: {' '.join(f'{value:+.3f}' for value in series[vector])}"


def _short(member_id: str) -> str:
    return printable(member_id[-8:])
