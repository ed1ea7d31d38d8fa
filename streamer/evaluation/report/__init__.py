"""The report: one HTML file, with no script and nothing to fetch."""

import os
from importlib import resources
from pathlib import Path

from streamer.evaluation import tables, wording
from streamer.evaluation.results import LEVEL, Backtest

_STREAMS_SHOWN = 5


def write_report(result: Backtest, path: str | os.PathLike[str], title: str = "Backtest") -> None:
    # Matplotlib takes a second to import, which a backtest without a report need not wait for.
    import jinja2

    from streamer.evaluation.report import charts

    package = resources.files(__package__)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    shown = min(_STREAMS_SHOWN, len(result.streams) // 2)
    with charts.style():
        page = environment.from_string(package.joinpath("page.html").read_text("utf-8")).render(
            style=package.joinpath("page.css").read_text("utf-8"),
            title=title,
            result=result,
            level=LEVEL,
            best=result.streams[:shown],
            worst=result.streams[::-1][:shown],
            charts=charts,
            tables=tables,
            wording=wording,
        )
    Path(path).write_text(page, "utf-8", "backslashreplace")
