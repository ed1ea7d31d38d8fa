"""Run benchmarks on a Kafka and a Redis of their own. Nothing else should run on the machine meanwhile."""

import sys
import tempfile
from pathlib import Path

import click

from testbed.bench import offline, promptness, size, throughput
from testbed.bench.rig import Rig
from testbed.kafka import FULL_SPEED_JVM, Kafka
from testbed.redis import Redis

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        *(throughput.peers, throughput.shapes, throughput.formats),
        *(promptness.latency, promptness.idle, promptness.hand_over),
        *(size.million, size.recovery, size.retraining, size.soak),
        *(offline.files, offline.python),
    )
}
_LISTING = "\n".join(f"{name:12}{benchmark.__doc__}" for name, benchmark in BENCHMARKS.items())


@click.command(
    help=f"{__doc__} With no name it runs `peers`.\n\n\b\n{_LISTING}", context_settings={"show_default": True}
)
@click.argument("names", nargs=-1, type=click.Choice([*BENCHMARKS, "all"]), metavar="[NAME|all]...")
@click.option("--seconds", default=20.0, help="The length of a timed run.")
@click.option("--repeats", default=3, help="Runs of each contender, for throughput and latency.")
def main(names: tuple[str, ...], seconds: float, repeats: int) -> None:
    sys.stdout.reconfigure(line_buffering=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        Kafka(Path(folder, "kafka"), jvm=FULL_SPEED_JVM) as kafka,
        Redis(Path(folder, "redis")) as redis,
    ):
        rig = Rig(kafka, redis, Path(folder), seconds, repeats)
        for name in BENCHMARKS if "all" in names else names or ["peers"]:
            print(f"\n{name}: {BENCHMARKS[name].__doc__}")
            BENCHMARKS[name](rig)


main(prog_name="scripts/bench")
