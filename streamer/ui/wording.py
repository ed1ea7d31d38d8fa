"""Figures and names as a terminal shows them."""

from datetime import UTC, datetime

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Column, Table

NOTHING = "-"


def plain_console() -> Console:
    """One that takes no markup or emoji codes from a stream's name."""
    return Console(markup=False, emoji=False, highlight=False)


def table(*headings: str, left: int = 1) -> Table:
    """The first `left` columns hold names, and the rest figures."""
    columns = (
        Column(heading, justify="left" if place < left else "right", overflow="fold")
        for place, heading in enumerate(headings)
    )
    return Table(*columns, box=SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def number(value: float | None, digits: int = 6) -> str:
    return NOTHING if value is None else f"{value:,.{digits}g}"


def count(value: int | None) -> str:
    return NOTHING if value is None else f"{value:,}"


def percent(value: float | None) -> str:
    return NOTHING if value is None else f"{value:z.0%}"


def moment(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
