"""How many records a partition may put into one commit."""

_MOST_GROWTH = 8


class Allowance:
    """It starts at one after every recovery, and follows the pace at which commits get through.

    With a fixed size, a slow output or a starved worker could miss the time-out for ever, and commit nothing.
    """

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._limit, self._spent = 1, 0

    @property
    def left(self) -> int:
        return max(0, self._limit - self._spent)

    def spend(self, records: int) -> None:
        self._spent += records

    def begin_commit(self) -> int:
        """Returns how many records go into it."""
        records, self._spent = self._spent, 0
        return records

    def end_commit(self, records: int, seconds: float) -> None:
        """Aim at a quarter of the time-out."""
        if seconds > self._timeout / 2:
            self._limit = max(1, self._limit // 2)
        else:
            self._limit = max(self._limit, int(records / max(4 * seconds / self._timeout, 1 / _MOST_GROWTH)))
