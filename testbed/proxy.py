"""A proxy in front of a lone broker, which cuts or stalls its clients' connections."""

import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from testbed.kafka import Kafka
from testbed.markers import WRITE_MARKERS, pretend_written
from testbed.process import HOST

REQUESTS = {"Produce": 0, "AddPartitionsToTxn": 24, "EndTxn": 26, "TxnOffsetCommit": 28}
"""The requests of a commit, with their API keys."""


class ProxiedKafka:
    """`kafka.address` reaches the broker directly, and `address` through the proxy."""

    def __init__(self, folder: Path, **options: Any):
        self._listener = socket.create_server((HOST, 0))
        self.address = f"{HOST}:{self._listener.getsockname()[1]}"
        self.kafka = Kafka(folder, listeners={"PROXIED": "PLAINTEXT"}, **options)
        with (folder / "broker-1" / "server.properties").open("a") as properties:
            properties.write(f"advertised.listeners=PLAINTEXT://{self.kafka.address},PROXIED://{self.address}\n")
        self.sprung = threading.Event()
        self.sprung_by = 0
        """The port of the client whose request sprang the last trap."""
        self.skips_markers = False
        """Needs PROXIED as the listener between brokers. Transactions then end as they do where no leader is."""
        self.delay = 0.0
        """Seconds by which each Produce request is held up."""
        self._flowing = threading.Event()
        self._flowing.set()
        self._trap: tuple[int, bool] | None = None
        self._sockets: set[socket.socket] = set()

    def cut_after(self, request: str) -> None:
        """When the broker has next been sent this request, cut every connection, so that its answer is never heard."""
        self._set_trap(request, stall=False)

    def stall_at(self, request: str) -> None:
        """From just before this request next passes, hold up all traffic until `mend`. It is delivered then, late."""
        self._set_trap(request, stall=True)

    def mend(self) -> None:
        self._trap = None
        self._flowing.set()

    def __enter__(self) -> Self:
        self.kafka.start()
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.mend()
        _close(self._listener, *self._sockets.copy())
        self.kafka.kill()

    def _set_trap(self, request: str, stall: bool) -> None:
        self.sprung.clear()
        self._trap = REQUESTS[request], stall

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    broker = socket.create_connection((HOST, self.kafka.ports["PROXIED"]))
                except OSError:
                    _close(client)
                    continue
                self._sockets |= {client, broker}
                for relay in (self._relay_requests, self._relay_answers):
                    threading.Thread(target=self._relay, args=(relay, client, broker), daemon=True).start()

    def _relay(self, relay: Any, client: socket.socket, broker: socket.socket) -> None:
        with suppress(OSError):
            for end in (client, broker):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            relay(client, broker)
        _close(client, broker)
        self._sockets -= {client, broker}

    def _relay_requests(self, client: socket.socket, broker: socket.socket) -> None:
        with client.makefile("rb") as requests:
            while size := requests.read(4):
                request = requests.read(int.from_bytes(size))
                key, trap = int.from_bytes(request[:2]), self._trap
                if self.skips_markers and key == WRITE_MARKERS:
                    answer = pretend_written(request)
                    client.sendall(len(answer).to_bytes(4) + answer)
                    self.sprung.set()
                    continue
                if sprung := trap is not None and trap[0] == key:
                    self._trap, self.sprung_by = None, client.getpeername()[1]
                    if trap[1]:
                        self._flowing.clear()
                    else:
                        _close(*(self._sockets.copy() - {broker}))
                    self.sprung.set()
                if self.delay and key == REQUESTS["Produce"]:
                    time.sleep(self.delay)
                self._flowing.wait()
                broker.sendall(size + request)
                if sprung and not trap[1]:
                    return

    def _relay_answers(self, client: socket.socket, broker: socket.socket) -> None:
        while data := broker.recv(1 << 18):
            self._flowing.wait()
            client.sendall(data)


def _close(*sockets: socket.socket) -> None:
    for one in sockets:
        with suppress(OSError):
            one.shutdown(socket.SHUT_RDWR)
        one.close()
