"""Finding the reading that a forecast followed."""

from contextlib import aclosing

from streamer.ui.points import follow_points


async def test_actuals_are_found_in_keyless_messages_that_hold_several_streams(config, settings, topics, start_daemon):
    topic = topics.create(config["kafka.input_topic"], 2)
    for partition in (0, 1):
        for step in range(10 * partition, 10 * partition + 10):
            at = {"timestamp": 1_700_000_000_000 + 1000 * step}
            message = [{"stream": "a", "x": -step, **at}, {"stream": "b", "x": step, "y": 2 * step, **at}]
            topics.produce(topic, [message], partition=partition)
    start_daemon({"kafka.start": "earliest"})
    topics.consume(config["kafka.output_topic"], 40)

    async with aclosing(follow_points(settings, "b", last=15)) as feed:
        points = await anext(feed)
    values = [(point["channels"]["x"]["value"], point["channels"]["y"]["value"]) for point in points]
    assert values == [(step, 2 * step) for step in range(5, 20)]
