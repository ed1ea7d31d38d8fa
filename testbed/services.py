"""One Kafka and one Redis that stay up between commands: `scripts/services`."""

import argparse
import json
import shutil
import sys
from contextlib import suppress

import psutil

from testbed.kafka import Kafka
from testbed.process import Process, can_bind, free_port, wait_for
from testbed.programs import CACHE, Unavailable, locked
from testbed.redis import Redis

FOLDER = CACHE / "services"
VARIABLES = {"kafka": "STREAMER_KAFKA__BOOTSTRAP_SERVERS", "redis": "STREAMER_REDIS__URL"}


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


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/services", description="Local Apache Kafka and Redis on loopback.")
    parser.add_argument("action", choices=["up", "down"], help="`up` prints their settings; `down` deletes their data")
    action = parser.parse_args().action
    for name in ("redis", "kafka"):
        if action == "down":
            down(name)
            continue
        try:
            print(f"export {VARIABLES[name]}={up(name)}")
        except Unavailable as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
