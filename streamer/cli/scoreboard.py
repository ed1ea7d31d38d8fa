"""A backtest's result on the terminal."""

import textwrap

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from streamer.evaluation import tables
from streamer.evaluation.results import WORSE, Backtest
from streamer.monitoring.terminal import printable
from streamer.ui.wording import plain_console, table

_COLOURS = {"strong": "green", "moderate": "cyan", "marginal": "yellow", WORSE: "red"}
_DISPENSABLE = ("RMSE", "Pinball", "MASE")  # on a narrow terminal


def show(result: Backtest) -> None:
    console = plain_console()
    console.width = max(console.width, 80 if console.is_terminal else 120)
    console.print(tables.summary(result))
    _show(console, "By step ahead (skill is 1 - error / the last value's error)", tables.by_step(result))
    if len(result.channels) > 1:
        _show(console, "By channel, over all steps", tables.by_channel(result))
    if result.comparisons:
        _show(console, "Contenders, best first", tables.by_contender(result))
    for note in result.notes:
        console.print(f"\nNote: {printable(note)}")
    console.print(f"\nPredictability horizon: {result.predictability_horizon}")
    console.print(f"\nVerdict: {result.verdict[0]}", style="bold")
    for sentence in result.verdict[1:]:
        console.print(textwrap.fill(printable(sentence), console.width, initial_indent="- ", subsequent_indent="  "))
    console.print("\nSettings to deploy:", style="bold")
    console.print(tables.settings_file(result))


def _show(console: Console, title: str, content: tables.Table) -> None:
    rows = [[printable(name), *cells] for name, *cells in content.rows]
    widths = {
        place: max(map(cell_len, column)) for place, column in enumerate(zip(content.headings, *rows, strict=True))
    }
    for heading in _DISPENSABLE:
        if heading in content.headings and sum(widths.values()) + 2 * (len(widths) - 1) > console.width:
            del widths[content.headings.index(heading)]
    grid = table(*(content.headings[place] for place in widths))
    for place, column in zip(widths, grid.columns, strict=True):
        column.justify = "left" if content.textual[place] else "right"
        # A figure folded over two lines reads as two figures.
        column.no_wrap = not content.textual[place]
    for row in rows:
        cells = (Text(row[place], _COLOURS.get(row[place], "")) for place in widths)
        grid.add_row(*cells, style="bold" if row[0] in ("all", "streamer") else "")
    console.print(f"\n{title}", style="bold")
    console.print(grid)
