"""The models of one consumer group: which one serves, the ones before it, and how each round of training went.

All of it is one Redis hash, `<group>:models`, so it is evicted whole or not at all and needs no Cluster hash tag:

    version       of this layout
    revision      a random token, changed by every write: a writer that read an older one starts again
    serving       a model's id; empty for the starter that ships in the package
    index         JSON: Index
    model:<id>    a model's bytes
    held:<name>   the ids that one partition may need for a replay, with commas
"""

from __future__ import annotations

import secrets
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import msgspec
import structlog
from redis.asyncio import Redis

from streamer.errors import StreamerError
from streamer.forecasting.starter import starter_id

if TYPE_CHECKING:
    from streamer.forecasting.model import Model

VERSION = 1
ROLLBACK_DEPTH = 10
CANDIDATES_KEPT = 5
ROUNDS_KEPT = 50

_WRITE = """
if (redis.call('HGET', KEYS[1], 'revision') or '') ~= ARGV[1] then return 0 end
local deletions = 3 + tonumber(ARGV[2])
redis.call('HSET', KEYS[1], unpack(ARGV, 3, deletions - 1))
for i = deletions, #ARGV do redis.call('HDEL', KEYS[1], ARGV[i]) end
return 1
"""

log = structlog.get_logger()

Verdict = Literal["promoted", "refused", "skipped", "failed"]


class RoundRecord(msgspec.Struct, frozen=True):
    """One round of training."""

    verdict: Verdict
    reason: str
    against: str
    """The model that was serving."""
    model: str | None = None
    """The candidate, if it came to one."""
    report: dict[str, Any] = {}
    """The trainer's own: the data's span, loss curves and scores."""
    time: int = msgspec.field(default_factory=lambda: int(time.time() * 1000))


class Index(msgspec.Struct):
    pinned: bool = False
    previous: list[str] = []
    """The models that served before, oldest first. Empty stands for the starter."""
    rounds: list[RoundRecord] = []
    """Oldest first."""


@dataclass
class Catalogue:
    """The registry at one moment, without the weights."""

    serving: str
    """Empty for the starter."""
    index: Index
    stored: set[str]
    held: set[str]
    revision: bytes
    added: dict[str, Model] = field(default_factory=dict)

    @property
    def serving_id(self) -> str:
        return self.serving or starter_id()

    def serve(self, model_id: str) -> None:
        model_id = "" if model_id == starter_id() else model_id
        if model_id != self.serving:
            self.index.previous = [*self.index.previous, self.serving][-ROLLBACK_DEPTH:]
            self.serving = model_id

    def worth_keeping(self) -> set[str]:
        candidates = [record.model for record in self.index.rounds if record.model][-CANDIDATES_KEPT:]
        return {self.serving, *self.index.previous, *candidates, *self.held}


class Registry:
    """Any call may raise one of REDIS_ERRORS."""

    def __init__(self, redis: Redis, group: str):
        self._redis, self._key = redis, f"{group}:models"

    async def current(self, running: Model | None = None) -> Model:
        """The model that should serve. Cheap enough to call every second with the one that is `running`.

        If Redis has lost the registry, `running` is put back. A damaged model is never returned: the last intact
        one takes its place for everyone.
        """
        version, serving = await self._get("version", "serving")
        self._check(version)
        if serving is None and running and running.id != starter_id():
            await self._change(lambda catalogue: self._put_back(catalogue, running))
            return await self.current(running)
        wanted = _text(serving) or starter_id()
        if model := (running if running and running.id == wanted else await self.load(wanted)):
            return model
        await self._change(lambda catalogue: self._replace_damaged(catalogue, wanted))
        return await self.current(running)

    async def load(self, model_id: str) -> Model | None:
        """None if it is not there, or damaged."""
        from streamer.forecasting.model import Model  # With torch, which those who only look are spared.

        if model_id == starter_id():
            return Model.starter()
        (stored,) = await self._get(f"model:{model_id}")
        try:
            model = Model.from_bytes(stored) if stored else None
        except StreamerError:
            return None
        return model if model and model.id == model_id else None

    async def hold(self, holder: str, models: Iterable[Model]) -> None:
        """Keep these, in place of what `holder` held before, however many others come. Stores them again, too."""
        weights = {model.id: model.to_bytes() for model in models}
        fields: dict[Any, Any] = {f"model:{model_id}": stored for model_id, stored in weights.items()}
        fields |= {f"held:{holder}": ",".join(weights), "revision": secrets.token_hex(8)}
        await self._redis.hset(self._key, mapping=fields)

    async def catalogue(self) -> Catalogue:
        # The revision is read first, so that a change between the reads fails the write that follows.
        revision, version, serving, stored_index = await self._get("revision", "version", "serving", "index")
        self._check(version)
        names = [_text(name) for name in await self._redis.hkeys(self._key)]
        holders = [name for name in names if name.startswith("held:")]
        held = {
            model_id for ids in (await self._get(*holders) if holders else ()) for model_id in _text(ids).split(",")
        }
        stored = {name.removeprefix("model:") for name in names if name.startswith("model:")}
        try:
            index = msgspec.json.decode(stored_index or b"{}", type=Index)
        except ValueError:
            log.warning("The history of models in Redis is damaged, and starts again")
            index = Index()
        return Catalogue(_text(serving), index, stored, held, revision or b"")

    async def record(self, record: RoundRecord, candidate: Model | None = None) -> RoundRecord:
        """Add a round, and promote its candidate if the verdict says so and still stands. Returns it as stored."""

        async def add(catalogue: Catalogue) -> None:
            serving, stored = catalogue.serving_id, record
            if record.verdict == "promoted" and catalogue.index.pinned:
                stored = _overrule(record, f"{serving} is pinned")
            elif record.verdict == "promoted" and serving != record.against:
                stored = _overrule(record, f"{serving} took over from {record.against} meanwhile")
            if candidate:
                catalogue.added[candidate.id] = candidate
                if stored.verdict == "promoted":
                    catalogue.serve(candidate.id)
            catalogue.index.rounds.append(stored)

        return (await self._change(add)).index.rounds[-1]

    async def promote(self, model_id: str, pin: bool = False) -> Catalogue:
        """Serve a stored model, whatever its verdict."""

        async def serve(catalogue: Catalogue) -> None:
            if not await self.load(model_id):
                fault = "is damaged" if model_id in catalogue.stored else "is not stored"
                raise StreamerError(f"Model {model_id} {fault}. `streamer models list` shows the others.")
            catalogue.serve(model_id)
            catalogue.index.pinned |= pin

        return await self._change(serve)

    async def roll_back(self) -> Catalogue:
        """Serve the model that served before this one."""

        async def step_back(catalogue: Catalogue) -> None:
            if not catalogue.index.previous:
                raise StreamerError("No model served before this one. `streamer models promote` serves any other.")
            await self._step_back(catalogue)

        return await self._change(step_back)

    async def pin(self, pinned: bool) -> Catalogue:
        """While the serving model is pinned, training never replaces it."""

        async def mark(catalogue: Catalogue) -> None:
            catalogue.index.pinned = pinned

        return await self._change(mark)

    async def _put_back(self, catalogue: Catalogue, running: Model) -> None:
        if (await self._get("serving")) == [None]:
            log.warning("Redis has lost the models: storing the serving one again", model=running.id)
            catalogue.added[running.id] = running
            catalogue.serve(running.id)

    async def _replace_damaged(self, catalogue: Catalogue, damaged: str) -> None:
        if catalogue.serving == damaged:
            await self._step_back(catalogue)
            replacement = catalogue.serving_id
            log.warning("The stored model is damaged: going back to an earlier one", damaged=damaged, model=replacement)

    async def _step_back(self, catalogue: Catalogue) -> None:
        previous = catalogue.index.previous
        while previous and previous[-1] and not await self.load(previous[-1]):
            previous.pop()
        catalogue.serving = previous.pop() if previous else ""

    async def _change(self, edit: Callable[[Catalogue], Awaitable[None]]) -> Catalogue:
        """Read, edit, drop what is no longer needed, and write unless someone else has written."""
        while True:
            catalogue = await self.catalogue()
            await edit(catalogue)
            index, keep = catalogue.index, catalogue.worth_keeping()
            older, recent = index.rounds[:-ROUNDS_KEPT], index.rounds[-ROUNDS_KEPT:]
            origins = {record.model: record for record in older if record.model in keep}
            index.rounds = [*origins.values(), *recent]
            writes: list[Any] = ["version", VERSION, "revision", secrets.token_hex(8), "serving", catalogue.serving]
            writes += ["index", msgspec.json.encode(index)]
            for model in catalogue.added.values():
                writes += [f"model:{model.id}", model.to_bytes()]
            deletions = [f"model:{model_id}" for model_id in catalogue.stored - keep]
            if await self._redis.eval(_WRITE, 1, self._key, catalogue.revision, len(writes), *writes, *deletions):
                return catalogue

    async def _get(self, *fields: str) -> list[Any]:
        return await self._redis.hmget(self._key, list(fields))

    def _check(self, version: bytes | None) -> None:
        if version and version.isdigit() and int(version) > VERSION:
            raise StreamerError(f"A newer streamer wrote {self._key} in Redis. Upgrade, or use another kafka.group.")


def _overrule(record: RoundRecord, why: str) -> RoundRecord:
    return msgspec.structs.replace(record, verdict="refused", reason=f"It passed the gate, but {why}.")


def _text(stored: Any) -> str:
    return (stored or b"").decode(errors="replace")
