"""Earlier readings from files. Files know no partitions, so a stream takes its rows when its first record arrives."""

from pathlib import Path

import numpy as np
import structlog

from streamer.forecasting.columns import Readings
from streamer.forecasting.engine import Engine
from streamer.settings import Settings

log = structlog.get_logger()


class HistoryFiles:
    def __init__(self, settings: Settings) -> None:
        # Here, since most daemons have no files, and would start later for loading polars.
        from streamer.formats.files import read_file

        parts = []
        for name in settings.state.history_files:
            table = read_file(Path(name), settings)
            log.info("Read a history file", file=name, readings=len(table.readings), columns=table.description)
            parts.append(table.readings)
        readings = Readings.concatenate(parts)
        self._readings = readings[np.lexsort((readings.time, readings.stream))]
        edges = np.searchsorted(self._readings.stream, np.arange(len(readings.streams) + 1)).tolist()
        self._rows = dict(zip(readings.streams, map(slice, edges, edges[1:]), strict=True))

    def before(self, readings: Readings, engine: Engine) -> Readings | None:
        """The rows that precede `readings`, of those streams that are new to `engine`."""
        newcomers = {name for name in self._rows.keys() & readings.streams if name not in engine}
        if not newcomers:
            return None
        rows = [np.empty(0, np.int64)]
        for code, time in zip(readings.stream.tolist(), readings.time.tolist(), strict=True):
            if (name := readings.streams[code]) in newcomers:
                newcomers.remove(name)
                own = self._rows[name]
                rows.append(own.start + np.arange(np.searchsorted(self._readings.time[own], time)))
        return Readings.concatenate([self._readings[np.concatenate(rows)]])
