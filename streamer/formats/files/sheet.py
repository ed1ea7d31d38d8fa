"""A file's cells, before any has a meaning."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NoReturn, Self

import polars as pl

from streamer.errors import StreamerError
from streamer.formats.refusals import quote

_LISTED = 24


@dataclass(frozen=True, slots=True)
class Sheet:
    frame: pl.DataFrame
    lines: pl.Series
    """Each row's number, as an editor or a spreadsheet shows it."""
    separator: str | None = None
    notes: list[str] = field(default_factory=list)
    """What the user should know was left out or assumed."""

    @classmethod
    def of(cls, frame: pl.DataFrame, first_line: int = 1, separator: str | None = None) -> Self:
        return cls(frame, pl.int_range(first_line, first_line + len(frame), eager=True), separator)

    @property
    def columns(self) -> list[str]:
        return self.frame.columns

    def filter(self, keep: pl.Series) -> Self:
        return replace(self, frame=self.frame.filter(keep), lines=self.lines.filter(keep))

    def column_named(self, name: str, flag: str) -> str:
        """The column that a user means by `name`."""
        alike = [column for column in self.columns if column.casefold() == name.strip().casefold()]
        if name in self.columns or len(alike) == 1:
            return name if name in self.columns else alike[0]
        nearest = difflib.get_close_matches(name, self.columns, 1, 0)[0]
        raise StreamerError(f"It has no column {quote(name)}, which {flag} names. The nearest is {quote(nearest)}.")

    def names(self, column: str, flag: str) -> pl.Series:
        """A column of ids, as text. 7, 7.0 and "7" are one id."""
        cells = self.frame[column]
        text = (cells.fill_nan(None) if cells.dtype.is_float() else cells).cast(pl.String)
        distinct = text.unique()
        tidy = distinct.str.replace_all("\xa0", " ").str.strip_chars(' \t\0"').str.normalize("NFC")
        tidy = tidy.str.replace(r"^(-?\d+)\.0$", "${1}")
        if not tidy.equals(distinct):
            text = text.replace_strict(distinct, tidy)
        if tidy.has_nulls() or (tidy == "").any():
            self.refuse(text.fill_null("") == "", text, f"is empty. Fill it in, or choose another column with {flag}.")
        names = tidy.unique().sort()
        gist = names.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_chars_end(". ")
        if (alike := gist.is_duplicated()).any():
            self.notes.append(
                f"Kept apart names in {listed([column])} that look alike: {listed(list(names.filter(alike)))}."
            )
        return text

    def refuse(self, bad: pl.Series, cells: pl.Series, complaint: str) -> NoReturn:
        """Stop at the first `bad` row."""
        row = bad.arg_true()[0]
        cell = quote(cells[row]) if cells[row] not in (None, "") else "the cell"
        raise StreamerError(f"In row {self.lines[row]}, column {quote(cells.name)}, {cell} {complaint}")


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(name if name.isprintable() and len(name) <= 60 else quote(name) for name in names[:_LISTED])
    return shown + (f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else "")


def distinct_names(names: Sequence[str]) -> list[str]:
    """Tidy column names. Blank ones are numbered, and so are repeats."""
    taken: dict[str, None] = {}
    for place, name in enumerate(names, 1):
        name = name.strip() or f"column_{place}"
        while name in taken or name == "*" or (name.startswith("^") and name.endswith("$")):
            name = f"{name}_{place}"  # polars would take those last two for patterns.
        taken[name] = None
    return list(taken)
