"""The whole daemon, with no more rights than the manual lists."""

import json
import time

import redis


def test_serves_trains_and_checkpoints_over_tls_on_a_cluster(
    start_daemon, run_streamer, config, secure_kafka, login, grant, redis_cluster, redis_rights, name
):
    source, output = config["kafka.input_topic"], config["kafka.output_topic"]
    writable = [("TOPIC", topic, action) for topic in (output, f"{name}.dead") for action in ("WRITE", "CREATE")]
    grant(("TOPIC", source, "READ"), ("GROUP", name, "READ"), ("TRANSACTIONAL_ID", f"{name}:", "WRITE"), *writable)
    for node in redis_cluster:
        with redis.Redis("127.0.0.1", node.port) as client:
            client.execute_command("ACL", "SETUSER", "sam", "on", ">hunter2", f"~{name}:*", *redis_rights.split())
    config |= login("PLAIN", "bob") | {"redis.url": redis_cluster[0].url, "redis.cluster": True}
    config |= {"redis.username": "sam", "redis.password": "hunter2"}
    topics = secure_kafka.topics
    topics.create(source, 3)

    def send(steps):
        topics.produce(
            source, [{"stream": f"s{n}", "timestamp": 1.7e9 + t, "v": t % 7} for t in steps for n in range(6)]
        )

    daemon = start_daemon({"training.every": "1h", "training.first_after": "1s", "training.steps": 5})
    send(range(50))
    topics.consume(output, 300)
    daemon.wait_for_log("Retraining finished")
    assert daemon.stop() == 0
    assert "hunter2" not in daemon.log
    assert '"level": "error"' not in daemon.log

    checked = run_streamer("check", "--json")
    assert checked.returncode == 0, checked.stdout
    assert "3 checkpoints" in checked.stdout
    assert json.loads(checked.stdout)["sample"]["forecasts"] == 300


def test_rekeys_through_sessions_that_the_broker_keeps_ending(
    start_daemon, config, secure_kafka, login, grant, token, name, tmp_path
):
    source, output, topics = config["kafka.input_topic"], config["kafka.output_topic"], secure_kafka.topics
    for topic in (source, output, f"{name}.dead"):
        topics.create(topic, 2)
    internal = [("TOPIC", f"{name}.rekeyed.", action) for action in ("READ", "WRITE", "CREATE")]
    writable = [
        ("TOPIC", output, "WRITE"),
        ("TOPIC", f"{name}.dead", "WRITE"),
        ("TRANSACTIONAL_ID", f"{name}:", "WRITE"),
    ]
    grant(("TOPIC", source, "READ"), ("GROUP", name, "READ"), *writable, *internal)
    (file := tmp_path / "token").write_text(token("bob"))
    daemon = start_daemon(login("OAUTHBEARER") | {"kafka.sasl.token_file": file, "kafka.rekey": "always"})
    for step in range(40):  # Sessions on this listener last three seconds.
        topics.produce(source, [{"stream": "pump", "timestamp": 1.7e9 + step, "v": step}])
        time.sleep(0.2)
    assert [forecast["offset"] for forecast in topics.consume_json(output, 40)] == list(range(40))
    assert daemon.running
