"""CSV as spreadsheets and loggers save it. The first lines tell where the table is, then polars reads it."""

import csv
import io
import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from streamer.errors import StreamerError
from streamer.formats import vocabulary
from streamer.formats.files.sheet import Sheet, distinct_names

_SEPARATORS = "\t;|,"
_SAMPLE_LINES = 400
_RUN = 5
_BAD_QUOTE = 'A quote (") in it is not closed, or not doubled inside a field. Mend it.'
_VALUE = re.compile(r"[-+\u2212(]?[.,]?\d[\d\s.,:/'eETZ+-]*\)?(\s?[^\W\d]{0,3}|\s?°.|\s?%)")
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{2}|\d{4}[-/.]\d{1,2}[-/.]\d|\d:\d\d|\d[- ][A-Za-z]{3,9}[- ]\d\d")


class _Row(NamedTuple):
    end: int
    """How many lines of the file are used up after it."""
    cells: list[str]


def read_delimited(data: bytes, separator: str | None) -> Sheet:
    lines = io.BytesIO(data)
    sample = [line.decode() for _ in range(_SAMPLE_LINES) if (line := lines.readline())]
    separator = separator or _choose_separator(sample)
    rows = _split(sample, separator)
    if not rows:
        raise StreamerError("It is empty. Check that it is the right one.")
    width = _usual_width(rows)
    if width < 2 and data.count(b'"') % 2:
        raise StreamerError(_BAD_QUOTE)
    if width < 2:
        raise StreamerError("It has one column, and needs a time and a value. Name its separator with --separator.")

    header = _find_header(rows, width)
    names = header.cells if header else [""] * width
    if header and len(names) == width - 1 and any(row.cells[-1] for row in rows if len(row.cells) == width):
        if not _has_row_names([row for row in rows if row.end > header.end], sample[-1].startswith('"')):
            raise StreamerError(
                f"Its rows have {width} fields and its header {width - 1}. Name every column, and quote decimal commas."
            )
        names = ["row", *names]
    skipped = header.end if header else 0
    body = data[sum(len(line.encode()) for line in sample[:skipped]) :]
    return _parse(_requoted(body, separator), names, separator, skipped + 1, is_named=header is not None)


def _requoted(body: bytes, separator: str) -> bytes:
    """polars knows only quotes that begin a field. `csv` also reads `5" pipe`, and a space before a quoted field."""
    edge = re.escape(separator).encode() + rb'\r\n"'
    if b'"' not in body or not re.search(rb'(?<![^%b])(?<!")[^%b]++"' % (edge, edge), body):
        return body
    out = io.StringIO()
    rows = csv.reader(
        io.StringIO(body.decode(), newline=""), delimiter=separator, skipinitialspace=separator != " ", strict=True
    )
    try:
        csv.writer(out, delimiter=separator, lineterminator="\n").writerows(rows)
    except csv.Error:
        raise StreamerError(_BAD_QUOTE) from None
    return out.getvalue().encode()


def _parse(body: bytes, names: list[str], separator: str, first_line: int, is_named: bool) -> Sheet:
    *columns, overflow = distinct_names([*names, ""])
    # The made-up first line gives every row room for one field too many, which is then seen.
    text = (separator.join("x" * (len(names) + 1)) + "\n").encode() + body
    schema = dict.fromkeys([*columns, overflow], pl.String)
    try:
        frame = pl.read_csv(text, has_header=False, separator=separator, schema=schema, truncate_ragged_lines=True)
    except pl.exceptions.PolarsError:
        raise StreamerError(_BAD_QUOTE) from None
    sheet = Sheet.of(frame[1:], first_line, separator)
    spare = sheet.frame[overflow].str.strip_chars().fill_null("") != ""
    if spare.any():
        raise StreamerError(
            f"Row {sheet.lines[spare.arg_true()[0]]} has more fields than there are columns. "
            f"Put quotes around fields that hold {separator!r}, or name another separator with --separator."
        )
    unnamed = [column for column, name in zip(columns, names, strict=True) if is_named and not name]
    blank = [column for column in unnamed if sheet.frame[column].is_null().all()]
    if b'"' in body and (breaks := body.count(b"\n") - len(sheet.frame)) > 0:
        sheet.notes.append(f"Took {breaks:,} line breaks as part of quoted fields.")
    return replace(sheet, frame=sheet.frame.drop(overflow, *blank))


def _split(sample: list[str], separator: str) -> list[_Row]:
    reader = csv.reader(sample, delimiter=separator, skipinitialspace=separator != " ")
    try:
        rows = [_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error:
        return []
    return [row for row in rows if any(row.cells)]


def _usual_width(rows: list[_Row]) -> int:
    return Counter(len(row.cells) for row in rows[len(rows) // 2 :]).most_common(1)[0][0] if rows else 0


def _choose_separator(sample: list[str]) -> str:
    """The one under which most lines have as many fields as the data. A decimal comma loses ties."""

    def fit(separator: str) -> int:
        rows = _split(sample, separator)
        width = _usual_width(rows)
        return sum(abs(len(row.cells) - width) <= 1 < len(row.cells) for row in rows) if width > 1 else 0

    fits = {separator: fit(separator) for separator in _SEPARATORS}
    # Titles and comments may hold commas by chance.
    return next(separator for separator in _SEPARATORS if fits[separator] >= 0.75 * max(fits.values()))


def _find_header(rows: list[_Row], width: int) -> _Row | None:
    """Among the rows above the data, the one that looks most like column names."""
    later = [row.cells for row in rows[len(rows) // 2 :] if len(row.cells) == width]

    def share(column: int, test: re.Pattern[str]) -> float:
        return sum(bool(test.match(cells[column])) for cells in later) / len(later)

    anchor = max(range(width), key=lambda column: (share(column, _DATE) > 0.5, share(column, _VALUE)))
    is_data = [len(cells) > anchor and _is_value(cells[anchor]) for _, cells in rows]
    start = next((place for place in range(len(rows)) if all(is_data[place : place + _RUN])), len(rows))

    def likeness(row: _Row) -> tuple[bool, bool, int]:
        names = [cell for cell in row.cells if cell]
        fits = width - 1 <= len(row.cells) and len(names) > 1
        named = vocabulary.find([name[:64] for name in names], vocabulary.TIME) is not None
        return fits, named and not any(map(_DATE.match, names)), len({name for name in names if not _is_value(name)})

    above = [row for row, data in zip(rows[:start], is_data, strict=False) if not data]
    # A row of units comes after the names and a title before, so neither end is sure to win a tie.
    best = max(above if any(likeness(row)[1] for row in above) else above[::-1], key=likeness, default=None)
    is_damaged_data = best and is_data[0] and any(map(_is_value, best.cells))
    return None if is_damaged_data else best


def _is_value(cell: str) -> bool:
    return len(cell) < 64 and bool(_VALUE.fullmatch(cell) or (_DATE.search(cell) and "time" not in cell.lower()))


def _has_row_names(rows: list[_Row], is_quoted: bool) -> bool:
    """R writes a label, never a date, before each row, and no name above them."""
    labels = [row.cells[0] for row in rows]
    has_dates_beside = any(map(_DATE.match, rows[-1].cells[1:]))
    return len(set(labels)) == len(labels) and not any(map(_DATE.match, labels)) and (is_quoted or has_dates_beside)
