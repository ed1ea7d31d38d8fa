"""The real `streamer` command in a process of its own."""

import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from testbed.process import HOST, Process, free_port

STREAMER = (sys.executable, "-m", "streamer")
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def environment(settings: Mapping[str, Any]) -> dict[str, str]:
    """This process's environment, with `settings` (dotted keys) in place of any that it holds."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("STREAMER_")}
    return inherited | {
        f"STREAMER_{key.upper().replace('.', '__')}": json.dumps(value)
        if isinstance(value, list | tuple | dict)
        else str(value)
        for key, value in settings.items()
    }


def run_command(*arguments: Any, settings: Mapping[str, Any] = {}, timeout: float = 240) -> subprocess.CompletedProcess:
    """Run `streamer ARGUMENTS` to its end. The result has `returncode`, and `stdout` and `stderr` as text."""
    command = [*STREAMER, *map(str, arguments)]
    return subprocess.run(command, env=environment(settings), capture_output=True, text=True, timeout=timeout)


class Daemon(Process):
    """`streamer run`, or another command, with `settings` (dotted keys) and an HTTP port of its own."""

    def __init__(self, settings: Mapping[str, Any], log_file: Path, *arguments: Any):
        self.settings = {"http.port": free_port(), **settings}
        self.port = self.settings["http.port"]
        self.url = f"http://{HOST}:{self.port}"
        super().__init__([*STREAMER, *(arguments or ["run"])], log_file, environment(self.settings))

    def get(self, path: str) -> tuple[int, str]:
        """The status and the body; status 0 when nothing answers."""
        try:
            with _direct.open(self.url + path, timeout=10) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return 0, ""

    def ready(self) -> bool:
        return self.get("/readyz")[0] == 200

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples that have this name and these labels. It waits for an answer, lest none read as 0."""
        text = self.wait_until(lambda: self.get("/metrics")[1], "its metrics")
        return sum(
            sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )
