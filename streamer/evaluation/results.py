"""What a backtest finds. `Backtest.to_json` is the output of `streamer backtest --json`."""

from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
import polars as pl

from streamer.forecasting.columns import Floats, Ints

VERSION = 1
LEVEL = 0.05
"""The p-value under which a lead counts as more than luck."""
WORSE = "worse than the baseline"


class Scores(msgspec.Struct, frozen=True):
    """A figure is None where nothing was there to measure."""

    step: int | None
    """None for all steps together."""
    forecasts: int
    skill: float | None = None
    rating: str | None = None
    p_value: float | None = None
    statistic: float | None = None
    lags: int | None = None
    mae: float | None = None
    last_value_mae: float | None = None
    rmse: float | None = None
    mase: float | None = None
    pinball: float | None = None
    coverage: float | None = None

    @property
    def significant(self) -> bool:
        return self.p_value is not None and self.p_value < LEVEL

    def reaches(self, threshold: float) -> bool:
        return self.skill is not None and self.skill >= threshold


class Scorecard(msgspec.Struct, frozen=True):
    predictability_horizon: int
    overall: Scores
    horizons: list[Scores]


class Channel(Scorecard, frozen=True):
    name: str


class Comparison(Scorecard, frozen=True):
    name: str
    streamer_lead: float | None
    """1 - streamer's error / this contender's, over all steps."""
    lead_p_value: float
    """Two-sided."""
    untrained_folds: int
    """Folds with too few readings to train it, in which the model before went on."""

    @property
    def differs(self) -> bool:
        return self.lead_p_value < LEVEL

    @property
    def wins(self) -> bool:
        return self.differs and (self.streamer_lead is None or self.streamer_lead < 0)


class Training(msgspec.Struct, frozen=True):
    verdict: str
    reason: str
    curves: list[dict[str, float]]


class FoldResult(Scorecard, frozen=True):
    training_start: datetime | None
    training_end: datetime | None
    test_start: datetime
    test_end: datetime
    model: str
    training: Training | None


class Stream(msgspec.Struct, frozen=True):
    name: str
    forecasts: int
    skill: float
    first_step_skill: float | None
    coverage: float


class Age(msgspec.Struct, frozen=True):
    """One step ahead, on the same readings: the `first` to the `last` after a reset."""

    first: int
    last: int
    forecasts: int
    primed_skill: float
    reset_skill: float
    extra_error: float
    """The reset state's error / the primed state's - 1."""


class Priming(msgspec.Struct, frozen=True):
    early_extra_error: float | None
    """Over a reset stream's first `early_readings`."""
    early_readings: int
    catch_up: int | None
    """The reading from which a reset stream stays within `tolerance` of a primed one. None if it was not seen to."""
    tolerance: float
    ages: list[Age]


class Trace(msgspec.Struct, frozen=True):
    """Forecasts of one series, with their target times."""

    time: Ints
    forecast: Floats
    lower: Floats
    upper: Floats


class Example(msgspec.Struct, frozen=True):
    """A series to draw."""

    role: str
    stream: str
    channel: str
    time: Ints
    value: Floats
    tested: Trace
    """One step ahead."""
    future: Trace
    """Every step ahead of its last value."""


class Data(msgspec.Struct, frozen=True):
    readings: int
    streams: int
    channels: int
    start: datetime
    end: datetime
    cadence_seconds: float
    matched: float
    """The share of one-step forecasts that had a reading at their target."""


class Backtest(Scorecard, frozen=True):
    verdict: list[str]
    deploy: dict[str, Any]
    """Settings, nested as in `streamer.yaml`."""
    notes: list[str]
    data: Data
    threshold: float
    wanted_coverage: float
    window: str
    gap: int
    channels: list[Channel]
    comparisons: list[Comparison]
    folds: list[FoldResult]
    priming: Priming
    streams: list[Stream]
    """Best first."""
    examples: list[Example]

    def to_json(self) -> str:
        """Everything but `examples`."""
        fields = {"version": VERSION, **msgspec.structs.asdict(self)}
        del fields["examples"]
        return msgspec.json.encode(fields).decode()

    def to_frame(self) -> pl.DataFrame:
        """`horizons`, a row a step."""
        return pl.DataFrame(msgspec.to_builtins(self.horizons), infer_schema_length=None)


def moment(milliseconds: int) -> datetime:
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=int(milliseconds))
