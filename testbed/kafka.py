"""Apache Kafka: a lone broker, or a cluster whose every node is broker and controller."""

import base64
import subprocess
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from testbed.process import HOST, Process, free_port
from testbed.programs import java, kafka_jars

_STARTED = "Kafka Server started"
# The first compiler tier alone starts sooner and leaves the cores to the code under test.
_QUICK_JVM = ("-Xms128m", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
FULL_SPEED_JVM = ("-Xms1g", "-Xmx1g", "-XX:+UseParallelGC")


class Broker(Process):
    def __init__(self, folder: Path, port: int, properties: Mapping[str, Any], jvm: Sequence[str]):
        self.port, self.node_id = port, properties["node.id"]
        self._java = [java(), *jvm, "-Dorg.slf4j.simpleLogger.showDateTime=true", "-cp", kafka_jars() / "*"]
        self._properties = folder / "server.properties"
        self._starts_seen = 0
        super().__init__([*self._java, "kafka.Kafka", self._properties], folder / "kafka.log")
        lines = {**properties, "log.dirs": folder / "data"}.items()
        self._properties.write_text("".join(f"{key}={value}\n" for key, value in lines))
        self.log_file.touch()

    def format(self, cluster_id: str, arguments: Sequence[str]) -> None:
        tool = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}", "--config", self._properties]
        result = subprocess.run([*self._java, *tool, *arguments], capture_output=True, text=True)
        if result.returncode:
            raise ChildProcessError(f"Kafka could not format its storage:\n{result.stdout}{result.stderr[-4000:]}")

    def start(self, wait: bool = True) -> Self:
        self._starts_seen = self.log.count(_STARTED)
        return super().start(wait)

    def ready(self) -> bool:
        return self.log.count(_STARTED) > self._starts_seen


class Kafka:
    """As a context manager it starts, and is killed at the end. Break one node through `brokers`.

    `properties` override the brokers' own. `listeners` adds to a lone broker listeners of the given names and
    security protocols, on the ports in `ports`.
    """

    def __init__(
        self,
        folder: Path,
        brokers: int = 1,
        properties: Mapping[str, Any] = {},
        *,
        port: int | None = None,
        listeners: Mapping[str, str] = {},
        format_arguments: Sequence[str] = (),
        jvm: Sequence[str] = _QUICK_JVM,
    ):
        controllers = {node: free_port() for node in range(1, brokers + 1)}
        self.ports = {name: free_port() for name in listeners}
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **listeners}
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        self.brokers: list[Broker] = []
        for node, controller in controllers.items():
            ports = {"PLAINTEXT": port or free_port(), **self.ports}
            advertised = ",".join(f"{name}://{HOST}:{number}" for name, number in ports.items())
            own = {
                "node.id": node,
                "listeners": f"{advertised},CONTROLLER://{HOST}:{controller}",
                "advertised.listeners": advertised,
                "listener.security.protocol.map": ",".join(f"{name}:{kind}" for name, kind in protocols.items()),
                "controller.quorum.voters": ",".join(f"{voter}@{HOST}:{at}" for voter, at in controllers.items()),
            }
            broker = Broker(
                folder / f"broker-{node}", ports["PLAINTEXT"], {**_common(brokers), **own, **properties}, jvm
            )
            broker.format(cluster_id, format_arguments)
            self.brokers.append(broker)

    @property
    def address(self) -> str:
        """The value for `kafka.bootstrap_servers`."""
        return ",".join(f"{HOST}:{broker.port}" for broker in self.brokers)

    def start(self) -> Self:
        """Start every broker that is not running."""
        for broker in self.brokers:
            if not broker.running:
                broker.start(wait=False)
        for broker in self.brokers:
            broker.wait_until(broker.ready, "the broker's start")
        return self

    def kill(self) -> None:
        for broker in self.brokers:
            broker.kill()

    def restart(self) -> Self:
        self.kill()
        return self.start()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()


def _common(brokers: int) -> dict[str, Any]:
    replicas, in_sync = min(brokers, 3), min(brokers, 2)
    return {
        "process.roles": "broker,controller",
        "controller.listener.names": "CONTROLLER",
        "inter.broker.listener.name": "PLAINTEXT",
        "default.replication.factor": replicas,
        "min.insync.replicas": in_sync,
        "offsets.topic.replication.factor": replicas,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.replication.factor": replicas,
        "transaction.state.log.min.isr": in_sync,
        "transaction.state.log.num.partitions": 1,
        "share.coordinator.state.topic.replication.factor": replicas,
        "share.coordinator.state.topic.min.isr": in_sync,
        "share.coordinator.state.topic.num.partitions": 1,
        "group.initial.rebalance.delay.ms": 0,
        "group.min.session.timeout.ms": 500,
        "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
        # A killed broker may register again only when its old session has run out.
        "broker.session.timeout.ms": 4000,
        "broker.heartbeat.interval.ms": 500,
        "log.cleaner.dedupe.buffer.size": 4 << 20,
        "log.index.size.max.bytes": 1 << 20,
        "num.network.threads": 2,
        "num.io.threads": 4,
    }
