"""A child process that can be started, broken and started again."""

import atexit
import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

HOST = "127.0.0.1"
T = TypeVar("T")

_handed_out: set[int] = set()


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def can_bind(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True


def free_port() -> int:
    """A port below the ephemeral range, where no outgoing connection takes it while its server is down."""
    # Parallel test runners each draw from ports of their own, since a port is not bound at once.
    runner = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = range(12_000 + runner, 32_000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
    while (port := random.SystemRandom().choice(ports)) in _handed_out or not can_bind(port):
        pass
    _handed_out.add(port)
    return port


def wait_for(condition: Callable[[], T], what: str = "a condition", timeout: float = 120) -> T:
    """Block until `condition` returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout:g} s for {what}")
        time.sleep(0.1)
    return result


class Process:
    """As a context manager it starts, waits until it is ready, and is killed at the end."""

    def __init__(self, command: Sequence[str | Path], log_file: Path, environment: Mapping[str, str] | None = None):
        self.command, self.log_file, self.environment = [str(part) for part in command], log_file, environment
        log_file.parent.mkdir(parents=True, exist_ok=True)
        self._child: subprocess.Popen[bytes] | None = None

    def ready(self) -> bool:
        return True

    def start(self, wait: bool = True) -> Self:
        with self.log_file.open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.environment,
                start_new_session=True,
            )
        atexit.register(self.kill)
        if wait:
            self.wait_until(self.ready, "readiness")
        return self

    def wait_until(self, condition: Callable[[], T], what: str, timeout: float = 180) -> T:
        """Like `wait_for`, but it gives up as soon as the process exits, and shows its log."""
        try:
            result = wait_for(lambda: condition() or not self.running, what, timeout)
        except TimeoutError as error:
            raise TimeoutError(f"{error}. {self.log_file} ends:\n{self.log[-4000:]}") from None
        if not self.running and not (result := condition()):
            raise ChildProcessError(f"Exit {self.wait()} before {what}. {self.log_file} ends:\n{self.log[-4000:]}")
        return result

    def wait_for_log(self, text: str, count: int = 1, timeout: float = 180) -> None:
        self.wait_until(lambda: self.log.count(text) >= count, f"{text!r} in the log", timeout)

    @property
    def log(self) -> str:
        """All that it has written, over all its starts."""
        return self.log_file.read_text(errors="replace")

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def wait(self, timeout: float = 120) -> int:
        """Its exit status."""
        return self._child.wait(timeout)

    def stop(self, timeout: float = 120) -> int:
        """SIGTERM. Returns the exit status."""
        self._child.terminate()
        return self.wait(timeout)

    def kill(self) -> None:
        """SIGKILL."""
        if self.running:
            self._child.kill()
            self.wait()
        self.detach()

    def restart(self, wait: bool = True) -> Self:
        self.kill()
        return self.start(wait)

    def freeze(self) -> None:
        self._child.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._child.send_signal(signal.SIGCONT)

    def detach(self) -> None:
        """Let it outlive this program."""
        atexit.unregister(self.kill)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()
