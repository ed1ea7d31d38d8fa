"""`streamer ui`, in a real browser."""

import asyncio
import re
import urllib.error
import urllib.request

import numpy as np
import pytest
from aiokafka import TopicPartition
from playwright.sync_api import expect

from streamer.forecasting.columns import Readings
from streamer.forecasting.engine import Engine
from streamer.forecasting.model import Model
from streamer.storage.checkpoints import Checkpoint
from streamer.storage.redis import connect_redis
from streamer.storage.registry import Registry, RoundRecord

expect.set_options(timeout=90_000)

# Keeps each chart that the page makes, so that a test can read what was drawn.
SPY_ON_CHARTS = """
    window.plots = [];
    document.addEventListener("load", (event) => {
        if (!event.target.src?.includes("uPlot")) return;
        const keep = (real, options) => window.plots[window.plots.push(new real(...options)) - 1];
        window.uPlot = new Proxy(uPlot, { construct: keep });
    }, true);
"""


@pytest.fixture
def open_page(start_daemon, browser):
    complaints = []

    def open_(overrides={}):  # noqa: B006
        ui = start_daemon(overrides, "ui", "--port", 0, wait=False)
        address = ui.wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+", ui.log), "the page's address")[0]
        page = browser.new_page(viewport={"width": 1280, "height": 900}, locale="en-US")
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("request", lambda request: request.url.startswith(address) or complaints.append(request.url))
        page.add_init_script(SPY_ON_CHARTS)
        page.goto(address)
        return page

    yield open_
    assert not complaints


@pytest.fixture
def trained(settings):
    async def record():
        async with connect_redis(settings.redis) as redis:
            report = {"values": 1234, "curves": [{"validation_loss": loss} for loss in (3, 2, 1)]}
            round_ = RoundRecord("skipped", "<i>No better.</i>", against=Model.starter().id, report=report)
            await Registry(redis, settings.kafka.group).record(round_)

    asyncio.run(record())


@pytest.fixture
def large_fleet(settings, private_redis):
    """A Redis with 100,000 streams: one of them anomalous, one a random walk and one damaged."""
    cycle = np.sin(np.arange(100) / 4)
    values = np.stack([cycle, np.r_[cycle[:-1], 85], np.random.default_rng(0).normal(size=100).cumsum()], 1)
    step, stream = np.indices(values.shape).reshape(2, -1)
    engine = Engine(Model.starter())
    engine.forecast(Readings.from_table("abc", stream, 1_800_000_000_000 + 1000 * step, ["x"], values.ravel()))
    usual, spiked, walk = engine.dump("abc")
    odd = {77_777: spiked, 31_415: walk}
    server = private_redis()

    async def store():
        async with connect_redis(settings.redis.model_validate({"url": server.url})) as redis:
            checkpoints = [Checkpoint(redis, settings.kafka.group, TopicPartition("t", number)) for number in range(4)]
            await checkpoints[0].write({"damaged": usual[:-1]})
            for chunk in range(200):
                numbers = range(500 * chunk, 500 * chunk + 500)
                await checkpoints[chunk % 4].write({f"meter-{number}": odd.get(number, usual) for number in numbers})

    asyncio.run(store())
    return server


def names(page):
    return page.locator("#list button > :first-child")


def drawn(page):
    """The newest chart's rows: time, actual, forecast, upper, lower, anomaly."""
    return list(zip(*page.evaluate("plots.at(-1).data"), strict=True))


def test_the_page_charts_a_live_daemon_and_keeps_names_as_text(plant, trained, open_page, config, topics):
    page = open_page()
    expect(names(page).first).to_have_text(plant.hostile)
    expect(page.locator("#name")).to_have_text(plant.hostile)
    expect(page.locator("article h3")).to_have_text(plant.hostile_channel)
    expect(page.locator("article canvas")).to_be_visible()
    assert [row[5] for row in drawn(page)[-2:]] == [85, None]

    page.get_by_role("button", name="Worst skill").click()
    page.get_by_label("Search streams").fill("WAL")
    expect(names(page)).to_have_text(["walk"])
    names(page).click()
    expect(page.locator("article h3")).to_have_text("level")
    expect(page.locator("article dl")).to_contain_text(re.compile(r"Skill-?\d+%"))

    topics.produce(config["kafka.input_topic"], [plant.reading("walk", 200, level=12.25)])
    expect(page.locator("article dl")).to_contain_text("Actual12.25")
    forecasts = [
        message for message in topics.consume_json(config["kafka.output_topic"]) if message["stream"] == "walk"
    ]
    for row, made, actual in zip(drawn(page)[-2:], forecasts[-2:], (12.25, None), strict=True):
        level = made["channels"]["level"]
        assert row[:5] == (made["target"], actual, level["forecast"], level["upper"], level["lower"])
    assert all(row[1] is not None for row in drawn(page)[:-1])
    assert len(drawn(page)) == 151

    page.get_by_role("button", name="Models").click()
    expect(page.locator("#history tr")).to_contain_text(re.compile("skipped<i>No better.</i>.*1,234"))
    assert page.evaluate("window.attacked") is None
    assert page.locator("main img, main b, main i").count() == 0

    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    api = f"{page.url.partition('/#')[0]}/api/streams"
    for request, status in [({"headers": {"Host": "other.example"}}, "403"), ({"method": "POST"}, "405")]:
        with pytest.raises(urllib.error.HTTPError, match=status):
            direct.open(urllib.request.Request(api, **request))


def test_a_hundred_thousand_streams_are_searched_and_sorted_but_not_sent(large_fleet, open_page):
    page = open_page({"redis.url": large_fleet.url})
    expect(page.locator("#shown")).to_have_text("100 of 100,000")
    expect(names(page).first).to_have_text("meter-77777")
    expect(names(page)).to_have_count(100)
    page.get_by_role("button", name="Worst skill").click()
    expect(names(page).first).to_have_text("meter-31415")
    page.get_by_label("Search streams").fill("meter-9999")
    expect(page.locator("#shown")).to_have_text("11 of 11")
    expect(page.locator("#notice")).to_contain_text("does not exist")

    large_fleet.kill()
    expect(page.get_by_role("alert")).to_contain_text("Cannot use Redis")
