"""The trainer's process, as its parent sees it.

The settings go in as one line of JSON on standard input, where no other user can read their secrets. That pipe then
stays open, and the child exits when it closes, so it never outlives its worker. A RoundRecord comes back as JSON.
"""

import asyncio
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import msgspec
from pydantic import SecretStr
from pydantic_core import to_jsonable_python

from streamer.settings import Settings
from streamer.storage.registry import RoundRecord

_LOWEST_PRIORITY = 19
_OUTPUT_KEPT = 4000


class TrainerFailed(Exception):
    def __init__(self, reason: str, output: str = ""):
        self.reason, self.output = reason, output


async def train_in_child(settings: Settings, abandon: Callable[[], bool]) -> RoundRecord:
    """The round as the child recorded it. However this ends, the child is gone."""
    limit = settings.training.budget + settings.training.grace
    deadline = time.monotonic() + limit
    answer, output = bytearray(), bytearray()
    with _start() as child:
        try:
            _brief(child, settings)
            while True:
                status = child.poll()
                answer += _read_available(child.stdout)
                output = (output + _read_available(child.stderr))[-_OUTPUT_KEPT:]
                if status is not None:
                    return _verdict(status, bytes(answer), output.decode(errors="replace").strip())
                if abandon():
                    raise TrainerFailed("Another trainer took the lease.")
                if time.monotonic() > deadline:
                    raise TrainerFailed(f"The trainer hung, and was killed after {limit:g} s. See training.grace.")
                await asyncio.sleep(0.2)
        finally:
            child.kill()
            # A starved process is slow to die, and leaving the block would wait for it on the event loop.
            await asyncio.to_thread(child.wait)


def dump_settings(settings: Settings) -> bytes:
    """As JSON, with the secrets in the clear."""

    def spell(value: Any) -> Any:
        return value.get_secret_value() if isinstance(value, SecretStr) else to_jsonable_python(value, fallback=str)

    return msgspec.json.encode(settings.model_dump(exclude_unset=True, by_alias=True), enc_hook=spell)


def _start() -> "subprocess.Popen[bytes]":
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    try:
        # Not asyncio's subprocesses: uvloop starts them with a full fork, which stalls a worker of many gigabytes.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.child"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | one_thread | {"PYTHONPATH": os.pathsep.join(sys.path)},
            process_group=0,
        )
    except OSError as error:
        raise TrainerFailed(f"The trainer could not start: {error}.") from None


def _brief(child: "subprocess.Popen[bytes]", settings: Settings) -> None:
    assert child.stdin
    with suppress(OSError):  # If it has died already, its status will say so.
        child.stdin.write(dump_settings(settings) + b"\n")
        os.setpriority(os.PRIO_PROCESS, child.pid, _LOWEST_PRIORITY)
        # Short of memory, Linux should kill the trainer and not the worker.
        Path(f"/proc/{child.pid}/oom_score_adj").write_text("1000")


def _read_available(pipe: IO[bytes] | None) -> bytes:
    assert pipe
    os.set_blocking(pipe.fileno(), False)
    return pipe.read() or b""


def _verdict(status: int, answer: bytes, output: str) -> RoundRecord:
    if status < 0:
        hint = " If memory ran out, lower training.values." if status == -signal.SIGKILL else ""
        raise TrainerFailed(f"The trainer was ended by signal {-status}.{hint}", output)
    try:
        return msgspec.json.decode(answer.rstrip().rpartition(b"\n")[2], type=RoundRecord)
    except ValueError:
        raise TrainerFailed(output.rpartition("\n")[2] or f"The trainer exited with status {status}.", output) from None
