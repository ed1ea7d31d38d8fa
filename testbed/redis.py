"""Redis, or Valkey."""

from collections.abc import Sequence
from pathlib import Path

from testbed.process import HOST, Process, free_port, listening
from testbed.programs import program


class Redis(Process):
    """It saves nothing by itself: it starts empty, or from the snapshot of the last SAVE command.

    `config` holds further lines of its configuration file.
    """

    def __init__(
        self,
        folder: Path,
        config: Sequence[str] = (),
        *,
        port: int | None = None,
        server: str = "redis-server",
        arguments: Sequence[str] = (),
    ):
        self.port = port or free_port()
        self.url = f"redis://{HOST}:{self.port}/0"
        file = folder / "redis.conf"
        super().__init__([program(server), file, *arguments], folder / "redis.log")
        file.write_text("\n".join([f"bind {HOST}", f"port {self.port}", f'dir "{folder}"', 'save ""', *config, ""]))

    def ready(self) -> bool:
        return listening(self.port)
