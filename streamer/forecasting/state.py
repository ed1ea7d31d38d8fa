"""The layout of all state.

Invariants:
- A stream's state is a function of its readings and of the models that served them. Nothing else enters it.
- No input of the network depends on the network's output, so a batch is a feature loop, one sequence call and a band
  loop, however its readings are spread over streams.
- Whatever does depend on the network's output changes continuously with it, because batch shape moves torch's last
  digits.
- Levels are float64. Everything else is a distance from the level, or is in `unit`s, and fits float32.
- All zeros is a series that has seen nothing.

STREAM and SERIES are stored as they are laid out here: changing them needs a new `rows.VERSION`.
"""

from enum import IntEnum
from typing import Any

import numpy as np

Record = Any
"""One element of a structured array, as a kernel sees it."""

NONE = -1
GAPS = 5
LAGS = 64
REGRESSORS = 16
SHORT_SLOTS = 144
LONG_SLOTS = 336
RECURRENT_INPUTS = 16
PRIMING_ROWS = 8
FINGERPRINTS = 16
LABEL_BYTES = 64
CLOCK_BLOCK = 32
PROBES = 3
RIVALS = 3
TUNED = 8
WARM_AFTER = 32


def _layout(**fields: Any) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


STREAM = _layout(
    offset="i8",  # the last position taken
    index="i8",
    expires="i8",  # on the partition's clock
    readings="i8",
    first_series="i4",  # its series form a chain
    series="i4",
    changed="i8",
    fingerprints=("u4", FINGERPRINTS),  # of its last readings
)

SERIES = _layout(
    # Identity.
    key="u8",  # a hash of the channel's name
    stream="i4",
    next="i4",
    model="i8",  # the model that its recurrent state belongs to
    recurrent_shape=("i2", 2),  # of that state: its parts, and the size of each
    steps="i8",  # values taken
    lane="i4",  # scratch: its place in the batch at hand, plus one
    # Clock.
    ties="i4",  # values since the time last moved
    time="i8",
    value="f8",
    gaps=("f8", GAPS),
    gaps_seen="i8",
    cadence="f8",
    usual_gap="f8",
    irregularity="f8",  # the share of gaps that are far from the cadence
    jump_time="i8",  # a value after a jump in time, until the next one confirms it
    jump_value="f8",
    late_time="i8",
    late="i4",
    jumped="i4",
    # Levels.
    level="f8",  # the last value, but for an excursion
    excursion="f8",  # how far an unconfirmed outlier lies from the level
    count="i8",  # values learned
    moves="i4",  # of those, how many changed the level
    flat="i4",  # values since the last move
    unit="f4",  # the mean size of a move
    change="f4",
    volatility="f4",
    activity="f4",
    steadiness="f4",
    trend="f4",
    slope="f4",  # of the middle average, which noise disturbs far less
    persistence="f4",
    fast="f4",
    middle="f4",
    longer="f4",
    slow="f4",
    median="f4",
    high="f4",
    low="f4",
    negative="i2",
    touched_zero="i2",
    # Running mean errors: of the last value, and of each rival to it.
    naive_loss="f4",
    recent_naive_loss="f4",
    linear_loss="f4",
    recent_linear_loss="f4",
    wide_loss="f4",
    median_loss="f4",
    line_loss="f4",
    recent_line_loss="f4",
    middle_loss="f4",
    slow_loss="f4",
    # Seasonal profiles. Pairs are (short cycle, long cycle).
    spacing="f8",  # the cadence that the slots were laid out for
    spacing_held="i8",  # when that cadence last held
    origin="i8",
    anchor="f8",
    period=("f8", 2),
    slots=("i4", 2),
    slot=("i4", 2),
    position=("f4", 2),
    filled=("i4", 2),
    visits=("i4", 2),
    sums=("f4", (2, 3)),
    residual=("f4", 2),
    usual_residual=("f4", 2),
    seasonal_step=("f4", 2),  # the change that each cycle expects next
    scaled_steps="f4",  # a fading sum of the long cycle's last expected changes
    step_loss=("f4", 2),
    shape_loss=("f4", 2),
    level_loss=("f4", 2),
    quanta=("f4", 5),
    # Bands and live scores.
    expected="f8",
    previous="f8",
    below="f4",
    above="f4",
    alarm_below="f4",
    alarm_above="f4",
    correction="f4",
    alarm_correction="f4",
    advice=("f4", RIVALS + 1),  # the change that each rival expects next, then the network's
    lead=("f4", RIVALS),  # each rival's running lead over the network
    lead_variance=("f4", RIVALS),
    tuning=("f4", TUNED),
    tuning_terms=("f4", TUNED),
    tuning_energy=("f4", TUNED),
    grid_step="f4",
    grid_share="f4",  # of its moves, those that are whole steps
    scored="f4",
    mean_error="f4",
    mean_naive_error="f4",
    mean_covered="f4",
    anomaly="f4",  # the highest of late, fading
    # Linear learners.
    linear_forecast="f4",
    linear_error="f4",
    wide_forecast="f4",
    regressors=("f4", REGRESSORS),
    weights=("f4", REGRESSORS),
    covariance=("f4", (REGRESSORS, REGRESSORS)),
    lags=("f4", LAGS),  # changes, newest first
    wide_weights=("f4", LAGS),
    # What a reading touches little of comes last.
    recent_inputs=("i1", (PRIMING_ROWS, RECURRENT_INPUTS)),
    probe_centre=("f8", PROBES),
    probe_widths=("f4", (PROBES, 2)),
    probe_wait=("i4", PROBES),
    probe_correction=("f4", PROBES),
    short=("i2", (SHORT_SLOTS, 4)),
    long=("i2", (LONG_SLOTS, 1)),
    label=("u1", LABEL_BYTES),  # the start of the channel's name, for people
)
BUSY_BYTES = SERIES.fields["probe_centre"][1]  # type: ignore[index]
"""The start of a series, which every value touches."""

PARTITION = _layout(clock="i8", gathered="i8", record_times=("i8", CLOCK_BLOCK))
COUNTS = _layout(slots_used="i8", series="i8", changed="i8")


class Action(IntEnum):
    SKIP = 0
    STEP = 1
    """Learn the value and forecast from it."""
    HOLD = 2
    """The value is missing or late: repeat the forecast that stands."""
    JUMP = 3
    """Forecast that the value stays, and learn nothing until its time is confirmed."""


# One value of a batch, as each loop hands it to the next.
WORK = _layout(
    value="f8",
    time="i8",  # local
    utc_offset="i8",
    cadence="f8",
    usual_gap="f8",
    gap="f8",  # since the series' last value, in cadences
    bridge="f8",  # a value to resume from, after a break in time; else NaN
    unit="f8",
    steps="i8",
    channel="i8",
    series="i4",
    row="i4",  # of the network's input
    action="i4",
    non_negative="i2",
    outage="i2",  # the gap is long, for a series that keeps time
)
