"""`streamer backtest`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamer.cli.files import FILE, read, with_file_settings
from streamer.cli.progress import progress_bar
from streamer.errors import StreamerError

if TYPE_CHECKING:
    from streamer.forecasting.columns import Readings
    from streamer.settings import Settings


@click.command("backtest")
@click.argument("file", type=FILE, required=False)
@click.option(
    "--horizon", type=int, metavar="H", help="Steps ahead to test.  [default: forecast.horizon if set, or 12]"
)
@click.option("--coverage", type=float, metavar="P", help="The share of readings inside the band.  [default: 0.9]")
@click.option("--compare", metavar="NAMES", multiple=True, help="Contenders.  [default: baselines,starter,reset]")
@click.option("--folds", type=int, metavar="N", help="Tests, which share the later half of the data.  [default: 3]")
@click.option("--window", type=click.Choice(["expanding", "sliding"]), help="Of training.  [default: expanding]")
@click.option("--gap", type=int, metavar="STEPS", help="Between training and test.  [default: the horizon]")
@click.option("--threshold", type=float, metavar="SKILL", help="Ends the predictability horizon.  [default: 0.05]")
@click.option("--values", type=int, metavar="N", default=1_000_000, show_default=True, help="Sample any more data.")
@click.option("--no-train", flag_value="off", default=None, help="Keep the starter model, as training.every: off does.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of tables.")
@click.option("--report", type=click.Path(dir_okay=False, path_type=Path), help="Also write an HTML report here.")
@with_file_settings({"horizon": "forecast.horizon", "coverage": "forecast.coverage", "no_train": "training.every"})
def command(
    settings: "Settings", file: Path | None, as_json: bool, report: Path | None, compare: tuple[str, ...], **plan: Any
) -> None:
    """Find how far ahead the forecasts can be trusted, on your data.

    It walks forward through FILE, or without one through the input topic's history, with the engine and the trainer
    that serve. It changes nothing on any server.

    \b
    --compare takes these names and groups, with commas between, or all, or none:
      baselines    last-value, seasonal-naive, ridge
      strategies   multi-output, direct, recursive
      networks     rnn, gru, lstm, stacked-lstm, window-lstm, bidirectional-lstm
      starter      streamer with retraining off
      reset        streamer with its state wiped before each test

    \b
    Examples:
      streamer backtest readings.csv --horizon 24 --report report.html
      streamer backtest readings.csv --compare baselines,gru,recursive --window sliding
      streamer backtest --config streamer.yaml --json
    """
    if report and not report.parent.is_dir():
        raise StreamerError(f"The folder {report.parent} does not exist. Create it, or change --report.")
    if report and file and report.exists() and report.samefile(file):
        raise StreamerError(f"--report would overwrite {report}, which is being read. Name another file.")
    readings = read(file, settings) if file else _read_topics(settings, plan["values"])

    import torch

    from streamer.cli.scoreboard import show
    from streamer.evaluation import backtest, write_report

    torch.set_num_threads(1)
    options = {
        name: value for name, value in {**plan, "compare": ",".join(compare) or None}.items() if value is not None
    }
    result = backtest(readings, settings=settings, progress=progress_bar, **options)
    if as_json:
        click.echo(result.to_json())
    else:
        show(result)
    if report:
        topics = settings.kafka.input_pattern or ", ".join(settings.kafka.input_topic)
        try:
            with progress_bar("Drawing the report"):
                write_report(result, report, file.name if file else topics)
        except OSError as error:
            raise StreamerError(f"Cannot write {report}: {error.strerror}. Change --report.") from None
        click.echo(f"Wrote {report}.", err=True)


def _read_topics(settings: "Settings", values: int) -> "Readings":
    import asyncio

    from streamer.evaluation.walk import sampling
    from streamer.service.retraining.rounds import sample_topics

    with progress_bar("Reading the topic") as progress:
        readings = asyncio.run(sample_topics(sampling(settings, values), progress))
    if not len(readings):
        raise StreamerError("The input holds no reading that can be read. Give a FILE, or try `streamer check`.")
    # Each name begins with its topic's, which says nothing where there is only one.
    topics, _, names = zip(*(name.partition("/") for name in readings.streams), strict=True)
    return dataclasses.replace(readings, streams=names) if len(set(topics)) == 1 else readings
