"""Workers that crash, freeze, come and go."""

import json
import signal

import pytest

from testbed.fleet import another_model, promote


def struck_at(target, call, where="True", by=signal.SIGKILL):
    """Code for a worker that signals itself just before the given call of a method, counting those `where` holds."""
    module, owner, method = target.rsplit(".", 2)
    return f"""
import itertools, os
from {module} import {owner}
original, calls = {owner}.{method}, itertools.count(1)
def fatal(self, *args, **options):
    if ({where}) and next(calls) == {call}:
        os.kill(os.getpid(), {by:d})
    return original(self, *args, **options)
{owner}.{method} = fatal
"""


def events(worker, event):
    return [line for line in map(json.loads, worker.log.splitlines()) if line["event"] == event]


def test_kill_9_in_priming_a_checkpoint_a_model_swap_and_a_commit(make_plant):
    plant, model = make_plant({"kafka.session_timeout": "1500ms"}, partitions=1, streams=600), another_model(1)
    plant.fleet.send(12_000)
    history = plant.group.ends()
    crashes = [
        struck_at("streamer.service.state.State.replay", 2),
        struck_at("streamer.storage.checkpoints.Checkpoint.write", 2, where="args[0]"),
        struck_at("streamer.storage.outlet.Outlet.commit", 2, f"args[0] and b'{model.id}' in args[0][0].values[0]"),
        struck_at("aiokafka.AIOKafkaProducer.commit_transaction", 5),
    ]
    assert plant.start(after=crashes[0], wait=False).wait() == -signal.SIGKILL
    with plant.fleet.sending(1000):
        assert plant.start(after=crashes[1], wait=False).wait() == -signal.SIGKILL
        # The next has no checkpoint of its own, so that its successors must replay under both models.
        swapping = plant.start({"state.checkpoint_every": "1h"}, after=crashes[2])
        plant.serve()
        promote(plant.config["redis.url"], plant.kafka.group, model)
        assert swapping.wait() == -signal.SIGKILL
        assert plant.start({"state.checkpoint_every": "1h"}, after=crashes[3], wait=False).wait() == -signal.SIGKILL
        plant.start()
    plant.serve(600)

    verdict = plant.audit(model, live_from=history)
    assert (verdict.faults, len(verdict.models)) == ({}, 2)


@pytest.mark.parametrize("delivery", ["exactly_once", "at_least_once"])
def test_one_to_three_to_one_workers_and_a_partition_that_stays_is_not_reloaded(make_plant, delivery):
    # All leave of their own accord. One whose session ran out on a busy machine would rightly reload its partitions.
    plant = make_plant({"kafka.delivery": delivery, "kafka.session_timeout": "30s"}, partitions=6, streams=60)
    first = plant.start()
    with plant.fleet.sending(1000):
        others = [plant.start(wait=False), plant.start(wait=False)]
        for worker in (first, *others):
            worker.wait_until(lambda w=worker: w.metric("streamer_partitions", state="serving") == 2, "an even share")
        plant.serve()
        assert first.metric("streamer_recoveries_total") == 6
        assert [worker.stop() for worker in others] == [0, 0]
    plant.serve(100)

    faults = plant.audit().faults
    assert faults.keys() <= ({"doubled"} if delivery == "at_least_once" else set())
    assert first.metric("streamer_streams") == 60


@pytest.mark.parametrize("delivery", ["exactly_once", "at_least_once"])
def test_a_worker_frozen_past_its_session_does_no_harm_when_it_wakes(make_plant, delivery):
    plant = make_plant({"kafka.delivery": delivery, "kafka.session_timeout": "1500ms"})
    freezing = struck_at("streamer.storage.outlet.Outlet.commit", 10, where="args[0]", by=signal.SIGSTOP)
    sleeper = plant.start(after=freezing)
    with plant.fleet.sending(500):
        sleeper.wait_until(lambda: plant.is_frozen(sleeper), "the freeze")
        successor = plant.start()
        plant.serve()
        sleeper.thaw()
        sleeper.wait_until(lambda: sleeper.metric("streamer_partitions", state="serving") == 1, "its return")
        successor.kill()
    plant.serve(100)

    # Whatever is repeated, no reading goes into the state twice.
    assert plant.audit().faults.keys() == ({"doubled"} if delivery == "at_least_once" else set())


def test_a_worker_serves_its_other_partitions_while_it_restores_one(plant):
    stuck = """
import asyncio
from streamer.service.recovery import Recovery
run = Recovery.run
Recovery.run = lambda self, at: asyncio.Future() if self.checkpoint.partition.partition == 1 else run(self, at)
"""
    worker = plant.start({"kafka.start": "earliest"}, after=stuck, wait=False)
    plant.fleet.send(100)

    assert {forecast["partition"] for forecast in plant.forecasts(plant.group.ends()[0])} == {0}
    assert worker.get("/readyz") == (503, "waiting for state to be restored\n")
    assert worker.stop() == 0


def test_a_partition_is_given_up_even_if_a_client_swallows_the_cancellation(plant):
    deaf = """
import asyncio, contextlib
from streamer.service.recovery import Recovery
run = Recovery.run
async def slow(self, at):
    with contextlib.suppress(asyncio.CancelledError):
        await asyncio.Future()
    await asyncio.sleep(1)
    return await run(self, at)
Recovery.run = slow
"""
    first = plant.start(after=deaf, wait=False)
    first.wait_until(lambda: first.metric("streamer_partitions", state="restoring") == 2, "both partitions")
    plant.start()
    first.wait_for_log("Left a partition")

    assert first.stop() == 0
    assert not events(first, "Serving a partition")


def test_a_producer_is_replaced_before_its_sequence_numbers_run_out(plant):
    worn = """
from streamer.storage import outlet
outlet.RECORDS_A_PRODUCER, renew = 100, outlet.Outlet.renew
outlet.Outlet.renew = lambda self: print("renewed", flush=True) or renew(self)
"""
    worker = plant.start(after=worn)
    for _ in range(3):
        plant.serve(400)

    assert plant.audit().faults == {}
    assert worker.log.count("renewed") >= 4
    assert worker.metric("streamer_recoveries_total") == 2


def test_model_settings_may_change_between_runs(plant):
    worker = plant.start()
    plant.serve(2000)
    assert worker.stop() == 0

    changed = {"forecast.horizon": 3, "forecast.coverage": 0.5, "network.cell": "gru", "network.units": 8}
    promote(plant.config["redis.url"], plant.kafka.group, another_model(1, cell="gru", units=8))
    worker = plant.start(changed)
    plant.serve(20)

    later = [forecast for forecast in plant.forecasts(2020) if "targets" in forecast]
    assert [forecast["warm"] for forecast in later] == [True] * 20
    assert [line["streams"] for line in events(worker, "Restored a checkpoint")] == [10, 10]


def test_a_transaction_that_is_fenced_while_it_waits_for_its_readings_stops_no_worker(plant):
    usurped = """
from streamer.storage.outlet import Outlet, open_producer
begin = Outlet.begin
async def fenced(self, outputs):
    Outlet.begin = begin
    await begin(self, [])
    async with open_producer(self._kafka, self._name):
        self._producer._txn_manager.maybe_add_partition_to_txn(*outputs)
Outlet.begin = fenced
"""
    worker = plant.start({"kafka.commit_interval": "500ms"}, after=usurped)
    with plant.fleet.sending(300):
        worker.wait_for_log("ProducerFenced")
    plant.serve()

    assert plant.audit().faults == {}
