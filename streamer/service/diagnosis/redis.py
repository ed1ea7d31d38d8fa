"""Checks that Redis can hold this group's state."""

from collections.abc import AsyncIterator

from redis.asyncio import Redis

from streamer.errors import StreamerError
from streamer.service.diagnosis.findings import Finding, counted
from streamer.settings import Settings
from streamer.storage.checkpoints import stored_checkpoints
from streamer.storage.redis import connect_redis, describe_redis, explaining_redis_errors
from streamer.storage.registry import Registry

_COMMANDS = ("HGET f", "HMGET f", "HSCAN 0", "HKEYS", "HSET f v", "HDEL f", "GET", "SET v", "EXPIRE 1", "UNLINK")
"""Those that streamer runs on its keys, with arguments enough to be asked about."""

# Before Redis 7 a script cannot ask about rights.
_DENIED = """
local denied = {}
for _, line in ipairs(redis.acl_check_cmd and ARGV or {}) do
  local words = {}
  for word in line:gmatch('%S+') do words[#words + 1] = word end
  if not redis.acl_check_cmd(words[1], KEYS[1], unpack(words, 2)) then denied[#denied + 1] = words[1] end
end
return denied
"""


async def check_redis(settings: Settings) -> AsyncIterator[Finding]:
    try:
        with explaining_redis_errors(settings.redis):
            async with connect_redis(settings.redis) as redis:
                async for finding in _inspect(redis, settings):
                    yield finding
    except StreamerError as error:
        yield Finding("redis", "failed", str(error))


async def _inspect(redis: Redis, settings: Settings) -> AsyncIterator[Finding]:
    group = settings.kafka.group
    absent = f"{group}:check"
    if denied := await redis.eval(_DENIED, 1, absent, *_COMMANDS):
        commands = ", ".join(command.decode() for command in denied)
        yield Finding("permissions", "failed", f"The Redis user needs {commands} on keys that begin with {group}:")
        return
    # With XX it writes nothing, but a replica or a full server refuses it.
    await redis.set(absent, "", xx=True)
    registry = Registry(redis, group)
    serving = (await registry.catalogue()).serving
    checkpoints = await stored_checkpoints(redis, group)
    held = f"{counted(len(checkpoints), 'checkpoint')}, and {f'model {serving}' if serving else 'the starter model'}"
    yield Finding("redis", "ok", f"{describe_redis(settings.redis)} takes writes. It has {held} serves.")
    if serving and not await registry.load(serving):
        yield Finding("redis", "warning", f"Model {serving} is damaged. A worker will go back to the one before it.")
    if damaged := [checkpoint.partition for checkpoint in checkpoints if not await checkpoint.header()]:
        text = f"{counted(len(damaged), 'checkpoint')} unfinished or damaged. A worker rebuilds those from the topic."
        yield Finding("redis", "warning", text)
