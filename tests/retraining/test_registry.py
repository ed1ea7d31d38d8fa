"""The registry, on a real Redis."""

import asyncio

import pytest

from streamer.errors import StreamerError
from streamer.forecasting.model import Model
from streamer.storage.registry import CANDIDATES_KEPT, ROLLBACK_DEPTH, ROUNDS_KEPT, RoundRecord


async def offer(registry, candidate, verdict="promoted", against=None):
    against = against or (await registry.current()).id
    return await registry.record(RoundRecord(verdict, "Because.", against, candidate.id), candidate)


async def test_starter_serves_until_a_candidate_is_promoted(registry, model):
    assert await registry.current() is Model.starter()
    await offer(registry, model(1), "refused")
    assert await registry.current() is Model.starter()
    await offer(registry, model(2))
    serving = await registry.current()
    assert serving.id == model(2).id
    assert await registry.current(serving) is serving


async def test_rollback_walks_back_to_the_starter_and_stops(registry, model):
    for number in (1, 2):
        await offer(registry, model(number))
    assert [(await registry.roll_back()).serving_id for _ in range(2)] == [model(1).id, Model.starter().id]
    with pytest.raises(StreamerError, match="No model served before"):
        await registry.roll_back()


async def test_pinned_model_stays_and_the_candidate_is_kept(registry, model):
    await registry.pin(True)
    record = await offer(registry, model(1))
    assert (record.verdict, await registry.current()) == ("refused", Model.starter())
    assert "pinned" in record.reason
    assert (await registry.promote(model(1).id)).serving == model(1).id


async def test_of_rivals_against_one_model_only_one_is_promoted(registry, model):
    starter = Model.starter().id
    records = await asyncio.gather(*(offer(registry, model(number), against=starter) for number in range(4)))
    (winner,) = [record.model for record in records if record.verdict == "promoted"]
    catalogue = await registry.catalogue()
    assert (catalogue.serving, len(catalogue.index.rounds)) == (winner, 4)


@pytest.mark.parametrize("damage", ["cut", "flipped", "swapped", "deleted"])
async def test_damaged_model_is_never_served(registry, model, redis_client, name, damage):
    for number in (1, 2):
        await offer(registry, model(number))
    key, field, sound = f"{name}:models", f"model:{model(2).id}", model(2).to_bytes()
    flipped = sound[:-999] + bytes([sound[-999] ^ 1]) + sound[-998:]
    redis_client.hset(key, field, {"cut": sound[:500], "flipped": flipped}.get(damage, model(3).to_bytes()))
    if damage == "deleted":
        redis_client.hdel(key, field)
    with pytest.raises(StreamerError, match=r"damaged|not stored"):
        await registry.promote(model(2).id)
    assert (await registry.current()).id == model(1).id


async def test_damaged_history_costs_no_serving_model(registry, model, redis_client, name):
    await offer(registry, model(1))
    redis_client.hset(f"{name}:models", "index", b"\xff{")
    await offer(registry, model(2), "refused")
    assert (await registry.current()).id == model(1).id


async def test_running_model_is_put_back_after_a_flush(registry, model, redis_client, name):
    await offer(registry, model(1))
    running = await registry.current()
    redis_client.delete(f"{name}:models")
    assert await registry.current(running) is running
    assert (await registry.current()).id == running.id


async def test_it_is_bounded_but_keeps_what_a_replay_needs(registry, model):
    await offer(registry, model(0))
    await registry.hold("readings:0", [model(0)])
    for number in range(1, 20):
        await offer(registry, model(number), "promoted" if number < 15 else "refused")
    for _ in range(ROUNDS_KEPT + 5):
        await registry.record(RoundRecord("skipped", "Too few.", "x"))
    catalogue = await registry.catalogue()
    assert len(catalogue.stored) == 1 + ROLLBACK_DEPTH + CANDIDATES_KEPT + 1
    assert len(catalogue.index.rounds) == ROUNDS_KEPT + len(catalogue.stored)
    assert await registry.load(model(0).id)
    await registry.hold("readings:0", [model(14)])
    await registry.pin(False)
    assert not await registry.load(model(0).id)


async def test_newer_layout_is_left_alone(registry, redis_client, name):
    redis_client.hset(f"{name}:models", "version", 2)
    for call in (registry.current, registry.roll_back):
        with pytest.raises(StreamerError, match="newer streamer"):
            await call()
