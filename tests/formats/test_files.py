"""Files as people save them give the same readings as a clean one, or a message that names the cause."""

import gzip
import io
import json
from datetime import UTC, datetime, timedelta

import pandas as pd
import polars as pl
import pytest

from streamer import StreamerError
from streamer.formats.files import read_file
from streamer.settings.loading import build_settings
from testbed.payloads import as_rows

START = datetime(2024, 3, 11, 9, 5)
ROWS = [
    (name, START + timedelta(hours=7 * i), 1000.25 + 300 * i, -2.5 * i) for i in range(12) for name in ("Küche", "b")
]


def ms(moment):
    return int(moment.replace(tzinfo=UTC).timestamp() * 1000)


EXPECTED = [(name, ms(time), {"p": p, "t": t}) for name, time, p, t in ROWS]


def csv(separator=",", time=datetime.isoformat, number=str, header=("device", "time", "p", "t"), rows=ROWS):
    lines = [header, *([name, time(moment), number(p), number(t)] for name, moment, p, t in rows)]
    return "".join(separator.join(line) + "\n" for line in lines if line)


def spelled(pattern):
    return csv(";", lambda moment: moment.strftime(pattern))


def below_header(text, line):
    return text.replace("\n", f"\n{line}\n", 1)


def parquet():
    out = io.BytesIO()
    pl.DataFrame(ROWS, ["device", "time", "p", "t"], orient="row").write_parquet(out)
    return out.getvalue()


@pytest.fixture
def table(tmp_path):
    def read(content, **given):
        path = tmp_path / "readings [1].dat"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        shared = {
            "timezone": "forecast",
            **dict.fromkeys(["channels", "exclude", "missing", "time_format", "time_unit"], "input"),
        }
        return read_file(
            path, build_settings({f"{shared.get(key, 'input.files')}.{key}": v for key, v in given.items()})
        )

    return read


@pytest.fixture
def read(table):
    return lambda content, **given: as_rows(table(content, **given).readings)


SAVED = {
    "clean": csv(),
    "semicolons and CRLF": csv(";").replace("\n", "\r\n"),
    "tabs": csv("\t"),
    "pipes and CR": csv("|").replace("\n", "\r"),
    "spaces after commas": csv(", "),
    "trailing separators": csv().replace("\n", ",\n"),
    "decimal commas": csv(";", number=lambda x: str(x).replace(".", ",")),
    "quoted decimal commas": csv(number=lambda x: f'"{x}"'.replace(".", ",")),
    "thousands": csv(number=lambda x: f'"{x:,.2f}"'),
    "German thousands": csv(";", number=lambda x: f"{x:,.2f}".translate(str.maketrans(",.", ".,"))),
    "French thousands": csv(";", number=lambda x: f"{x:,.2f}".translate(str.maketrans(",.", "\u202f,"))),
    "accounting signs": csv(number=lambda x: f"({-x})" if x < 0 else str(x)),
    "units in cells": csv(number=lambda x: f"{x} kPa".replace("-", "\u2212")),
    "byte order mark": csv().encode("utf-8-sig"),
    "UTF-16": csv("\t").encode("utf-16"),
    "Latin-1": csv().encode("latin-1"),
    "title": "Plant report, March\n\n" + csv(),
    "metadata": "sep=;\nExported;2024-04-01 10:00;;\nInterval;7;;\n;;;\n" + csv(";"),
    "units and totals": below_header(csv(), ",,hPa,°C") + ",,,\nTotal,,123,456\n\n",
    "two files joined": csv(rows=ROWS[:10]) + csv(rows=ROWS[10:]),
    "row numbers": "".join(f"{n - 1 if n else ''},{line}\n" for n, line in enumerate(csv().splitlines())),
    "R's row names": "".join(f'"{n}",{line}\n' if n else f"{line}\n" for n, line in enumerate(csv().splitlines())),
    "other names": csv(header=("Anlage", "Zeitpunkt", "p", "t")),
    "day first": spelled("%d/%m/%Y %H:%M"),
    "dotted": spelled("%d.%m.%Y %H:%M:%S"),
    "month first, unpadded": spelled("%-m/%-d/%Y %-I:%M %p"),
    "year first": spelled("%Y/%m/%d %H:%M"),
    "month names": spelled("%d-%b-%y %H:%M"),
    "month name first": spelled("%a, %B %d, %Y %H:%M UTC"),
    "compact": spelled("%Y%m%d%H%M%S"),
    "offsets": csv(time=lambda moment: f"{moment + timedelta(hours=5.5)}.000000+0530"),
    "epoch seconds": csv(time=lambda moment: str(ms(moment) / 1000)),
    "epoch nanoseconds": csv(time=lambda moment: f"{ms(moment)}000000"),
    "date and time": csv(time=lambda m: f"{m:%d/%m/%Y,%H:%M:%S}", header=("device", "Date", "Time", "p", "t")),
    "calendar columns": csv(
        time=lambda m: f"{m:%Y,%-m,%-d,%-H,%-M}", header=("device", "year,month,day,hour,minute", "p", "t")
    ),
    "dotted clock": csv(time=lambda m: f"{m:%d/%m/%Y,%H.%M.%S}", header=("device", "Date", "Time", "p", "t")),
    "month in words": csv(time=lambda m: f"{m:%Y,%b,%d,%H:%M}", header=("device", "Year,Month,Day,Time", "p", "t")),
    "a zone in the header": '"Plot Title: 1"\n' + csv(header=("device", '"Date Time, GMT+00:00"', "p", "t")),
    "elapsed minutes": csv(time=lambda moment: str(ms(moment) // 60_000), header=("device", "Time (min)", "p", "t")),
    "long": "time,device,metric,value\n" + "".join(f"{m},{s},p,{p}\n{m},{s},t,{t}\n" for s, m, p, t in ROWS),
    "gzip": gzip.compress(csv().encode()),
    "JSON Lines": "".join(
        json.dumps({"device": {"id": s}, "ts": ms(m), "p": p, "t": str(t)}) + "\n" for s, m, p, t in ROWS
    ),
    "Parquet": parquet(),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_ordinary_way_of_saving(read, way):
    assert read(SAVED[way]) == EXPECTED


def test_data_frames():
    frame = pd.DataFrame(ROWS, columns=["device", "time", "p", "t"])
    zoned = frame.assign(time=frame.time.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"), t=frame.t.astype("Float64"))
    polars = pl.DataFrame(ROWS, list(frame), orient="row").cast({"device": pl.Categorical})
    for data in (frame, zoned, frame.set_index("time").rename_axis(None), polars, polars.lazy()):
        assert as_rows(read_file(data, build_settings({})).readings) == EXPECTED


def test_rows_are_sorted_unless_taken_as_arrived(read):
    backward = csv(rows=ROWS[::-1])
    assert [row[1] for row in read(backward)] == [row[1] for row in EXPECTED]
    assert read(backward, as_arrived=True) == EXPECTED[::-1]


def test_monthly_with_no_stream_column(read):
    expected = [("sensor", ms(datetime(1985, month, 1)), {"IPG": month}) for month in (1, 2, 3)]
    for pattern in ("1985-0{0}-01,{0}\n", "1985-0{0},{0}\n", "0{0}/1985,{0}\n"):
        assert read("DATE,IPG\n" + "".join(map(pattern.format, "123"))) == expected


def test_interleaved_streams_under_a_numeric_id(table):
    lines = (f"15-05-2020 00:{minute},4135001,{key},{minute}\n" for minute in (15, 30, 45) for key in ("1BY", "1IF"))
    read = table("DATE_TIME,PLANT_ID,SOURCE_KEY,DC_POWER\n" + "".join(lines))
    assert read.description == (
        "6 readings. Stream: SOURCE_KEY (2). Time: DATE_TIME (2020-05-15T00:15:00Z to 2020-05-15T00:45:00Z). "
        "Channels: DC_POWER. Ignored: PLANT_ID. Took times with no offset as UTC."
    )


def test_missing_values_and_a_text_column(table):
    cells = ["NA", "1", "#DIV/0!", "-9999", "inf", "2", "true", "3"]
    lines = (f"{n + 1},2010,1,1,{n},{cell},{'NW' if n < 4 else 'cv'},5\n" for n, cell in enumerate(cells))
    read = table("No,year,month,day,hour,pm2.5,cbwd,Is\n" + "".join(lines), missing=-9999)
    assert [row[2].get("pm2.5") for row in as_rows(read.readings)] == [None, 1, None, None, None, 2, 1, 3]
    assert (read.readings.streams, read.readings.channels) == (["sensor"], ["pm2.5", "Is"])
    assert "'#DIV/0!'" in read.description


def test_no_header(read):
    assert [list(row[2].values()) for row in read(csv(header=()))] == [list(row[2].values()) for row in EXPECTED]


def test_flags_override_each_choice(read):
    text = "made,site,unit,seen,a,b,c\n2020-01-01,7,x,1700000000,1,2,3\n"
    assert read(text, stream="site,UNIT", time="seen", channels="a,b", exclude="b") == [
        ("7/x", 1700000000000, {"a": 1})
    ]
    assert read(text, stream_name="all", name="unit", value="c") == [("all", ms(datetime(2020, 1, 1)), {"x": 3})]
    assert read(
        "время x\n01|02|2024 1".encode("cp1251"), separator=" ", encoding="cp1251", time="время", time_format="%d|%m|%Y"
    ) == [("sensor", ms(datetime(2024, 2, 1)), {"x": 1})]


@pytest.mark.parametrize("direction", [1, -1])
def test_the_hour_that_daylight_saving_repeats(read, direction):
    clocks = ["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"]
    lines = [f"2023-10-29 {clock},{n}\n" for n, clock in enumerate(clocks)][::direction]
    first = ms(datetime(2023, 10, 28, 23, 30))
    assert read("time,x\n" + "".join(lines), timezone="Europe/Berlin") == [
        ("sensor", first + 1_800_000 * n, {"x": n}) for n in range(6)
    ]


STAGGERED = "time,what,x\n" + "".join(f"{1700000000 + n},{'ab'[n % 2]},{50 * (n % 2) + n / 100}\n" for n in range(40))
AMBIGUOUS = [
    ("date,x\n01/02/2024,1\n01/03/2024,2\n", "--date-order", {"date_order": "mdy"}, ms(datetime(2024, 1, 2))),
    ("date,x\n24.01.15,1\n", "--date-order", {"date_order": "ymd"}, ms(datetime(2024, 1, 15))),
    ("time,x\n45292.5,1\n", "--time-format excel", {"time_format": "excel"}, ms(datetime(2024, 1, 1, 12))),
    ('time,x\n0,"1,234"\n', "--decimal", {"decimal": "."}, {"x": 1234}),
    ("time;x\n0;1.234\n", "--decimal", {"decimal": ","}, {"x": 1234}),
    (
        "time,store,x\n" + "".join(f"{n // 2},{n % 2},{n}\n" for n in range(20)),
        "--stream-column",
        {"stream": "store"},
        "0",
    ),
    (STAGGERED, "--stream-column", {"stream": "what"}, "a"),
    ("cycle,x\n3,1\n", "--time-column", {"time": "cycle"}, 3000),
]


@pytest.mark.parametrize(("text", "flag", "answer", "part"), AMBIGUOUS, ids=[case[1] for case in AMBIGUOUS])
def test_it_asks_where_a_file_is_ambiguous(read, text, flag, answer, part):
    with pytest.raises(StreamerError, match=flag):
        read(text)
    assert part in read(text, **answer)[0]


BROKEN = {
    "empty": "",
    "not one JSON object": '// exported\n{"ts": 1, "x": 1}\n',
    "quote decimal commas": "time,x\n1700000000,1,5\n1700000001,2,5\n",
    "do not make up a date": "year,day,hour,x\n2020,4,3,1\n",
    "'2020-01-01 0930' is not a time": "date,time,x\n2020-01-01,0930,1\n",
    "no rows": "time,x\n",
    "Row 3 has more fields": below_header(csv(), "a,2024-03-01,1,2\na,2024-03-02,1,5,2,5"),
    "row 26, column 'time', '2024-02-30' is not a time": csv() + "a,2024-02-30,1,2\n",
    "row 2, column 'time', 'noon' is not a time": below_header(csv(), "a,noon,1,2"),
    "row 26, column 'device', the cell is empty": csv() + ",2024-03-01,1,2\n",
    "decimal mark": csv(";") + "a;2024-03-01;1,5;2\n",
    "quote": below_header(csv(), '"a,2024-03-01,1,2'),
    "Save it as CSV": b"PK\3\4rest",
    "export it again": gzip.compress(csv().encode())[:-20],
    "--encoding": csv().encode("utf-16-le"),
    "one JSON object a line": '{"ts": 1, "x": 1}\n{"ts": 2, "x"\n',
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_file_gets_its_cause(read, cause):
    with pytest.raises(StreamerError, match=cause):
        read(BROKEN[cause])


def test_a_mistyped_name_gets_the_nearest(read):
    with pytest.raises(StreamerError, match="The nearest is 'device'"):
        read(csv(), stream="devise")
    with pytest.raises(StreamerError, match="the columns of numbers are p, t"):
        read(csv(), channels="q")
