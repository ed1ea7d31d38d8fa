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
