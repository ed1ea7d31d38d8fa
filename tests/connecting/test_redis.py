"""Every kind of Redis, each asked to hold a checkpoint and the models."""

import asyncio
from contextlib import suppress

import pytest
import redis
from aiokafka import TopicPartition

from streamer.errors import StreamerError
from streamer.settings.loading import build_settings
from streamer.storage.checkpoints import Checkpoint, stored_checkpoints
from streamer.storage.redis import REDIS_ERRORS, connect_redis, explaining_redis_errors
from streamer.storage.registry import Registry
from testbed.process import free_port, wait_for

PARTITIONS = [TopicPartition("readings", number) for number in range(12)]


async def store_and_find(client):
    for partition in PARTITIONS:
        checkpoint = Checkpoint(client, "group", partition)
        await checkpoint.header()
        await checkpoint.write({"pump": b"row"})
    found = await stored_checkpoints(client, "group")
    assert [checkpoint.partition for checkpoint in found] == PARTITIONS
    assert [rows async for rows in found[-1].rows()] == [{"pump": b"row"}]
    assert (await Registry(client, "group").pin(True)).index.pinned


async def use(config):
    settings = build_settings(config).redis
    with explaining_redis_errors(settings):
        async with connect_redis(settings) as client:
            await store_and_find(client)


async def eventually(action):
    async with asyncio.timeout(120):
        while True:
            with suppress(*REDIS_ERRORS):
                return await action()
            await asyncio.sleep(0.1)


async def test_valkey(private_redis, find_program):
    find_program("valkey-server")
    await use({"redis.url": private_redis(server="valkey-server").url})


async def test_unix_socket(private_redis, tmp_path_factory):
    socket = tmp_path_factory.mktemp("s") / "redis"
    private_redis([f"unixsocket {socket}"]).wait_until(socket.exists, "its socket")
    await use({"redis.url": f"unix://{socket}?db=2"})


async def test_mutual_tls(private_redis, pki):
    port = free_port()
    files = {"tls-cert-file": pki.server, "tls-key-file": pki.server, "tls-ca-cert-file": pki.ca}
    server = private_redis([f"tls-port {port}", *(f"{key} {file}" for key, file in files.items())])
    server.wait_for_log("Ready to accept connections")
    config = {"redis.url": f"rediss://127.0.0.1:{port}", "redis.tls.ca_file": pki.ca}
    config |= {"redis.tls.cert_file": pki.cert, "redis.tls.key_file": pki.key}
    await use(config)
    for mistake in ({"redis.tls.ca_file": pki.other_ca}, {"redis.url": f"rediss://localhost:{port}"}):
        with pytest.raises(StreamerError, match=r"redis\.tls"):
            await use(config | mistake)


async def test_acl_user(private_redis, redis_rights, tmp_path):
    server = private_redis(["user default off", f"user sam on >p@ss/word ~group:* {redis_rights}"])
    (file := tmp_path / "password").write_text("p@ss/word\n")
    await use({"redis.url": server.url, "redis.username": "sam", "redis.password_file": file})
    await use({"redis.url": server.url.replace("//", "//sam:p%40ss%2Fword@")})
    with pytest.raises(StreamerError, match=r"redis\.password") as raised:
        await use({"redis.url": server.url.replace("//", "//sam:hunter2@")})
    assert "hunter2" not in str(raised.value)


async def test_sentinel_is_followed_through_a_failover(private_redis):
    login = ["requirepass data", "masterauth data", "repl-diskless-sync-delay 0"]
    master = private_redis(login)
    replica = private_redis([*login, f"replicaof 127.0.0.1 {master.port}"])
    replica.wait_for_log("Finished with success")
    watch = [f"monitor Main 127.0.0.1 {master.port} 1", "auth-pass Main data", "down-after-milliseconds Main 1000"]
    watch.append("failover-timeout Main 5000")
    sentinel = private_redis(["requirepass watch", *(f"sentinel {line}" for line in watch)], arguments=["--sentinel"])
    sentinel.wait_for_log("+slave")
    config = {"redis.url": "redis://:data@Main/0", "redis.sentinel.password": "watch"}
    config["redis.sentinel.servers"] = f"127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}"
    async with connect_redis(build_settings(config).redis) as client:
        await eventually(lambda: store_and_find(client))
        master.kill()
        await eventually(lambda: store_and_find(client))
        assert (await client.info("server"))["tcp_port"] == replica.port


async def test_cluster_spreads_the_keys_and_outlasts_a_restart(redis_cluster):
    config = {"redis.url": redis_cluster[0].url, "redis.cluster": True}
    async with connect_redis(build_settings(config).redis) as client:
        await store_and_find(client)
        assert all(redis.Redis("127.0.0.1", node.port).dbsize() for node in redis_cluster)
        for node in redis_cluster:
            node.kill()
        with pytest.raises(REDIS_ERRORS):
            await store_and_find(client)
        for node in redis_cluster:
            node.start()
        wait_for(lambda: all(node.log.count("Cluster state changed: ok") > 1 for node in redis_cluster))
        await eventually(lambda: store_and_find(client))
    with pytest.raises(StreamerError, match=r"redis\.cluster"):
        await use(config | {"redis.cluster": False})


async def test_server_that_is_down_is_named(private_redis):
    server = private_redis()
    server.kill()
    with pytest.raises(StreamerError, match=rf"Redis at 127\.0\.0\.1:{server.port}.*redis\.url"):
        await use({"redis.url": server.url})
