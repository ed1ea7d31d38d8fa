"""The textbook networks, which re-read a window of min-max scaled levels for every forecast and so cannot serve."""

import copy

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from streamer.errors import StreamerError
from streamer.evaluation.contenders.baselines import last_value
from streamer.evaluation.folds import Fold, Guess
from streamer.evaluation.history import History
from streamer.forecasting.columns import Floats, Ints

_WINDOW = 24
_BATCH = 64
_CHECKS = 10
_RATE = 0.01
_MOST_VALIDATED = 2000
_MOST_CELLS = 20_000_000


def window_lstm(fold: Fold) -> Guess:
    return _forecast(fold, bidirectional=False)


def bidirectional_lstm(fold: Fold) -> Guess:
    return _forecast(fold, bidirectional=True)


class _Network(nn.Module):
    """From (rows, window, channels) to (rows, channels, steps)."""

    def __init__(self, channels: int, units: int, steps: int, bidirectional: bool) -> None:
        super().__init__()
        self.recurrent = nn.LSTM(channels, units, batch_first=True, bidirectional=bidirectional)
        self.out = nn.Linear(units * (1 + bidirectional), channels * steps)

    def forward(self, windows: Tensor) -> Tensor:
        hidden = self.recurrent(windows)[1][0]
        return self.out(hidden.transpose(0, 1).flatten(1)).unflatten(1, (windows.shape[2], -1))


class _Windows:
    """For each value, all its stream's channels over the last readings, scaled and carried over gaps."""

    def __init__(self, fold: Fold, past: History) -> None:
        readings, owners = fold.readings, fold.readings.owners()
        self.middle, self.radius = _ranges(past, readings.channel)
        order = np.argsort(readings.stream, kind="stable")
        self._row = np.argsort(order)[owners]
        self._first_row = np.searchsorted(readings.stream[order], readings.stream[owners])
        self._channel = readings.channel
        self.channels = int(readings.channel.max()) + 1
        if len(readings) * self.channels > _MOST_CELLS:
            raise StreamerError("There are too many channels for a windowed network. Choose some with --channels.")
        table = np.full((len(readings), self.channels), np.nan, np.float32)
        table[self._row, readings.channel] = ((fold.history.value - self.middle) / self.radius).clip(-1e3, 1e3)
        carried = pl.all().fill_nan(None).forward_fill().over(pl.Series(readings.stream[order])).fill_null(0)
        self._table = pl.DataFrame(table, orient="row").select(carried).to_numpy(order="c", writable=True)

    def forecast(self, network: _Network, values: Ints) -> Tensor:
        rows = np.maximum(self._row[values, None] + np.arange(1 - _WINDOW, 1), self._first_row[values, None])
        return network(torch.from_numpy(self._table[rows]))[np.arange(len(values)), self._channel[values]]


def _forecast(fold: Fold, bidirectional: bool) -> Guess:
    past, horizon = fold.training_history(), fold.targets.shape[1]
    examples = np.sort(past.order[past.still_to_come() >= horizon])
    forecast = last_value(fold).forecast
    if len(examples) < 2:
        raise StreamerError("There is too little history to train a windowed network. Leave it out of --compare.")
    windows = _Windows(fold, past)
    with torch.random.fork_rng([]):
        torch.manual_seed(fold.settings.training.seed)
        network = _Network(windows.channels, fold.settings.network.units, horizon, bidirectional)
        network = _fit(network, windows, past, examples, fold).requires_grad_(False)
    trained = np.flatnonzero(~np.isnan(windows.middle[fold.origins]))
    for first in range(0, len(trained), 4096):
        rows = trained[first : first + 4096]
        values = fold.origins[rows]
        scaled = windows.forecast(network, values).numpy()
        forecast[rows] = scaled * windows.radius[values, None] + windows.middle[values, None]
    return Guess(forecast)


def _fit(network: _Network, windows: _Windows, past: History, examples: Ints, fold: Fold) -> _Network:
    """Least squares by Adam. The network that did best on the newest examples is kept."""
    steps = np.arange(1, fold.targets.shape[1] + 1)
    training, validation = np.split(examples, [len(examples) * 85 // 100])
    validation = validation[:: -(-len(validation) // _MOST_VALIDATED)]

    def loss(values: Ints) -> Tensor:
        truth = (past.read(past.neighbours(values, steps)) - windows.middle[values, None]) / windows.radius[
            values, None
        ]
        return (windows.forecast(network, values) - torch.from_numpy(truth)).square().mean()

    optimizer = torch.optim.Adam(network.parameters(), _RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _CHECKS)
    checked = []
    for check in range(1, _CHECKS + 1):
        for _ in range(-(-2 * fold.settings.training.steps // _CHECKS)):
            optimizer.zero_grad()
            loss(training[torch.randint(len(training), (_BATCH,)).numpy()]).backward()
            optimizer.step()
        schedule.step()
        with torch.no_grad():
            checked.append((float(loss(validation)), copy.deepcopy(network)))
        fold.progress(check, _CHECKS)
    return min(checked, key=lambda found: found[0])[1]


def _ranges(past: History, channel: Ints) -> tuple[Floats, Floats]:
    """For each value, the middle and half the range of its series in training, or else of its channel, or else NaN."""
    frame = pl.DataFrame({"series": past.series, "channel": channel, "value": past.value}).fill_nan(None)
    low, high = (
        frame.select(pl.coalesce(edge.over("series"), edge.over("channel"))).to_series().to_numpy()
        for edge in (pl.col("value").min(), pl.col("value").max())
    )
    return (low + high) / 2, np.maximum((high - low) / 2, 1e-9)
