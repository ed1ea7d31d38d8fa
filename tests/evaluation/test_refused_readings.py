"""A backtest says which readings the engine would not take."""

import numpy as np
import polars as pl
import pytest

from streamer import StreamerError
from streamer.evaluation import backtest

SETTINGS = {"training.every": "off", "limits.channels": 1}
NARROW = pl.DataFrame({"stream": "narrow", "time": 1_700_000_000 + np.arange(60), "x": np.sin(np.arange(60) / 3)})
WIDE = NARROW.with_columns(stream=pl.lit("wide"), y=pl.col("x"))


def test_a_note_counts_them():
    result = backtest(pl.concat([NARROW, WIDE], how="diagonal"), 1, compare="none", settings=SETTINGS)
    assert "60 readings (too_many_channels)" in result.notes[0]


def test_with_nothing_to_score_the_error_names_their_remedy():
    with pytest.raises(StreamerError, match=r"raise limits\.channels"):
        backtest(WIDE, 1, compare="none", settings=SETTINGS)
