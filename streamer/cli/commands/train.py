"""`streamer train`"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamer.cli.files import FILE, read, with_file_settings
from streamer.cli.progress import progress_bar

if TYPE_CHECKING:
    from streamer.settings import Settings
    from streamer.storage.registry import RoundRecord


@click.command("train")
@click.argument("files", nargs=-1, type=FILE)
@click.option("--device", metavar="NAME", help="Where to fit, as torch names it: cpu, cuda, cuda:1.")
@click.option("--json", "as_json", is_flag=True, help="Print the round's record as JSON.")
@with_file_settings({"device": "training.device"})
def command(settings: "Settings", files: tuple[Path, ...], as_json: bool) -> None:
    """Run one round of training, on FILES or else on the input topic's history.

    The round is recorded in Redis. If the candidate beats the serving model, running workers take it up.

    \b
    Examples:
      streamer train
      streamer train 2025.csv 2026.csv --device cuda
    """
    import asyncio

    import msgspec

    record = asyncio.run(_train(settings, files))
    if as_json:
        click.echo(msgspec.json.encode(record))
    else:
        click.echo(f"{record.verdict.title()}{f' {record.model}' if record.model else ''}. {record.reason}")


async def _train(settings: "Settings", files: tuple[Path, ...]) -> "RoundRecord":
    import asyncio

    import torch

    from streamer.service.retraining.lease import Lease
    from streamer.service.retraining.rounds import sample_readings, sample_topics, train_and_record
    from streamer.service.retraining.warm_start import WarmStart
    from streamer.storage.redis import connect_redis, explaining_redis_errors

    torch.set_num_threads(1)
    with explaining_redis_errors(settings.redis):
        async with connect_redis(settings.redis) as redis:
            await redis.ping()
            if files:
                readings = sample_readings((read(file, settings) for file in files), settings)
            else:
                with progress_bar("Reading history") as progress:
                    readings = await sample_topics(settings, progress)
            lease = Lease(redis, settings.kafka.group)
            if not await lease.take():
                click.echo("Waiting for another trainer to finish.", err=True)
                while not await lease.take():
                    await asyncio.sleep(1)
            async with lease.kept():
                start = {} if files else await WarmStart(redis, settings.kafka).rows_before(readings)
                with progress_bar("Training") as progress:
                    return await train_and_record(readings, start, settings, redis, progress)
