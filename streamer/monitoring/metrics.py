"""The catalogue: every metric that streamer exports. The table in docs/operations.md is made from it."""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics

from streamer.monitoring.histogram import ColumnHistogram

disable_created_metrics()
REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

LABELS: dict[str, Sequence[str]] = {}
"""Each metric's labels, by its name."""

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)


def _named(name: str, labels: Sequence[str] = ()) -> str:
    LABELS[f"streamer_{name}"] = labels
    return f"streamer_{name}"


def _counter(name: str, meaning: str, **known: Sequence[str]) -> Counter:
    """A label's `known` values start at zero, because `rate` misses the increment that creates a series."""
    counter = Counter(_named(name, list(known)), meaning, list(known), registry=REGISTRY)
    for values in known.values():
        for value in values:
            counter.labels(value)
    return counter


def _gauge(name: str, meaning: str, *labels: str) -> Gauge:
    return Gauge(_named(name, labels), meaning, labels, registry=REGISTRY)


def _histogram(name: str, meaning: str, buckets: Sequence[float], *labels: str) -> Histogram:
    return Histogram(_named(name, labels), meaning, labels, registry=REGISTRY, buckets=buckets)


# Flow
READY = _gauge("ready", "1 once state is restored and forecasts can flow, as /readyz says.")
READINGS = _counter(
    "readings_total",
    "Readings by outcome: forecast, duplicate or dead_letter.",
    outcome=("forecast", "duplicate", "dead_letter"),
)
DEAD_LETTERS = _counter(
    "dead_letters_total",
    "Dead letters by reason. The limits refuse with too_large, too_deep, too_many_channels and too_many_series.",
    reason=("late", "too_large", "too_deep", "too_many_channels", "too_many_series"),
)
RECORDS_REKEYED = _counter("records_rekeyed_total", "Records forwarded to an internal topic, keyed by stream.")
RECORDS_AGED_OUT = _counter("records_aged_out_total", "Records that Kafka deleted before they were read.")
LAG = _gauge("lag_records", "Records on an input partition that are not yet answered.", "topic", "partition")
LATENCY = ColumnHistogram(
    _named("latency_seconds"), "From a reading's record time to the commit of its forecast.", _SECONDS, REGISTRY
)
STEP_SECONDS = _histogram("step_seconds", "Time that a batch spends in each step.", _SECONDS, "step")
BATCH_READINGS = _histogram("batch_readings", "Readings in a batch.", (1, 4, 16, 64, 256, 1024, 4096, 16384, 65536))

# State
PARTITIONS = _gauge("partitions", "Partitions that this worker holds, by what it is doing with them.", "state")
STREAMS = _gauge("streams", "Streams held in memory.")
SERIES = _gauge("series", "Series held in memory.")
WARM_SERIES = _gauge("warm_series", "Series that have seen enough readings to be trusted.")
SERIES_LIMIT_USED = _gauge("series_limit_used_ratio", "The fullest partition's series, as a share of limits.series.")
STREAMS_EXPIRED = _counter("streams_expired_total", "Streams forgotten after limits.idle or limits.idle_after_one.")
PRIMING_PROGRESS = _gauge("priming_progress_ratio", "The share of history read so far; 1 when nothing is priming.")
RECOVERIES = _counter(
    "recoveries_total", "Times that a partition's state was loaded or rebuilt, by cause.", cause=("checkpoint", "topic")
)

# Checkpoints
CHECKPOINT_AGE = _gauge("checkpoint_age_seconds", "Age of the oldest change that Redis lacks; 0 when it has them all.")
CHECKPOINT_SIZE = _gauge("checkpoint_size_bytes", "What the latest checkpoint wrote.")
CHECKPOINT_SECONDS = _histogram("checkpoint_seconds", "Time that a checkpoint takes.", _SECONDS)
CHECKPOINT_FAILURES = _counter("checkpoint_failures_total", "Checkpoints that could not be written.")
DAMAGED_ROWS = _counter("damaged_rows_total", "Streams whose checkpoint was damaged, and rebuilt from the topic.")
REDIS_UP = _gauge("redis_up", "1 when Redis last answered, else 0.")

# Quality
SKILL = _gauge("skill_ratio", "1 - recent error / the last value's error. Above 0 beats doing nothing. NaN at first.")
COVERAGE = _gauge("coverage_ratio", "The share of recent values that fell inside their band. NaN at first.")
COVERAGE_TARGET = _gauge("coverage_target_ratio", "The share that should: forecast.coverage.")
ANOMALY_RATE = _gauge("anomaly_ratio", "The share of recent values with an anomaly score above 1. NaN at first.")

# Models
MODEL = _gauge("model_info", "1 for the model that is serving.", "model")
MODEL_SWAPS = _counter("model_swaps_total", "Times that this worker took up another model.")
RETRAINS = _counter(
    "retrains_total",
    "Training rounds by verdict: promoted, refused, skipped or failed.",
    verdict=("promoted", "refused", "skipped", "failed"),
)
RETRAIN_RUNNING = _gauge("retrain_running", "1 while this worker's trainer is at work.")

# The allow-list: the only metrics that name a stream
WATCHED_VALUE = _gauge("watched_value", "The newest value of a series in monitoring.streams.", "stream", "channel")
WATCHED_FORECAST = _gauge("watched_forecast", "The forecast of its next value.", "stream", "channel")
WATCHED_LOWER = _gauge("watched_lower", "The bottom of that forecast's band.", "stream", "channel")
WATCHED_UPPER = _gauge("watched_upper", "The top of that forecast's band.", "stream", "channel")


def set_model(model: str) -> None:
    MODEL.clear()
    MODEL.labels(model).set(1)
