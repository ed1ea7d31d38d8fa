"""`streamer models`"""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

import click

from streamer.cli.configuration import with_settings

if TYPE_CHECKING:
    from streamer.settings import Settings
    from streamer.storage.registry import Catalogue, Registry

T = TypeVar("T")


@click.group("models")
def command() -> None:
    """List the trained models, and choose the one that serves.

    Running workers follow a change within seconds. In place of an ID, `starter` names the model that ships with
    streamer.

    \b
    Examples:
      streamer models list
      streamer models rollback && streamer models pin
      streamer models promote 3f9a1c2e
    """


@command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with loss curves and scores.")
@with_settings()
def list_models(settings: "Settings", as_json: bool) -> None:
    """Show the serving model, and the rounds of training with their verdicts."""
    import msgspec

    from streamer.forecasting.starter import starter_id

    catalogue = _ask(settings, lambda registry: registry.catalogue())
    if as_json:
        index, starter = catalogue.index, starter_id()
        state = {"serving": catalogue.serving_id, "starter": starter, "pinned": index.pinned}
        click.echo(msgspec.json.encode(state | {"stored": sorted(catalogue.stored), "rounds": index.rounds}))
    else:
        _show(catalogue)


@command.command()
@click.argument("model", metavar="ID")
@with_settings()
def promote(settings: "Settings", model: str) -> None:
    """Serve a stored model, whatever the gate said of it."""
    click.echo(_state(_ask(settings, lambda registry: registry.promote(_resolve(model)))))


@command.command()
@with_settings()
def rollback(settings: "Settings") -> None:
    """Serve the model that served before this one. Repeat it to go further back."""
    click.echo(_state(_ask(settings, lambda registry: registry.roll_back())))


@command.command()
@click.argument("model", metavar="[ID]", required=False)
@click.option("--off", is_flag=True, help="Let training replace it again.")
@with_settings()
def pin(settings: "Settings", model: str | None, off: bool) -> None:
    """Keep training from replacing the serving model, or serve ID and keep that."""
    if model and off:
        raise click.UsageError("--off takes no ID.")
    if model:
        click.echo(_state(_ask(settings, lambda registry: registry.promote(_resolve(model), pin=True))))
    else:
        click.echo(_state(_ask(settings, lambda registry: registry.pin(not off))))


def _ask(settings: "Settings", action: "Callable[[Registry], Awaitable[T]]") -> T:
    import asyncio

    from streamer.storage.redis import connect_redis, explaining_redis_errors
    from streamer.storage.registry import Registry

    async def connected() -> T:
        async with connect_redis(settings.redis) as redis:
            return await action(Registry(redis, settings.kafka.group))

    with explaining_redis_errors(settings.redis):
        return asyncio.run(connected())


def _resolve(model: str) -> str:
    from streamer.forecasting.starter import starter_id

    return starter_id() if model == "starter" else model


def _state(catalogue: "Catalogue") -> str:
    pinned = " It is pinned: training will not replace it." if catalogue.index.pinned else ""
    return f"Serving {catalogue.serving_id}{'' if catalogue.serving else ', the starter'}.{pinned}"


def _show(catalogue: "Catalogue") -> None:
    from streamer.monitoring.terminal import printable
    from streamer.ui.wording import NOTHING, moment, plain_console, table

    def minute(milliseconds: int) -> str:
        return moment(milliseconds)[:16].replace("T", " ")

    rounds = table("Trained (UTC)", "Model", "Verdict", "Data", "Why", left=5)
    for record in reversed(catalogue.index.rounds):
        mark = "serving" if record.model == catalogue.serving else "" if record.model in catalogue.stored else "dropped"
        model, report = f"{record.model}\n{mark}" if record.model else NOTHING, record.report
        span = f"{minute(report['first'])}\n{minute(report['last'])}" if report.get("first") is not None else NOTHING
        rounds.add_row(minute(record.time), model, record.verdict, span, printable(record.reason))
    for column in rounds.columns[:-1]:
        column.no_wrap = True
    plain_console().print(_state(catalogue), rounds if rounds.rows else "No round of training yet.", sep="\n")
