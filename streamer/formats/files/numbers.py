"""Columns of text as numbers, in the spellings that spreadsheets use."""

from typing import NamedTuple

import polars as pl

from streamer.formats import vocabulary
from streamer.formats.files.sheet import Sheet, listed
from streamer.formats.refusals import quote
from streamer.formats.scalars import SWITCHES
from streamer.settings.inputs import InputSettings

_MISSING = r"(?i)^(|-+|\?|\.|#?n/?a|[-+]?nan|[-+]?inf(inity)?|null|none|nil|missing|unavailable|unknown)$"
_UNIT = r"^[-+]?[\d.,]*\d ?([^\d\s.,:/+-][^\d]*[23]?)$"
_SPELLED = {
    ".": r"^[-+]?(([1-9]\d{0,2}(,\d{3})+|\d+)(\.\d*)?|\.\d+)([eE][-+]?\d+)?$",
    ",": r"^[-+]?(([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d*)?|,\d+)([eE][-+]?\d+)?$",
}


class Numbers(NamedTuple):
    values: pl.Series
    """Finite, or null."""
    note: str = ""


def read_numbers(sheet: Sheet, names: list[str], settings: InputSettings) -> dict[str, Numbers]:
    """Those of the columns that are mostly numbers. An id or a column that is not wanted may be left out."""
    numbers, spelled = {}, {}
    # Where a comma may be the decimal mark, 1.234 may be a thousand.
    is_plain = settings.files.decimal == "." or (not settings.files.decimal and sheet.separator != ";")
    for name in names:
        cells = sheet.frame[name]
        if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
            numbers[name] = Numbers(cells.cast(pl.Float64))
        elif cells.dtype == pl.String and vocabulary.is_measurement(name, settings):
            values = cells.cast(pl.Float64, strict=False)
            if (
                is_plain
                and values.null_count() == cells.null_count()
                and not _may_pass_a_thousand(sheet, cells, settings)
            ):
                numbers[name] = Numbers(values)
            else:
                spelled[name] = _tidy(cells.drop_nulls().unique())

    marks = {name: _decimal_marks(tidy["text"]) for name, tidy in spelled.items()}
    if any("," in found for found in marks.values()):
        # The columns that looked plain may hold thousands too.
        for name in [name for name in numbers if sheet.frame[name].dtype == pl.String and not settings.files.decimal]:
            spelled[name] = _tidy(sheet.frame[name].drop_nulls().unique())
            marks[name] = _decimal_marks(spelled[name]["text"])
    in_file = set().union(*marks.values()) or _marks_of_plain_columns(sheet, [n for n in numbers if spelled])
    for name, tidy in spelled.items():
        if read := _read_spelled(sheet, name, tidy, marks[name] or in_file, settings):
            numbers[name] = read
    return {name: _without_sentinels(numbers[name], settings) for name in names if name in numbers}


def _may_pass_a_thousand(sheet: Sheet, cells: pl.Series, settings: InputSettings) -> bool:
    """990, 995 and 1.000, where the separator leaves room for a decimal comma."""
    if settings.files.decimal or sheet.separator in (",", None):
        return False
    is_grouped = cells.str.contains(r"^-?([1-9]\d{0,2}\.\d{3}|\d{1,3})$")
    return is_grouped.all() and cells.str.contains(r"^-?\d{3}$").any() and cells.str.contains(".", literal=True).any()


def _tidy(cells: pl.Series) -> pl.DataFrame:
    """Each distinct `cell`, with its `text` freed of spaces, accounting signs and a unit that most cells share."""
    text = (
        cells.str.normalize("NFKC")
        .str.strip_chars(' \t"')
        .str.replace_all("[\u2212\u2013]", "-")
        .str.replace_all(r"(\d)[ '\u2019](\d{3})", "${1}${2}")
        .str.replace_all(r"(\d)[ '\u2019](\d{3})", "${1}${2}")
        .str.replace(r"^\(([\d.,]+)\)$|^([\d.,]+)-$", "-${1}${2}")
    )
    units = text.str.extract(_UNIT).drop_nulls()
    # Beside a bare 900, the k of 1.2k is a multiplier.
    is_scale = units.is_in(list("kKMG")).any() and text.str.contains(r"^[-+]?[\d.,]*[1-9][\d.,]*$").any()
    if 2 * len(units) > len(text) and units.n_unique() == 1 and not is_scale:
        text = text.str.strip_suffix(units[0]).str.strip_chars()
    return pl.DataFrame({"cell": cells, "text": text})


def _decimal_marks(text: pl.Series) -> set[str]:
    """The marks that some cell can only be read with."""
    point, comma = (text.str.contains(_SPELLED[mark]) for mark in ".,")
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def _marks_of_plain_columns(sheet: Sheet, names: list[str]) -> set[str]:
    return set().union(*(_decimal_marks(sheet.frame[name].head(1000).cast(pl.String)) for name in names))


def _read_spelled(
    sheet: Sheet, name: str, tidy: pl.DataFrame, marks: set[str], settings: InputSettings
) -> Numbers | None:
    cells, text = sheet.frame[name], tidy["text"]

    def spread(of_distinct: pl.Series) -> pl.Series:
        return cells.replace_strict(tidy["cell"], of_distinct, default=None)

    point, comma = _parse(text, "."), _parse(text, ",")
    known = spread(point.is_not_null() | comma.is_not_null())
    junk = ~known & spread(~text.str.contains(_MISSING))
    is_asked_for = name in settings.channels or name == settings.files.value
    if known.sum() <= junk.sum() and not (is_asked_for and (known.any() or not junk.any())):
        return None
    mark = settings.files.decimal or (min(marks) if len(marks) == 1 else None)
    doubtful = spread(point.ne_missing(comma)) if not mark else None
    if doubtful is not None and doubtful.any() and vocabulary.is_wanted(name, settings):
        sheet.refuse(doubtful, cells, "could have a point or a comma as its decimal mark. Say which with --decimal.")
    values = spread(comma if mark == "," else point)
    if (stray := known & values.is_null()).any() and vocabulary.is_wanted(name, settings):
        sheet.refuse(stray, cells, f"does not have {mark!r} as its decimal mark. Mend it, or change --decimal.")
    if not junk.any():
        return Numbers(values)
    example = quote(cells.filter(junk)[0])
    return Numbers(values, f"Took {junk.sum():,} cells of {listed([name])} that are no number as missing: {example}.")


def _parse(text: pl.Series, mark: str) -> pl.Series:
    digits = text.str.replace_all("," if mark == "." else ".", "", literal=True).str.replace(",", ".", literal=True)
    switches = text.str.to_lowercase().replace_strict(SWITCHES, default=None, return_dtype=pl.Float64)
    return digits.cast(pl.Float64, strict=False).zip_with(text.str.contains(_SPELLED[mark]), switches)


def _without_sentinels(numbers: Numbers, settings: InputSettings) -> Numbers:
    values = numbers.values
    missing = ~values.is_finite() | values.is_in(settings.missing) if settings.missing else ~values.is_finite()
    return numbers._replace(values=values.set(missing.fill_null(False), None) if missing.any() else values)
