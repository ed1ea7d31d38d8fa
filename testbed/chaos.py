"""Random faults under load, on servers of its own, and an audit of every reading afterwards."""

import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import click
import psutil
import redis
from confluent_kafka import KafkaException

from streamer.settings.loading import build_settings
from testbed.audit import Verdict, audit
from testbed.fleet import Fleet, Group, another_model, promote
from testbed.forked import ForkedDaemon
from testbed.process import wait_for
from testbed.proxy import REQUESTS, ProxiedKafka
from testbed.redis import Redis
from testbed.topics import Topics

SESSION_SECONDS = 3
COMMIT_SECONDS = 6
MOST_WORKERS = 3
MOST_PARTITIONS = 8
DESTRUCTIVE_SHARE = 0.1
"""The last faults of a run may also destroy checkpoints. From the first that does, forecasts may differ."""

# How often each is drawn.
HARMLESS = {
    "kill_worker": 6,
    "stop_worker": 2,
    "add_or_remove_worker": 3,
    "freeze_worker": 4,
    "swap_model": 3,
    "swap_model_and_kill": 2,
    "cut_connections": 4,
    "stall_connections": 2,
    "restart_broker": 1,
    "add_partition": 1,
    "roll_back_redis": 3,
    "freeze_redis": 1,
    "fill_redis": 2,
}
DESTRUCTIVE = {"flush_redis": 8, "empty_redis_and_kill": 5, "damage_rows_and_kill": 5}


class Chaos:
    """Each fault is a method. `code` is Python that every worker runs first, with which a test can sabotage them."""

    def __init__(self, folder: Path, seed: int, streams: int, code: str = ""):
        self.random = random.Random(seed)
        self._folder, self._seed, self._streams, self._code = folder, seed, streams, code
        self._workers: list[ForkedDaemon] = []
        self._started = 0
        self.struck: list[str] = []
        self.cut_short = False
        self._models = [another_model(seed) for seed in range(4)]
        self._exact_until: list[int] | None = None

    def run(self, faults: list[str], readings: int, report: Callable[[str], None] = print) -> Verdict:
        with ExitStack() as stack:
            self._set_up(stack)
            # So that the first fault finds state to harm.
            self._fleet.send(3 * self._streams)
            self._await_progress()
            started = time.monotonic()
            with self._fleet.sending(rate=readings / len(faults) / 5):
                for done, fault in enumerate(faults, 1):
                    getattr(self, fault)()
                    self.struck.append(fault)
                    # Now and then the next fault strikes before the fleet has recovered from this one.
                    if self.random.random() < 0.75:
                        self._await_progress()
                    elapsed, sent = time.monotonic() - started, self._fleet.sent
                    report(f"{elapsed:6.0f} s  {done:3}/{len(faults)}  {fault:22} {sent:>9,} readings")
                    if self.cut_short:
                        readings = 0
                        break
                    pace = max(elapsed / done, 3) * max(len(faults) - done, 1)
                    self._fleet.rate = max((readings - sent) / pace, 500)
            # Every stream reports again, or harm done by the last fault would not show.
            self._fleet.send(max(readings - self._fleet.sent, self._streams))
            self._await_progress()
            for worker in self._workers:
                if status := worker.stop():
                    raise ChildProcessError(f"A worker exited with {status}. See {worker.log_file}")
            return audit(self._topics, build_settings(self._config), self._models, exact_until=self._exact_until)

    def kill_worker(self) -> None:
        self.random.choice(self._workers).restart(wait=False)

    def stop_worker(self) -> None:
        worker = self._listening_worker()
        if status := worker.stop():
            raise ChildProcessError(f"A worker exited with {status}. See {worker.log_file}")
        worker.start(wait=False)

    def add_or_remove_worker(self) -> None:
        if len(self._workers) == 1 or (len(self._workers) < MOST_WORKERS and self.random.random() < 0.4):
            self._add_worker()
        else:
            self._workers.remove(worker := self._listening_worker())
            worker.stop()

    def freeze_worker(self) -> None:
        """Past its session, in the middle of a commit, and where there is another until that one has taken over."""
        self._await_progress()
        self._proxy.stall_at("TxnOffsetCommit")
        self._proxy.sprung.wait(60)
        worker = max(self._workers, key=lambda worker: self._proxy.sprung_by in _ports(worker))
        worker.freeze()
        self._proxy.mend()
        time.sleep(SESSION_SECONDS)
        if len(self._workers) > 1:
            self._await_progress()
        worker.thaw()

    def swap_model(self) -> None:
        promote(self._redis.url, "chaos", self.random.choice(self._models))
        # A model that Redis loses is part of the checkpoint lost.
        self._client.save()

    def swap_model_and_kill(self) -> None:
        self.swap_model()
        time.sleep(self.random.uniform(0.2, 1.5))
        self.kill_worker()

    def cut_connections(self) -> None:
        self._proxy.cut_after(self.random.choice(list(REQUESTS)))
        self._proxy.sprung.wait(60)

    def stall_connections(self) -> None:
        self._proxy.stall_at(self.random.choice(list(REQUESTS)))
        self._proxy.sprung.wait(60)
        time.sleep(self.random.uniform(1, COMMIT_SECONDS + 2))
        self._proxy.mend()

    def restart_broker(self) -> None:
        (broker,) = self._proxy.kafka.brokers
        self.random.choice([broker.stop, broker.kill])()
        self._proxy.kafka.start()
        wait_for(lambda: self._fleet.undelivered < self._fleet.rate, "the load to flow again", 330)

    def add_partition(self) -> None:
        if (count := self._topics.partitions()["readings"]) == MOST_PARTITIONS:
            return self.cut_connections()
        self._topics.grow("readings", count + 1)
        self._fleet.notice_partitions()
        # Its first checkpoint is written as it is taken up. A snapshot from before that would destroy it.
        wait_for(lambda: self._client.exists(f"chaos:checkpoint:readings:{count}"), "the new partition's checkpoint")
        self._client.save()
        return None

    def roll_back_redis(self) -> None:
        """Down for a while, and back with a snapshot that is some faults old."""
        self._redis.kill()
        time.sleep(self.random.uniform(0, 2))
        self._redis.start()
        wait_for(self._redis_answers, "Redis")
        if self.random.random() < 0.5:
            self._await_progress()
            self._client.save()

    def freeze_redis(self) -> None:
        self._redis.freeze()
        time.sleep(self.random.uniform(1, 7))
        self._redis.thaw()

    def fill_redis(self) -> None:
        self._client.config_set("maxmemory", 1)
        time.sleep(self.random.uniform(1, 3))
        self._client.config_set("maxmemory", 0)

    def flush_redis(self) -> None:
        self._give_up_exactness()
        self._client.flushall()

    def empty_redis_and_kill(self) -> None:
        self.flush_redis()
        self.kill_worker()

    def damage_rows_and_kill(self) -> None:
        self._give_up_exactness()
        (worker := self.random.choice(self._workers)).kill()
        for key in self._client.scan_iter("chaos:checkpoint:*"):
            for field in self._client.hrandfield(key, 5):
                if field.startswith(b"row:"):
                    self._client.hset(key, field, self.random.randbytes(200))
        worker.start(wait=False)

    def _set_up(self, stack: ExitStack) -> None:
        self._proxy = stack.enter_context(ProxiedKafka(self._folder / "kafka"))
        self._redis = stack.enter_context(Redis(self._folder / "redis"))
        self._client = stack.enter_context(redis.Redis.from_url(self._redis.url))
        self._topics = Topics(self._proxy.kafka.address)
        self._topics.create("readings", 4)
        self._fleet = Fleet(self._topics, "readings", self._streams, self._seed, mishaps=1009)
        self._group = Group(self._topics, "chaos", "readings")
        self._config = {
            "kafka.bootstrap_servers": self._proxy.address,
            "kafka.group": "chaos",
            "kafka.session_timeout": SESSION_SECONDS,
            "kafka.commit_timeout": COMMIT_SECONDS,
            "kafka.discovery_interval": 1,
            "redis.url": self._redis.url,
            "state.checkpoint_every": 2,
            "state.prime_records": 400_000,
            "training.every": "off",
        }
        stack.callback(lambda: [worker.kill() for worker in self._workers])
        for _ in range(2):
            self._add_worker()
        for worker in self._workers:
            worker.wait_until(worker.ready, "readiness")
        self._client.save()

    def _add_worker(self) -> None:
        self._started += 1
        worker = ForkedDaemon(self._config, self._folder / f"worker-{self._started}.log", self._code)
        self._workers.append(worker.start(wait=False))

    def _listening_worker(self) -> ForkedDaemon:
        """One that has got far enough to handle a signal."""
        worker = self.random.choice(self._workers)
        worker.wait_until(lambda: worker.get("/healthz")[0], "its start")
        return worker

    def _await_progress(self) -> None:
        """Until all that has been sent so far is answered. Workers that sit idle, or die, fail the run here."""
        ends = wait_for(lambda: _unless_kafka_is_away(self._group.ends), "the input's offsets")

        def answered() -> bool:
            if dead := [worker for worker in self._workers if not worker.running]:
                raise ChildProcessError(f"A worker has died. Its log ends:\n{dead[0].log[-4000:]}")
            return bool(_unless_kafka_is_away(lambda: self._group.has_reached(ends)))

        wait_for(answered, f"forecasts to flow again. The logs are in {self._folder}", 180)

    def _give_up_exactness(self) -> None:
        if self._exact_until is None:
            self._await_progress()
            self._exact_until = self._group.committed()

    def _redis_answers(self) -> bool:
        with suppress(redis.ConnectionError):
            return bool(self._client.ping())
        return False


def draw_faults(seed: int, count: int) -> list[str]:
    draw, late = random.Random(seed), round(count * DESTRUCTIVE_SHARE)
    every = HARMLESS | DESTRUCTIVE
    early = draw.choices(list(HARMLESS), list(HARMLESS.values()), k=count - late)
    return early + draw.choices(list(every), list(every.values()), k=late)


def _ports(worker: ForkedDaemon) -> set[int]:
    return {connection.laddr.port for connection in psutil.Process(worker.pid).net_connections()}


def _unless_kafka_is_away(ask: Callable[[], object]) -> object:
    with suppress(KafkaException):
        return ask()
    return None


@click.command()
@click.option("--seed", default=1, show_default=True, help="Draws the faults and the readings.")
@click.option("--faults", default=200, show_default=True, type=click.IntRange(1))
@click.option("--readings", default=5_000_000, show_default=True, type=click.IntRange(1), help="At least this many.")
@click.option("--streams", default=1000, show_default=True, type=click.IntRange(1))
def main(seed: int, faults: int, readings: int, streams: int) -> None:
    """Break workers, Kafka and Redis at random under load, then check every reading's outcome."""
    folder = Path(tempfile.mkdtemp(prefix="streamer-chaos-"))
    click.echo(f"Logs and data are in {folder}, and are kept if the run fails. Ctrl-C skips ahead to the audit.")
    chaos = Chaos(folder, seed, streams)

    def cut_short(*_: object) -> None:
        chaos.cut_short = True
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, cut_short)
    verdict = chaos.run(draw_faults(seed, faults), readings, click.echo)
    click.echo("\n" + ", ".join(f"{count} {fault}" for fault, count in Counter(chaos.struck).most_common()))
    click.echo(f"{len(chaos.struck)} faults, {verdict.readings:,} messages: ", nl=False)
    click.echo(f"{verdict.lost} lost, {verdict.doubled} doubled.")
    click.echo(
        f"Of {verdict.compared:,} forecasts made before a checkpoint was destroyed, by {len(verdict.models)} models, "
        f"{verdict.different} differ. The largest difference is {verdict.largest_difference:.1e} of a band's width."
    )
    if verdict.faults:
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main(prog_name="scripts/chaos")
