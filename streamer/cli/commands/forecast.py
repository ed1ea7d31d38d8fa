"""`streamer forecast`."""

from pathlib import Path
from typing import IO, TYPE_CHECKING

import click

from streamer.cli.files import FILE, read, with_file_settings
from streamer.cli.progress import progress_bar
from streamer.errors import StreamerError

if TYPE_CHECKING:
    from streamer.forecaster import Forecaster
    from streamer.forecasting.columns import Readings
    from streamer.settings import Settings


@click.command("forecast")
@click.argument("file", type=FILE)
@click.option("--history", type=FILE, help="Earlier readings, to train and prime on.")
@click.option("--no-train", is_flag=True, help="Only prime on the history, and keep the starter model.")
@click.option("--horizon", type=int, metavar="H", help="How many steps ahead to forecast.  [default: 1]")
@click.option("--coverage", type=float, metavar="P", help="The share of readings inside the band.  [default: 0.9]")
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="Write here, not to the screen.")
@with_file_settings({"horizon": "forecast.horizon", "coverage": "forecast.coverage"})
def command(settings: "Settings", file: Path, history: Path | None, no_train: bool, output: Path | None) -> None:
    """Forecast after each reading of a file, with no servers.

    FILE is CSV, JSON Lines or Parquet, gzipped or not. The result is CSV with the columns stream, timestamp, channel,
    step, target, forecast, lower and upper. No forecast uses a later reading.

    \b
    Examples:
      streamer forecast readings.csv
      streamer forecast june.csv --history may.csv --horizon 12 --output forecasts.csv
      streamer forecast logger.txt --time-column Date,Time --date-order dmy --missing -9999
    """
    if output and output.exists() and any(source and output.samefile(source) for source in (file, history)):
        raise StreamerError(f"--output would overwrite {output}, which is being read. Name another file.")
    if output and not output.parent.is_dir():
        raise StreamerError(f"The folder {output.parent} does not exist. Create it, or change --output.")
    readings = read(file, settings)
    past = history and read(history, settings)

    from streamer.forecaster import Forecaster

    forecaster = Forecaster(settings=settings)
    if past:
        _learn(forecaster, _before(past, readings), trains=not no_train)
    try:
        with click.open_file(str(output or "-"), "wb") as out:
            _write(forecaster, readings, out)
    except BrokenPipeError:
        raise  # click ends quietly, as `| head` expects.
    except OSError as error:
        raise StreamerError(f"Cannot write {output or 'the output'}: {error.strerror}. Change --output.") from None


def _before(past: "Readings", live: "Readings") -> "Readings":
    """History that reaches into the file would let a stream's forecasts look ahead."""
    import numpy as np

    first = np.full(len(live.streams), np.iinfo(np.int64).max)
    np.minimum.at(first, live.stream, live.time)
    starts = dict(zip(live.streams, first.tolist(), strict=True))
    if starts.keys().isdisjoint(past.streams):
        click.echo("No stream of the history is in the file, so none is primed. See --stream-column.", err=True)
    earlier = past.time < np.array([starts.get(name, np.iinfo(np.int64).max) for name in past.streams])[past.stream]
    if not earlier.any():
        raise StreamerError("The history does not begin before the file does. Swap the two, or leave out --history.")
    if not earlier.all():
        click.echo(f"Left out {np.sum(~earlier):,} readings of the history that are not before the file's.", err=True)
    return past[earlier]


def _learn(forecaster: "Forecaster", past: "Readings", trains: bool) -> None:
    if trains:
        with progress_bar("Training") as progress:
            report = forecaster.train(past, progress)
        click.echo(f"Training: {report.verdict}. {report.reason}", err=True)
    with progress_bar("Priming") as progress:
        forecaster.prime(past, progress)


def _write(forecaster: "Forecaster", readings: "Readings", out: IO[bytes]) -> None:
    import numpy as np

    from streamer.forecasting.columns import Outcome
    from streamer.formats.files.output import CsvWriter
    from streamer.formats.refusals import describe_losses

    outcomes = np.zeros(len(Outcome), np.int64)
    with (
        progress_bar("Forecasting", shown=not out.isatty()) as progress,
        CsvWriter(out, readings.streams, readings.channels) as writer,
    ):
        for forecasts in forecaster.batches(readings, progress):
            writer.write(forecasts)
            outcomes += np.bincount(forecasts.outcome, minlength=len(Outcome))
    if duplicates := outcomes[Outcome.DUPLICATE]:
        click.echo(f"No forecast for {duplicates:,} readings that repeat another.", err=True)
    for loss in describe_losses(outcomes):
        click.echo(loss, err=True)
    if not outcomes[Outcome.FORECAST]:
        raise StreamerError("Every reading was refused, for the reasons above.")
