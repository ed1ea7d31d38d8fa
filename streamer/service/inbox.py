"""A partition's records between the fetch and the engine."""

from collections import deque
from collections.abc import Callable, Iterator

from streamer.storage.consumer import Record

STEP_BYTES = 512 << 10
_RECORD_OVERHEAD = 64


def in_steps(records: list[Record]) -> Iterator[list[Record]]:
    """Pieces that each take the engine a few hundredths of a second at most."""
    size = max(1, len(records) * STEP_BYTES // weight_of(records))
    pieces = max(1, round(len(records) / size))
    return (records[len(records) * n // pieces : len(records) * (n + 1) // pieces] for n in range(pieces))


class Inbox:
    def __init__(self, position: int, arrived: Callable[[], None]) -> None:
        self.position = position
        """Where to fetch from."""
        self._arrived = arrived
        self._pieces: deque[list[Record]] = deque()
        self._weight = 0

    def __bool__(self) -> bool:
        return bool(self._pieces)

    @property
    def holds_a_step(self) -> bool:
        return self._weight >= STEP_BYTES

    @property
    def full(self) -> bool:
        return self._weight >= 2 * STEP_BYTES

    def put(self, records: list[Record]) -> None:
        self.position = records[-1].offset + 1
        for piece in in_steps(records):
            self._pieces.append(piece)
            self._weight += weight_of(piece)
        self._arrived()

    def take(self, most: int) -> list[Record]:
        """The oldest records: up to about a step's worth, and no more than `most`."""
        records: list[Record] = []
        enough = self._weight - STEP_BYTES * 3 // 4
        while self._pieces and self._weight > enough and len(records) < most:
            piece, room = self._pieces.popleft(), most - len(records)
            self._weight -= weight_of(piece)
            if rest := piece[room:]:
                self._pieces.appendleft(rest)
                self._weight += weight_of(rest)
            records += piece[:room]
        return records


def weight_of(records: list[Record]) -> int:
    """Their bytes, judged from a few."""
    sample = records[:: len(records) // 8 + 1]
    return len(records) * (_RECORD_OVERHEAD + sum(len(record.value or b"") for record in sample) // len(sample))
