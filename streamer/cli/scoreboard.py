"""A backtest's result on the terminal."""

from rich.console import Console

from streamer.evaluation import tables
from streamer.evaluation.results import WORSE, Backtest
from streamer.monitoring.terminal import printable
from streamer.ui.wording import plain_console, table

_COLOURS = {"strong": "green", "moderate": "cyan", "marginal": "yellow", WORSE: "red"}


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
        console.print(f"- {printable(sentence)}")
    console.print("\nSettings to deploy:", style="bold")
    console.print(tables.settings_file(result))


def _show(console: Console, title: str, content: tables.Table) -> None:
    grid = table(*content.headings)
    for place, column in enumerate(grid.columns):
        column.justify = "left" if content.textual[place] else "right"
        # A figure folded over two lines reads as two figures, so only words give way on a narrow terminal.
        column.no_wrap = not content.textual[place]
    for name, *cells in content.rows:
        styled = (console.render_str(cell, style=_COLOURS.get(cell, "")) for cell in cells)
        grid.add_row(printable(name), *styled, style="bold" if name in ("all", "streamer") else "")
    console.print(f"\n{title}", style="bold")
    console.print(grid)
