"""CSV, JSON Lines, Parquet and data frames, each to a sheet of cells."""

import codecs
import gzip
import io
import os
import re
import zlib
from pathlib import Path
from typing import Any

import polars as pl

from streamer.errors import StreamerError
from streamer.formats import vocabulary
from streamer.formats.files.delimited import read_delimited
from streamer.formats.files.sheet import Sheet, distinct_names
from streamer.formats.scalars import is_instant
from streamer.formats.syntax import mend_json
from streamer.settings.inputs import FileSettings

_PACKED = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf")


def open_sheet(source: Any, settings: FileSettings) -> Sheet:
    if isinstance(source, str | os.PathLike):
        sheet = _from_bytes(Path(source).read_bytes(), settings)
    elif isinstance(source, pl.DataFrame | pl.LazyFrame):
        sheet = _from_frame(source.lazy().collect())
    elif is_pandas(source):
        sheet = _from_frame(_from_pandas(source))
    else:
        raise TypeError(f"Give a path, or a polars or pandas data frame, not {type(source).__name__}.")
    if sheet.frame.is_empty():
        raise StreamerError("It has no rows of readings. Check that it is the right one.")
    return sheet


def is_pandas(source: Any) -> bool:
    return hasattr(source, "iloc")


def _from_bytes(data: bytes, settings: FileSettings) -> Sheet:
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.decompress(data)
        except zlib.error as error:
            raise OSError(error) from None
    if data.startswith(b"PAR1"):
        return _from_frame(pl.read_parquet(io.BytesIO(data)))
    if data.startswith(_PACKED):
        raise StreamerError("It is a workbook, or an archive other than gzip. Save it as CSV, or unpack it.")
    data = _as_utf8(data, settings.encoding)
    is_list = re.match(rb"\s*\[\s*\{", data)
    if is_list or re.search(rb'(?m)^\s*\{\s*"', data[:4096]):
        read = pl.read_json if is_list else pl.read_ndjson
        try:
            return _from_frame(read(io.BytesIO(mend_json(data)), infer_schema_length=None))
        except pl.exceptions.PolarsError as error:
            raise StreamerError(f"It is not one JSON object a line, or a list of them ({error}). Mend it.") from None
    return read_delimited(data, settings.separator)


def _as_utf8(data: bytes, encoding: str | None) -> bytes:
    encoding = encoding or ("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else None)
    try:
        if encoding or not data.isascii():
            data = data.decode(encoding or "utf-8").removeprefix("\ufeff").encode()
    except UnicodeError:
        if encoding:
            raise StreamerError(f"It is not {encoding} text. Name its encoding with --encoding.") from None
        return _as_utf8(data, "cp1252")  # What spreadsheets and loggers write where they do not write UTF-8.
    if data.count(b"\0", 0, 256) > len(data[:256]) // 8:
        raise StreamerError("It is not CSV, JSON Lines or Parquet. If it is text, name its encoding with --encoding.")
    return data if b"\n" in data else data.replace(b"\r", b"\n")


def _from_frame(frame: pl.DataFrame) -> Sheet:
    """Nested objects become columns with dotted names, and parallel arrays become rows, as in messages."""
    arrays = [column.name for column in frame if isinstance(column.dtype, pl.List | pl.Array)]
    time = vocabulary.find(arrays, vocabulary.ANY_TIME)
    if time and all(map(is_instant, frame[time].explode().drop_nulls().head(50))):
        frame = frame.explode(arrays)
    columns = [leaf for column in frame for leaf in _leaves(column)]
    names = distinct_names([column.name for column in columns])
    return Sheet.of(pl.DataFrame(dict(zip(names, columns, strict=True))))


def _leaves(column: pl.Series) -> list[pl.Series]:
    if column.dtype == pl.Struct:
        return [leaf for part in column.struct.unnest() for leaf in _leaves(part.alias(f"{column.name}.{part.name}"))]
    if isinstance(column.dtype, pl.List | pl.Array):
        width = column.cast(pl.List(column.dtype.inner)).list.len().max() or 0
        if not column.dtype.inner.is_numeric() or not isinstance(width, int) or width > 256:
            return [pl.repeat(None, len(column), eager=True).alias(column.name)]
        items = column.cast(pl.List(pl.Float64)).list
        return [items.get(place, null_on_oob=True).alias(f"{column.name}.{place}") for place in range(width)]
    if column.dtype == pl.Duration:
        return [column.dt.total_milliseconds() / 1000]
    return [column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum, pl.Time) else column]


def _from_pandas(frame: Any) -> pl.DataFrame:
    """Column by column, since `pl.from_pandas` needs pyarrow."""
    frame = frame.to_frame("value" if frame.name is None else frame.name) if frame.ndim == 1 else frame
    # The index may hold the time or the stream, unless it numbers the rows or copies a column.
    levels = [frame.index.get_level_values(place) for place in range(frame.index.nlevels)]
    kept = [
        place
        for place, level in enumerate(levels)
        if (level.dtype.kind not in "iuf" if level.name is None else level.name not in frame.columns)
    ]
    frame = frame.reset_index(kept, allow_duplicates=True)
    columns = {}
    for name, (_, cells) in zip(distinct_names(list(map(str, frame.columns))), frame.items(), strict=True):
        if str(cells.dtype).startswith("period"):
            cells = cells.dt.to_timestamp()
        if cells.dtype.kind == "m":
            columns[name] = pl.Series(cells.to_numpy("timedelta64[ms]"))
        elif cells.dtype.kind == "M":
            zone = "UTC" if cells.dt.tz else None
            instants = cells.dt.tz_convert(None) if zone else cells
            columns[name] = pl.Series(instants.to_numpy("datetime64[ms]")).dt.replace_time_zone(zone)
        elif cells.dtype.kind in "iufb":
            columns[name] = pl.Series(
                cells.to_numpy(float, na_value=float("nan")) if cells.hasnans else cells.to_numpy()
            )
        else:
            text = cells.astype(str).to_numpy(object)
            text[cells.isna().to_numpy()] = None
            columns[name] = pl.Series(text.tolist(), dtype=pl.String)
    return pl.DataFrame(columns)
