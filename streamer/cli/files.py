"""The flags of every command that reads a file."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamer.cli.configuration import with_settings

if TYPE_CHECKING:
    from streamer.forecasting.columns import Readings
    from streamer.settings import Settings

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

_FLAGS = (
    ("--stream-column", "input.files.stream", "NAMES", "The columns that name the stream, with commas between."),
    ("--stream-name", "input.files.stream_name", "NAME", "Take the whole file as one stream."),
    ("--time-column", "input.files.time", "NAMES", "The time's column, or several: date,time."),
    ("--channels", "input.channels", "NAMES", "Only these channels; * matches anything."),
    ("--exclude", "input.exclude", "NAMES", "Not these channels."),
    ("--name-column", "input.files.name", "NAME", "In a long file, the column that names the channel."),
    ("--value-column", "input.files.value", "NAME", "In a long file, the column of values."),
    ("--missing", "input.missing", "VALUES", "Values that mean no reading, such as -9999."),
    ("--timezone", "forecast.timezone", "ZONE", "The zone of times with no offset, such as Europe/Berlin."),
    ("--date-order", "input.files.date_order", "dmy|mdy|ymd", "How to read 01/02/2024."),
    ("--time-format", "input.time_format", "PATTERN", "A strptime pattern, or excel for day numbers."),
    ("--time-unit", "input.time_unit", "s|ms|us|ns", "The unit of numeric times."),
    ("--separator", "input.files.separator", "CHAR", "What is between fields, or tab."),
    ("--decimal", "input.files.decimal", ".|,", "The decimal mark."),
    ("--encoding", "input.files.encoding", "NAME", "The text encoding, such as cp1251."),
)


def with_file_settings(flags: dict[str, str] | None = None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`with_settings`, and flags for the settings that say how a file is read."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        keys = {flag[2:].replace("-", "_"): key for flag, key, _, _ in _FLAGS}
        command = with_settings({**keys, "as_arrived": "input.files.as_arrived", **(flags or {})})(command)
        summary = "Take rows in the file's order, as the daemon would."
        command = click.option("--as-arrived", is_flag=True, default=None, help=summary)(command)
        for flag, _, metavar, summary in reversed(_FLAGS):
            command = click.option(flag, metavar=metavar, help=summary)(command)
        return command

    return decorate


def read(path: Path, settings: "Settings") -> "Readings":
    """A file's readings. Standard error is told how it was read."""
    from streamer.formats.files import read_file

    table = read_file(path, settings)
    click.echo(f"{path.name}: {table.description}", err=True)
    return table.readings
