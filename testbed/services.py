"""One Kafka and one Redis that stay up between commands: `scripts/services`."""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import psutil

from testbed.kafka import Kafka
from testbed.process import Process, can_bind, free_port, wait_for
from testbed.programs import CACHE, Unavailable, locked
from testbed.redis import Redis

FOLDER = CACHE / "services"
VARIABLES = {"redis": "STREAMER_REDIS__URL", "kafka": "STREAMER_KAFKA__BOOTSTRAP_SERVERS"}


def address(name: str) -> str | None:
    """Where `kafka` or `redis` listens, if it is up."""
    return _record(name)["address"] if _process(name) else None


def up(name: str) -> str:
    """Start it unless it is up: on its usual port, or on a free one where another program has that."""
    with locked("services"):
        if found := address(name):
            return found
        folder = FOLDER / name
        shutil.rmtree(folder, ignore_errors=True)
        print(f"Starting {name.title()}, with its data and log in {folder}", file=sys.stderr)
        if name == "kafka":
            kafka = Kafka(folder, port=_port(9092)).start()
            return _keep(name, kafka.brokers[0], kafka.address)
        redis = Redis(folder, port=_port(6379)).start()
        return _keep(name, redis, redis.url)


def down(name: str) -> None:
    """Stop it and delete its data."""
    with locked("services"):
        if process := _process(name):
            process.kill()
            wait_for(lambda: not _process(name), f"{name} to stop")
        shutil.rmtree(FOLDER / name, ignore_errors=True)


def _port(usual: int) -> int:
    return usual if can_bind(usual) else free_port()


def _keep(name: str, server: Process, where: str) -> str:
    record = {"address": where, "pid": server.pid, "born": psutil.Process(server.pid).create_time()}
    (FOLDER / name / "process.json").write_text(json.dumps(record))
    server.detach()
    return where


def _record(name: str) -> dict:
    return json.loads((FOLDER / name / "process.json").read_text())


def _process(name: str) -> psutil.Process | None:
    with suppress(FileNotFoundError, psutil.Error):
        record = _record(name)
        process = psutil.Process(record["pid"])
        # Process ids are reused. The time of birth is derived from the clock, and drifts a little with it.
        if abs(process.create_time() - record["born"]) < 5 and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None


def run(command: list[str]) -> int:
    """Run `command` with the servers' settings in its environment. Servers that were down are down again after."""
    started = [name for name in VARIABLES if not address(name)]
    for interruption in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(interruption, signal.default_int_handler)
    with ExitStack() as stack:
        for name in started:
            stack.callback(down, name)
        environment = dict(os.environ)
        for name, variable in VARIABLES.items():
            try:
                environment[variable] = up(name)
            except Unavailable as error:
                print(error, file=sys.stderr)
                environment |= stack.enter_context(_stand_in_for_kafka()) if name == "kafka" else {}
        child = subprocess.Popen(command, env=environment)
        # Ctrl-C reaches the command from the terminal. It must have finished before its servers go.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for interruption in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(interruption, lambda *_: child.terminate())
        return child.wait()


@contextmanager
def _stand_in_for_kafka() -> Iterator[dict[str, str]]:
    from confluent_kafka import Producer

    print("Going on with librdkafka's in-process broker, which has no transactions: at least once.", file=sys.stderr)
    host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = host.list_topics(timeout=30).brokers.values()
    yield {VARIABLES["kafka"]: f"{broker.host}:{broker.port}", "STREAMER_KAFKA__DELIVERY": "at_least_once"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/services", description="Local Apache Kafka and Redis on loopback.")
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("up", help="start them, and print their settings for a shell to evaluate")
    actions.add_parser("down", help="stop them and delete their data")
    actions.add_parser("run", help="have them up while a command runs").add_argument("command", nargs="...")
    arguments = parser.parse_args()
    try:
        if arguments.action == "run":
            sys.exit(run(arguments.command or parser.error("run needs a command")))
        for name, variable in VARIABLES.items():
            if arguments.action == "up":
                print(f"export {variable}={up(name)}")
            else:
                down(name)
    except (Unavailable, KeyboardInterrupt) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
