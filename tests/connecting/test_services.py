"""What `scripts/services` and `scripts/demo` rest on, each time with a cache of its own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from testbed.daemon import STREAMER, environment
from testbed.process import free_port, listening, wait_for
from testbed.programs import CACHE, kafka_jars
from testbed.topics import Topics


@pytest.fixture
def services(find_program, tmp_path):
    (tmp_path / "streamer").mkdir()
    path = os.pathsep.join([str(tmp_path), str(Path(find_program("redis-server")).parent), os.environ["PATH"]])
    env = environment({"http.port": free_port()}) | {"XDG_CACHE_HOME": str(tmp_path), "PATH": path}

    def start(*arguments):
        command = [sys.executable, "-m", "testbed.services", *map(str, arguments)]
        return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    yield start
    start("down").communicate()


def test_run_stops_only_the_servers_that_it_started(kafka_installed, services, tmp_path):
    for folder in (kafka_jars().parent, CACHE / "openjdk"):
        if folder.exists():
            (tmp_path / "streamer" / folder.name).symlink_to(folder)
    running = services("run", "sh", "-c", "echo $STREAMER_KAFKA__BOOTSTRAP_SERVERS; exec sleep 600")
    address = running.stdout.readline().strip()
    assert Topics(address).create("readings")
    assert address in services("up").communicate()[0]
    assert services("run", "false").wait() == 1
    port = int(address.rpartition(":")[2])
    assert listening(port)
    running.send_signal(signal.SIGTERM)
    running.communicate()
    # A killed process counts as gone when its first thread is, and its sockets close with the last.
    wait_for(lambda: not listening(port), "Kafka's port to close")


def test_demo_says_so_and_runs_where_kafka_cannot_be_fetched(services, tmp_path):
    (tmp_path / "mvn").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "mvn").chmod(0o755)
    demo = services("run", *STREAMER, "demo", "--seconds", 3, "--port", free_port())
    output, errors = demo.communicate()
    assert demo.returncode == 0, errors
    assert "Could not fetch Kafka" in errors
    assert "in-process broker" in errors
    assert "pump-1" in output
