"""The scores by stream, and the series that a report draws."""

import numpy as np

from streamer.evaluation.folds import Fold, Guess
from streamer.evaluation.results import Example, Stream, Trace
from streamer.evaluation.scoring import Truth, skill
from streamer.forecasting.columns import Floats, Ints

_FEWEST_FORECASTS = 10  # one step ahead; with fewer, the best and the worst are the luckiest
_MOST_CHANNELS_DRAWN = 6


def rank_streams(last: Fold, truth: Truth, guess: Guess) -> list[Stream]:
    """Best first. Streams that never moved in the tests are left out."""
    readings = last.readings
    stream = readings.stream[readings.owners()[truth.origin]]
    errors, naive = (part * truth.weight[:, None] for part in (truth.errors(guess.forecast), truth.naive))
    columns = (truth.scored, truth.inside(guess), errors, naive, truth.scored[:, :1], errors[:, :1], naive[:, :1])
    totals = np.stack([np.bincount(stream, column.sum(1)) for column in columns], 1).tolist()
    streams = [
        Stream(name, int(count), 1 - error / baseline, skill(*first_step), inside / count)
        for name, (count, inside, error, baseline, origins, *first_step) in zip(readings.streams, totals, strict=False)
        if origins >= _FEWEST_FORECASTS and baseline
    ]
    return sorted(streams, key=lambda found: -found.skill)


def choose_examples(last: Fold, truth: Truth, guess: Guess, targets: Ints, ranked: list[Stream]) -> list[Example]:
    """The channels of the median stream, then the best stream's best series and the worst stream's worst."""
    readings, history = last.readings, last.history
    stream, series = readings.stream[readings.owners()[truth.origin]], history.series[truth.origin]
    errors, naive = (np.bincount(series, part.sum(1)) for part in (truth.errors(guess.forecast), truth.naive))
    ratio: Floats = np.divide(errors, naive, out=np.full(len(naive), np.nan), where=naive > 0)

    def series_of(name: str) -> Ints:
        return np.unique(series[stream == readings.streams.index(name)])

    def example(role: str, code: int) -> Example:
        rows, values = np.flatnonzero(series == code), history.order[history.series[history.order] == code]
        traced = [targets, *(part for part in guess if part is not None)]
        tested, future = (Trace(*(part[where] for part in traced)) for where in ((rows[:-1], 0), rows[-1]))
        names = readings.streams[stream[rows[0]]], readings.channels[readings.channel[values[0]]]
        return Example(role, *names, history.time[values], history.value[values], tested, future)

    typical = ranked[len(ranked) // 2].name if ranked else readings.streams[stream[0]]
    chosen = [("typical", code) for code in series_of(typical)[:_MOST_CHANNELS_DRAWN]]
    if len(ranked) > 1:
        best, worst = series_of(ranked[0].name), series_of(ranked[-1].name)
        chosen += [("best", best[np.nanargmin(ratio[best])]), ("worst", worst[np.nanargmax(ratio[worst])])]
    return [example(*choice) for choice in chosen]
