"""The daemon beside a schema registry that is down."""

import pytest

from testbed.fleet import CADENCE, EPOCH
from testbed.payloads import render, schema_registry, schemas_for

DOWN = {"/schemas/ids/1": 503}


@pytest.mark.parametrize("restoring", [False, True], ids=["serving", "restoring"])
def test_only_the_partition_that_needs_a_schema_waits_for_it(make_plant, restoring):
    answers = schemas_for(["x"]) if restoring else dict(DOWN)
    with schema_registry(answers) as url:
        plant = make_plant({"input.schema_registry.url": url, "kafka.rekey": "never", "state.checkpoint_every": "1h"})
        worker = plant.start()

        def send(kind, partition, step):
            message = render(kind, kind, EPOCH + step * CADENCE, {"x": step})
            plant.topics.produce(plant.topic, [message], key=kind, partition=partition)

        send("avro", 0, 0)
        if restoring:
            plant.serve()
            worker.kill()
            answers.update(DOWN)
            worker = plant.start(wait=False)
        worker.wait_for_log("Waiting for the schema registry")
        send("avro", 0, 1)
        send("flat", 1, 0)
        worker.wait_until(lambda: plant.group.committed()[1] == 1, "the other partition's forecast", 30)
        assert plant.group.committed()[0] == int(restoring)

        answers.update(schemas_for(["x"]))
        plant.serve()
    answered = sorted((forecast["stream"], forecast["offset"]) for forecast in plant.forecasts(3))
    assert answered == [("avro", 0), ("avro", 1), ("flat", 0)]


@pytest.mark.parametrize("rekey", ["auto", "always"])
def test_a_topic_that_waits_to_be_sampled_or_forwarded_holds_up_no_other(make_plant, config, rekey):
    answers, topic = dict(DOWN), config["kafka.input_topic"]
    with schema_registry(answers) as url:
        settings = {"input.schema_registry.url": url, "kafka.input_topic": [topic, f"{topic}-plain"]}
        # A forwarder that runs out of time would let go of whatever it holds.
        plant = make_plant(settings | {"kafka.rekey": rekey, "kafka.start": "earliest", "kafka.commit_timeout": "5m"})
        plain = plant.topics.create(f"{topic}-plain", 2)
        plant.topics.produce(topic, [render("avro", "avro", EPOCH, {"x": 1})], key="avro")
        worker = plant.start(wait=False)
        worker.wait_for_log("Waiting for the schema registry")
        plant.topics.produce(plain, [render("flat", "flat", EPOCH, {"x": 1})], key="flat")
        assert [forecast["stream"] for forecast in plant.forecasts(1)] == ["flat"]

        answers.update(schemas_for(["x"]))
        assert sorted(forecast["stream"] for forecast in plant.forecasts(2)) == ["avro", "flat"]
