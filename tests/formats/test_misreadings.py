"""Files and data frames that are easy to read wrongly give the right readings, or a message."""

import bz2
from datetime import UTC, datetime, timedelta

import pandas as pd
import polars as pl
import pytest

from streamer import StreamerError
from streamer.formats.files import read_file
from streamer.settings.loading import build_settings
from testbed.payloads import as_rows

T = 1_710_115_200
HOURS = [datetime(2024, 3, 11) + timedelta(hours=hour) for hour in range(48)]


def ms(moment):
    return int(moment.replace(tzinfo=UTC).timestamp() * 1000)


def csv(header, lines):
    return "\n".join([header, *lines, ""])


def hourly(header, spell):
    return csv(f"{header},x", (f"{spell(moment)},{n}" for n, moment in enumerate(HOURS)))


HOURLY = [("sensor", ms(moment), {"x": n}) for n, moment in enumerate(HOURS)]


@pytest.fixture
def table(tmp_path):
    def read(source, settings=None):
        if isinstance(source, str | bytes):
            (tmp_path / "file").write_bytes(source.encode() if isinstance(source, str) else source)
            source = tmp_path / "file"
        return read_file(source, build_settings(settings or {}))

    return read


@pytest.fixture
def read(table):
    return lambda *arguments: as_rows(table(*arguments).readings)


TIMES = {
    "padded date and hour": hourly("date,hour", lambda m: f"{m:%F} 00:00:00,{m.hour}"),
    "padded date and clock": hourly("Date,Time", lambda m: f"{m:%b %d %Y} 12:00:00 AM,{m:%H:%M}"),
    "compact date and hour": hourly("date,hour", lambda m: f"{m:%Y%m%d},{m.hour}"),
    "compact date and clock": hourly("date,time", lambda m: f"{m:%Y%m%d,%H:%M}"),
    "hours 1 to 24": hourly("date", lambda m: f"{m - timedelta(hours=1):%Y%m%d}{m.hour or 24:02}"),
    "date and seconds": hourly("Date,Time (s)", lambda m: f"{m:%F},{3600 * m.hour}"),
    "elapsed microseconds": hourly("Time (\u00b5s)", lambda m: 1000 * ms(m)),
    "elapsed hours": hourly("Time (hr)", lambda m: ms(m) // 3_600_000),
    "a change of epoch unit": hourly("timestamp", lambda m: ms(m) // (1000 if m.day == 11 and m.hour < 9 else 1)),
    "an offset in the header": hourly('"Date Time, GMT-05:00"', lambda m: m - timedelta(hours=5)),
    "a short name": hourly("t", ms),
    "a second time under a short name": hourly("time,dt", lambda m: f"{m},{ms(m)}"),
    "a short name beside a date": hourly("date,t", lambda m: f"{m:%F},{ms(m)}"),
    "parallel arrays": pl.DataFrame({"ts": [list(map(ms, HOURS))], "x": [list(range(48))]}),
    "a soil temperature": hourly("date,TS", lambda m: f"{m},{m.hour / 2}"),
    "a label of the moment": hourly("time,label", lambda m: f"{m},{'fault' if m.hour > 20 else 'normal'}"),
    "pandas date and time": pd.DataFrame(
        {"date": pd.to_datetime([m.date() for m in HOURS]), "time": [m.time() for m in HOURS], "x": range(48)}
    ),
    "a series": pd.Series(range(48), pd.DatetimeIndex(HOURS), name="x"),
    "an index of periods": pd.DataFrame({"x": range(48)}, pd.PeriodIndex(HOURS, freq="h")),
    "an index of text": pd.DataFrame({"x": range(48)}, list(map(str, HOURS))),
    "an index that copies a column": pd.DataFrame({"time": HOURS, "x": range(48)}).set_index("time", drop=False),
    "row numbers in two levels": pd.DataFrame(
        {"time": HOURS, "x": range(48)}, pd.MultiIndex.from_product([range(2), range(24)])
    ),
    "durations": pl.DataFrame({"time": [timedelta(milliseconds=ms(m)) for m in HOURS], "x": range(48)}),
    "a column of bytes": pl.DataFrame({"time": HOURS, "raw": [b"\xff"] * 48, "x": range(48)}),
}


@pytest.mark.parametrize("way", TIMES)
def test_times(read, way):
    assert read(TIMES[way]) == HOURLY


@pytest.mark.parametrize("header", ["timestamp_utc", "Time (UTC)", "timeUtc"])
def test_a_zone_in_the_header_outranks_the_setting(read, header):
    assert read(hourly(header, str), {"forecast.timezone": "Europe/Berlin"}) == HOURLY


def test_patterns_are_pythons(read):
    assert read(hourly("date", lambda m: f"{m:%d%m%Y%H}"), {"input.time_format": "%d%m%Y%H"}) == HOURLY
    assert read("time;x\n1970 01,5;1\n", {"input.time_format": "%Y %S,%f"})[0][1] == 1500
    assert read("time,x\n1970 01 +0100,1\n", {"input.time_format": "%Y %H %z"})[0][1] == 0
    assert read("date,x\n1990,1\n", {"input.time_format": "%Y"})[0][1] == ms(datetime(1990, 1, 1))


def test_two_digit_years_are_not_decades_ahead(read):
    rows = read("date,x\n15 Jan 68,1\n15 Jan 69,2\n15 Jan 24,3\n")
    assert [row[1] for row in rows] == [ms(datetime(year, 1, 15)) for year in (1968, 1969, 2024)]


def test_rows_that_share_a_stamp_in_the_hour_that_autumn_repeats(read):
    clocks = ["02:00", "02:00", "02:30", "02:30"] * 2
    text = csv("time,x", (f"2023-10-29 {clock},{n}" for n, clock in enumerate(clocks)))
    first = ms(datetime(2023, 10, 29))
    expected = [("sensor", first + 1_800_000 * (n // 2), {"x": n}) for n in range(8)]
    assert read(text, {"forecast.timezone": "Europe/Berlin", "input.files.stream_name": "sensor"}) == expected


def staggered(header, spell):
    """Two series, near 0 and near 100, that never report at once."""
    return csv(f"time,{header}", (f"{T + n},{spell('ab'[n % 2], 100 * (n % 2) + n / 100)}" for n in range(60)))


def test_a_long_file_whose_channels_never_share_a_time(read):
    rows = read(staggered("device,metric,value,quality", lambda name, value: f"d,{name},{value},192"))
    assert [row[2] for row in rows[:2]] == [{"a": 0}, {"b": 100.01}]


REFUSED = {
    "years": (csv("Date,x", (f"{1990 + n},1" for n in range(9))), "--time-format"),
    "years or seconds": (csv("time,x", (f"{1990 + n},1" for n in range(9))), "--time-format %Y"),
    "another event's date": ('{"last_calibration": {"date": "2020-01-01"}, "x": 1}', "--time-column"),
    "day first, compact": (csv("date,x", (f"{n}032024,1" for n in range(10, 20))), "--time-format"),
    "one bad compact date": (csv("time,x", (f"202402{n},1" for n in range(10, 31))), "'20240230' is not a time"),
    "hours or a clock": ("date,time,x\n2024-03-11,9.30,1\n", "--time-format"),
    "joined under another header": (hourly("time,y", lambda m: f"{m},1") + "time,x,y\n2024-04-01,1,2\n", "row 50"),
    "one name at two sites": (staggered("site,device,x", lambda site, x: f"{site},p1,{x}"), "device, site"),
    "one name at two site ids": (staggered("site_id,device,x", lambda s, x: f"{ord(s)},p1,{x}"), "device, site_id"),
    "streams in a long file": (staggered("where,metric,value", lambda s, x: f"{s},t,{x}"), "where may tell apart"),
    "a measured `sensor`": (hourly("time,sensor", lambda m: f"{m},{m.hour / 4}"), "--channels"),
    "thousands between tabs": (f"time\tx\n{T}\t995\n{T + 1}\t1.005\n", "--decimal"),
    "bzip2": (bz2.compress(hourly("time", str).encode()), "unpack it"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_it_stops_rather_than_misread(read, case):
    content, message = REFUSED[case]
    with pytest.raises(StreamerError, match=message):
        read(content)


def test_a_measured_sensor_column_is_read_with_the_flags_named(read):
    flags = {"input.channels": "sensor", "input.files.stream_name": "a"}
    assert read(REFUSED["a measured `sensor`"][0], flags)[1] == ("a", ms(HOURS[1]), {"sensor": 0.25})


def test_a_multiplier_is_no_unit(table):
    assert "Ignored: x." in table(f"time,x,y\n{T},900,1\n{T + 1},1.2k,1\n{T + 2},1.3k,1\n").description


def test_a_chosen_channel_may_be_mostly_text(table):
    read = table(f"time,x\n{T},Bad\n{T + 1},Bad\n{T + 2},5\n", {"input.channels": "x,typo"})
    assert as_rows(read.readings) == [("sensor", 1000 * (T + 2), {"x": 5})]
    assert "no numbers for typo" in read.description


def test_a_few_repeated_times_are_mentioned(table):
    assert "1 rows have the stream and time" in table(hourly("time", str) + f"{HOURS[0]},9\n").description


def test_numbered_nodes_that_never_share_a_time(read):
    rows = read(staggered("node,x", lambda name, x: f"{ord(name)},{x}"))
    assert [(row[0], row[2]) for row in rows[:2]] == [("97", {"x": 0}), ("98", {"x": 100.01})]


def test_a_date_whose_midnight_is_skipped(read):
    rows = read("date,x\n2018-11-03,1\n2018-11-04,2\n2018-11-05,3\n", {"forecast.timezone": "America/Sao_Paulo"})
    assert [row[1] for row in rows] == [ms(datetime(2018, 11, day, hour)) for day, hour in ((3, 3), (4, 3), (5, 2))]


@pytest.mark.parametrize("count", [1, 2, 3])
def test_an_inch_mark_is_no_quote(read, count):
    text = csv("time,device,x", [*(f'{T + n},5" pipe,1' for n in range(count)), f'{T + 9},"a, ""b"" c",2'])
    assert [row[0] for row in read(text)] == ['5" pipe'] * count + ['a, "b" c']
