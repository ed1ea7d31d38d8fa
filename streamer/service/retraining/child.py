"""The trainer's process, from inside. `process.py` describes what goes in and out."""

import asyncio
import os
import sys
import threading

import msgspec

from streamer.errors import StreamerError
from streamer.monitoring.logs import configure_logging
from streamer.service.retraining.rounds import sample_topics, train_and_record
from streamer.service.retraining.warm_start import WarmStart
from streamer.settings import Settings
from streamer.storage.redis import connect_redis, explaining_redis_errors


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


async def _train(settings: Settings) -> None:
    readings = await sample_topics(settings)
    with explaining_redis_errors(settings.redis):
        async with connect_redis(settings.redis) as redis:
            start = await WarmStart(redis, settings.kafka).rows_before(readings)
            print(msgspec.json.encode(await train_and_record(readings, start, settings, redis)).decode())


if __name__ == "__main__":
    settings = Settings.model_validate(msgspec.json.decode(sys.stdin.buffer.readline()))
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    configure_logging(settings.monitoring)
    try:
        asyncio.run(_train(settings))
    except StreamerError as error:
        sys.exit(str(error))
