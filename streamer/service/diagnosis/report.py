"""All the checks, in the order in which a worker would meet their faults."""

from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from streamer.errors import StreamerError
from streamer.formats.files import read_file
from streamer.service.diagnosis.findings import Finding
from streamer.service.diagnosis.kafka import check_kafka
from streamer.service.diagnosis.redis import check_redis
from streamer.service.diagnosis.sample import Survey, judge, survey_input
from streamer.settings import Settings
from streamer.storage.kafka import KAFKA_ERRORS


class Report(msgspec.Struct):
    findings: list[Finding] = []
    sample: Survey | None = None


async def diagnose(settings: Settings, messages: int, show: Callable[[Finding], None]) -> Report:
    """`show` gets each finding as soon as it is made."""
    report = Report()

    def found(*findings: Finding) -> None:
        for finding in findings:
            report.findings.append(finding)
            show(finding)

    found(*_check_settings(settings))
    readable: list[str] = []
    async for finding in check_kafka(settings.kafka, readable):
        found(finding)
    async for finding in check_redis(settings):
        found(finding)
    if readable:
        try:
            report.sample = await survey_input(settings, messages)
            found(*judge(report.sample, settings))
        except (StreamerError, *KAFKA_ERRORS) as error:
            found(Finding("sample", "failed", f"The input could not be read: {error}"))
    return report


def _check_settings(settings: Settings) -> Iterator[Finding]:
    kafka = settings.kafka
    yield Finding("settings", "ok", f"They are valid: group {kafka.group}, {kafka.delivery}, start at {kafka.start}.")
    for name in settings.state.history_files:
        try:
            yield Finding("settings", "ok", f"History file {name}: {read_file(Path(name), settings).description}")
        except StreamerError as error:
            yield Finding("settings", "failed", str(error))
