"""Fixtures for tests on real servers. They use those of `scripts/services up`, or else start their own."""

import itertools
import os
import uuid
from contextlib import ExitStack, contextmanager

import pytest
import redis
import torch

from streamer.settings.loading import build_settings
from testbed import services
from testbed.daemon import Daemon, run_command
from testbed.kafka import Kafka
from testbed.programs import Unavailable, java, kafka_jars, program
from testbed.redis import Redis
from testbed.topics import Topics

# On a busy machine torch's threads spin while they wait for each other.
torch.set_num_threads(1)


@contextmanager
def skipping_what_is_unavailable():
    """CI has no excuse, so there the test fails."""
    try:
        yield
    except Unavailable as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.fixture(autouse=True)
def _no_ambient_settings(monkeypatch):
    for variable in [name for name in os.environ if name.startswith("STREAMER_")]:
        monkeypatch.delenv(variable)


@pytest.fixture(scope="session")
def find_program():
    """`find_program("promtool")`: its path, fetched if need be."""

    def find(name):
        with skipping_what_is_unavailable():
            return str(program(name))

    return find


@pytest.fixture(scope="session")
def kafka_installed():
    with skipping_what_is_unavailable():
        java(), kafka_jars()


@pytest.fixture(scope="session")
def kafka_address(kafka_installed, tmp_path_factory):
    with ExitStack() as stack:
        yield services.address("kafka") or stack.enter_context(Kafka(tmp_path_factory.mktemp("kafka"))).address


@pytest.fixture(scope="session")
def redis_url(find_program, tmp_path_factory):
    find_program("redis-server")
    with ExitStack() as stack:
        yield services.address("redis") or stack.enter_context(Redis(tmp_path_factory.mktemp("redis"))).url


@pytest.fixture
def private_kafka(kafka_installed, tmp_path_factory):
    """`private_kafka(brokers=1, properties={})`: a started cluster that the test may break."""
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(Kafka(tmp_path_factory.mktemp("kafka"), *args, **options))


@pytest.fixture
def private_redis(redis_url, tmp_path_factory):
    """`private_redis(["maxmemory 1mb"])`: a started server that the test may break."""
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(Redis(tmp_path_factory.mktemp("redis"), *args, **options))


@pytest.fixture
def name():
    """Begins the names of this test's group, topics and Redis keys, which are deleted after it."""
    return f"test-{uuid.uuid4().hex[:10]}"


@pytest.fixture
def topics(kafka_address, name):
    topics = Topics(kafka_address)
    yield topics
    if own := [topic for topic in topics.partitions() if topic.startswith(name)]:
        topics.delete(*own)


@pytest.fixture
def redis_client(redis_url, name):
    with redis.Redis.from_url(redis_url) as client:
        yield client
        for key in client.scan_iter(f"{name}*", 1000):
            client.delete(key)


@pytest.fixture
def config(topics, redis_client, redis_url, name):
    """Dotted settings for the shared servers, with training off. No topic exists yet. A test may change them."""
    return {
        "kafka.bootstrap_servers": topics.address,
        "kafka.group": name,
        "kafka.input_topic": f"{name}.readings",
        "kafka.output_topic": f"{name}.forecasts",
        "kafka.dead_letter_topic": f"{name}.dead",
        "redis.url": redis_url,
        "training.every": "off",
    }


@pytest.fixture
def settings(config):
    return build_settings(config)


@pytest.fixture
def start_daemon(config, tmp_path):
    """`start_daemon({"kafka.start": "earliest"})`: a ready `streamer run` on `config`. Its log is shown on failure."""
    daemons = []
    numbers = itertools.count(1)

    def start(overrides={}, *arguments, wait=True):  # noqa: B006
        daemons.append(Daemon(config | overrides, tmp_path / f"daemon-{next(numbers)}.log", *arguments))
        return daemons[-1].start(wait)

    yield start
    for daemon in daemons:
        daemon.kill()
        print(f"--- {daemon.log_file}\n{daemon.log[-8000:]}")


@pytest.fixture
def run_streamer(config):
    """`run_streamer("status", "--json", overrides={})`: the finished command, run on `config`."""
    return lambda *arguments, overrides={}: run_command(*arguments, settings=config | overrides)


@pytest.fixture
def browser(find_program):
    """Playwright's synchronous `Browser`. It lasts one test, as its event loop would be in the way of async tests."""
    from playwright.sync_api import sync_playwright

    chromium = find_program("chromium")
    quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=quiet) as browser:
        yield browser
