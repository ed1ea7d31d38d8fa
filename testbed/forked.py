"""`streamer run` in a process of its own that starts at once, for tests that start many."""

import multiprocessing
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from streamer.cli import main
from testbed.daemon import Daemon

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["testbed.preloaded", __name__])


class ForkedDaemon(Daemon):
    """It first runs the Python in `code`, with which a test can time a crash or sabotage a guard."""

    def __init__(self, settings: Mapping[str, Any], log_file: Path, code: str = ""):
        super().__init__(settings, log_file)
        self._code = code

    def start(self, wait: bool = True) -> Self:
        self.log_file.touch()
        self._child = _Fork(self.environment, self.log_file, self._code)
        if wait:
            self.wait_until(self.ready, "readiness")
        return self


class _Fork:
    """As much of Popen as Process uses."""

    def __init__(self, *arguments: Any):
        self._process = _forks.Process(target=_run, args=arguments, daemon=True)
        self._process.start()
        self.pid, self.kill, self.terminate = self._process.pid, self._process.kill, self._process.terminate

    def poll(self) -> int | None:
        return self._process.exitcode

    def wait(self, timeout: float) -> int:
        self._process.join(timeout)
        if self._process.exitcode is None:
            raise subprocess.TimeoutExpired("streamer run", timeout)
        return self._process.exitcode

    def send_signal(self, number: int) -> None:
        os.kill(self.pid, number)


def _run(environment: Mapping[str, str], log_file: Path, code: str) -> None:
    os.setsid()
    with log_file.open("ab") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[:] = ["streamer", "run"]
    exec(code, {})
    main()
