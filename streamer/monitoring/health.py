"""Whether the daemon is alive, and whether it is ready."""

import time

from streamer.monitoring import metrics


class Health:
    def __init__(self, stuck_after: float) -> None:
        self._stuck_after = stuck_after
        self._beat = time.monotonic()
        self.waiting_for: str | None = "start-up"
        """What keeps the daemon from being ready, in a few words; None once it is."""
        metrics.READY.set_function(lambda: self.waiting_for is None)

    def beat(self) -> None:
        """Call at every turn of the serving loop, and at every retry of a wait that a restart would not cure."""
        self._beat = time.monotonic()

    @property
    def stuck(self) -> bool:
        return time.monotonic() - self._beat > self._stuck_after
