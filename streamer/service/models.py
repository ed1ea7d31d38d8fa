"""Follows the registry's choice of model, and with that whether Redis answers."""

import asyncio
from typing import NoReturn

import structlog
from redis.asyncio import Redis

from streamer.forecasting.model import Model
from streamer.monitoring import metrics
from streamer.settings import Settings
from streamer.storage.redis import REDIS_ERRORS, describe_redis
from streamer.storage.registry import Registry

_POLL_SECONDS = 1

log = structlog.get_logger()


class Models:
    def __init__(self, settings: Settings, redis: Redis) -> None:
        self.registry = Registry(redis, settings.kafka.group)
        self.serving = Model.starter()
        """Each partition takes it up before its next batch."""
        self._where = describe_redis(settings.redis)
        self._known = False
        metrics.set_model(self.serving.id)

    async def refresh(self) -> None:
        """May raise one of REDIS_ERRORS."""
        model = await self.registry.current(self.serving)
        if model.id != self.serving.id or not self._known:
            log.info("Serving model", model=model.id)
            metrics.MODEL_SWAPS.inc(self._known)
            metrics.set_model(model.id)
        self.serving, self._known = model, True

    async def follow(self) -> NoReturn:
        was_up = True
        while True:
            try:
                await self.refresh()
            except REDIS_ERRORS as error:
                if was_up:
                    log.error("Redis is down: forecasts go on, checkpoints wait", redis=self._where, cause=str(error))
                was_up = False
            else:
                if not was_up:
                    log.info("Redis is back")
                was_up = True
            metrics.REDIS_UP.set(was_up)
            await asyncio.sleep(_POLL_SECONDS)

    async def earlier(self, model_id: str) -> Model:
        """The model that a replay needs, or the serving one where that is lost."""
        if model_id == self.serving.id:
            return self.serving
        if model := await self.registry.load(model_id):
            return model
        log.warning("An earlier model is missing or damaged: replaying under the serving one", model=model_id)
        return self.serving
