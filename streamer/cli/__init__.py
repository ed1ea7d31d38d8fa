"""The `streamer` command."""

import gc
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
    # Imports and records make objects by the thousand. By default each few hundred would set off a collection, and now
    # and then one that walks all of torch's objects.
    gc.set_threshold(50_000, 2, 10)
    for module in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}."):
        streamer.add_command(importlib.import_module(module.name).command)
    try:
        streamer()
    except StreamerError as error:
        sys.exit(f"Error: {error}")
    finally:
        gc.freeze()  # Or Python would spend most of a second on them as it exits.
