"""The `streamer` command."""

import importlib
import pkgutil
import sys

import click

from streamer.cli import commands
from streamer.errors import StreamerError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="streamer")
def streamer() -> None:
    """A forecast for every sensor reading on a Kafka topic."""


def main() -> None:
    for module in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}."):
        streamer.add_command(importlib.import_module(module.name).command)
    try:
        streamer()
    except StreamerError as error:
        sys.exit(f"Error: {error}")
