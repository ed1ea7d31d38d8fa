"""`streamer status`"""

from typing import TYPE_CHECKING

import click

from streamer.cli.configuration import with_settings

if TYPE_CHECKING:
    from streamer.settings import Settings


@click.command("status")
@click.argument("stream", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@with_settings()
def command(settings: "Settings", stream: str | None, as_json: bool) -> None:
    """Show workers, lag, checkpoints and the model, or one stream's state.

    It exits with 1 when a server cannot be reached or no worker is running.

    \b
    Examples:
      streamer status
      streamer status pump-1 --json
    """
    import asyncio
    import json

    import msgspec

    from streamer.errors import StreamerError
    from streamer.ui import status
    from streamer.ui.wording import plain_console

    report: object
    if stream is None:
        report = fleet = asyncio.run(status.fleet_status(settings))
        parts, problems = status.show_fleet(fleet), fleet.problems
    else:
        report = state = asyncio.run(status.stream_status(settings, stream))
        parts, problems = status.show_stream(state), []
    if as_json:
        click.echo(json.dumps(msgspec.to_builtins(report)))
    else:
        plain_console().print(*parts, sep="\n")
    if problems:
        raise StreamerError("\n".join(problems))
