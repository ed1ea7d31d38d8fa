"""`streamer check`"""

from typing import TYPE_CHECKING

import click

from streamer.cli.configuration import with_settings
from streamer.errors import StreamerError

if TYPE_CHECKING:
    from streamer.service.diagnosis.findings import Finding
    from streamer.service.diagnosis.sample import Survey
    from streamer.settings import Settings

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}
_CHANNELS_SHOWN = 30
_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1), ("ms", 0.001))


@click.command("check")
@click.option(
    "--messages", type=click.IntRange(1, 1_000_000), default=10_000, show_default=True, help="How many to sample."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@with_settings()
def command(settings: "Settings", messages: int, as_json: bool) -> None:
    """Check the settings, Kafka and Redis, and show how the input is read.

    It changes nothing, and exits with 1 if a check fails.

    \b
    Examples:
      streamer check
      streamer check --set kafka.input_topic=telemetry --set input.stream=device
    """
    import asyncio
    import logging

    import msgspec

    from streamer.service.diagnosis.report import diagnose

    # The findings say the same as the clients' own logs, with the remedy.
    logging.disable()
    report = asyncio.run(diagnose(settings, messages, (lambda finding: None) if as_json else _show_finding))
    if as_json:
        click.echo(msgspec.json.encode(report))
    elif report.sample and report.sample.channels:
        _show_sample(report.sample)
    if failures := sum(finding.level == "failed" for finding in report.findings):
        raise StreamerError(f"{failures} of the checks failed.")


def _show_finding(finding: "Finding") -> None:
    from streamer.monitoring.terminal import printable

    level = click.style(f"{finding.level:8}", _COLOURS[finding.level])
    click.echo(f"{level}{finding.subject:12}{printable(finding.text)}")


def _show_sample(sample: "Survey") -> None:
    from streamer.monitoring.terminal import printable
    from streamer.ui.wording import NOTHING, count, moment, number, plain_console, table

    def duration(seconds: float) -> str:
        return next((f"{seconds / size:.3g} {unit}" for unit, size in _UNITS if seconds >= size), "0 s")

    def more(total: int, shown: int) -> str:
        return f" and {count(total - shown)} more" if total > shown else ""

    channels = table("Channel", "Streams", "Values", "Cadence", "Least", "Most")
    for channel in sample.channels[:_CHANNELS_SHOWN]:
        cadence = NOTHING if channel.cadence is None else duration(channel.cadence)
        figures = count(channel.streams), count(channel.values), cadence, number(channel.least), number(channel.most)
        channels.add_row(printable(channel.name), *figures)
    channels.caption = more(len(sample.channels), _CHANNELS_SHOWN)
    streams = printable(", ".join(sample.some_streams)) + more(sample.streams, len(sample.some_streams))
    times = " to ".join(moment(time) for time in (sample.first, sample.last) if time is not None)
    plain_console().print(f"\nStreams: {streams}\nTimes: {times}\n", channels, sep="\n")
