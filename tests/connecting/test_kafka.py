"""Every way to reach a real broker, and what a user is told when one is set up wrongly."""

import asyncio
import base64
import json
from urllib.parse import unquote_plus

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as HttpServer
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from streamer.errors import StreamerError
from streamer.settings.loading import build_settings
from streamer.storage.history import read_tail
from streamer.storage.kafka import KafkaUnreachable, client_options, connect_admin
from streamer.storage.topics import ensure_topics, missing_inputs, partition_counts
from testbed.process import free_port


async def read_all(kafka):
    return [record.value async for _, records in read_tail(kafka, 10_000) for record in records]


async def round_trip(config, topic):
    """Create a topic, write to it in a transaction, and read it back."""
    kafka = build_settings({**config, "kafka.input_topic": topic}).kafka
    async with connect_admin(kafka) as admin:
        await ensure_topics(admin, {topic: 1})
    async with AIOKafkaProducer(**client_options(kafka), transactional_id=topic) as producer, producer.transaction():
        await producer.send_and_wait(topic, b"hello")
    async with asyncio.timeout(60):
        while not (values := await read_all(kafka)):
            await asyncio.sleep(0.1)
    return values


async def refusal(config):
    with pytest.raises(KafkaUnreachable) as raised:
        async with connect_admin(build_settings(config).kafka):
            pass
    return str(raised.value)


@pytest.fixture
def at(secure_kafka):
    return lambda listener: {"kafka.bootstrap_servers": f"127.0.0.1:{secure_kafka.ports[listener]}"}


@pytest.fixture
async def token_endpoint(token, password):
    asked = []

    async def grant(request):
        login = base64.b64decode(request.headers["Authorization"].removeprefix("Basic ")).decode()
        asked.append(dict(await request.post()))
        if list(map(unquote_plus, login.split(":"))) != ["alice", password]:
            raise web.HTTPUnauthorized
        return web.json_response({"access_token": token("alice"), "expires_in": 3600, "token_type": "Bearer"})

    application = web.Application()
    application.router.add_post("/token", grant)
    async with HttpServer(application, host="127.0.0.1") as server:
        yield str(server.make_url("/token")), asked


async def test_tls(at, pki, name):
    assert await round_trip(at("TLS") | {"kafka.tls.ca_file": pki.ca}, name) == [b"hello"]


async def test_mutual_tls_with_an_encrypted_key(at, pki, name):
    files = {"kafka.tls.ca_file": pki.ca, "kafka.tls.cert_file": pki.cert, "kafka.tls.key_file": pki.locked_key}
    assert await round_trip(at("MUTUAL") | files | {"kafka.tls.key_password": "unlock"}, name) == [b"hello"]
    with pytest.raises(StreamerError, match=r"kafka\.tls\.key_password"):
        client_options(build_settings(files).kafka)


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "scram-sha-512"])
async def test_password_login(login, mechanism, name):
    assert await round_trip(login(mechanism), name) == [b"hello"]


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
async def test_wrong_password_is_named_and_not_shown(login, mechanism):
    message = await refusal(login(mechanism) | {"kafka.sasl.password": "hunter2"})
    assert "kafka.sasl" in message
    assert "hunter2" not in message


async def test_password_from_a_file_saved_on_windows(login, password, name, tmp_path):
    (file := tmp_path / "password").write_bytes(f"{password}\r\n".encode("utf-8-sig"))
    config = login("PLAIN") | {"kafka.sasl.password": None, "kafka.sasl.password_file": file}
    assert await round_trip(config, name) == [b"hello"]


async def test_login_goes_without_tls_only_when_told_to(login, at, name):
    config = login("SCRAM-SHA-512") | at("CLEAR") | {"kafka.tls.ca_file": None}
    assert "kafka.tls.enabled: false" in await refusal(config)
    assert await round_trip(config | {"kafka.tls.enabled": False}, name) == [b"hello"]


async def test_oauth_asks_for_one_token_for_all_clients(login, token_endpoint, name):
    url, asked = token_endpoint
    config = login("OAUTHBEARER") | {"kafka.sasl.token_url": url, "kafka.sasl.scope": "kafka"}
    config["kafka.sasl.extensions"] = {"cluster": "east"}
    assert await round_trip(config, name) == [b"hello"]
    assert asked == [{"grant_type": "client_credentials", "scope": "kafka"}]
    assert "401" in await refusal(config | {"kafka.sasl.password": "wrong"})


async def test_oauth_token_file_is_read_for_each_connection(login, token, name, tmp_path):
    (file := tmp_path / "token").write_text("stale")
    config = login("OAUTHBEARER") | {"kafka.sasl.token_file": file}
    assert "kafka.sasl" in await refusal(config)
    producer = AIOKafkaProducer(**client_options(build_settings(config).kafka))
    file.write_text(token("alice") + "\n")
    async with producer:
        assert producer.client.cluster.brokers()


async def test_each_mismatch_names_its_setting(at, pki, secure_kafka):
    assert "kafka.tls.ca_file" in await refusal(at("TLS") | {"kafka.tls.ca_file": pki.other_ca})
    assert "kafka.tls.enabled" in await refusal(at("TLS"))
    assert "kafka.tls.cert_file" in await refusal(at("MUTUAL") | {"kafka.tls.ca_file": pki.ca})
    assert "kafka.sasl" in await refusal(at("CLEAR"))
    assert "kafka.sasl" in await refusal(at("SASL") | {"kafka.tls.ca_file": pki.ca})
    assert "kafka.bootstrap_servers" in await refusal({"kafka.bootstrap_servers": f"127.0.0.1:{free_port()}"})


async def test_certificate_for_another_host_is_refused(pki, secure_kafka):
    config = {"kafka.bootstrap_servers": f"localhost:{secure_kafka.ports['TLS']}", "kafka.tls.ca_file": pki.ca}
    assert "mismatch" in await refusal(config)


async def test_every_codec_is_read(topics, settings):
    topic, sent = topics.create(settings.kafka.input_topic[0]), []
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        batch = [json.dumps({"codec": codec, "value": number}).encode() for number in range(200)]
        topics.produce(topic, batch, {"compression.type": codec, "linger.ms": 50})
        sent += batch
    assert await read_all(settings.kafka) == sent


async def test_missing_input_is_named_with_its_nearest_and_never_created(topics, settings, name):
    (wanted,) = settings.kafka.input_topic
    near = topics.create(f"{name}.reading")
    async with AIOKafkaConsumer(**client_options(settings.kafka)) as consumer:
        consumer.subscribe([wanted])
        await consumer.getmany(timeout_ms=500)
    async with connect_admin(settings.kafka) as admin:
        assert await partition_counts(admin, [wanted, near]) == {near: 1}
        # The broker takes creations in order, so one that had been asked for would show by now.
        await ensure_topics(admin, {f"{name}.later": 1})
        (message,) = missing_inputs(settings.kafka, await partition_counts(admin))
    assert f"{wanted} does not exist. The nearest that exist: {near}" in message


async def test_outputs_are_created_and_existing_ones_left_alone(topics, settings, name):
    topics.create(f"{name}.old", 2)
    async with connect_admin(settings.kafka) as admin:
        counts = await ensure_topics(admin, {f"{name}.old": 5, f"{name}.new": 3})
    assert counts == {f"{name}.old": 2, f"{name}.new": 3}


async def test_user_who_may_not_create_is_told_what_to_create(login, name):
    async with connect_admin(build_settings(login("PLAIN", "bob")).kafka) as admin:
        with pytest.raises(StreamerError, match=f"Create them yourself: {name} with 3 partition"):
            await ensure_topics(admin, {name: 3})
