import pytest

from streamer.errors import StreamerError
from streamer.settings.loading import load_settings, parse_assignment


@pytest.fixture
def load(tmp_path):
    def load(text, **overrides):
        (tmp_path / "streamer.yaml").write_text(text)
        return load_settings(tmp_path / "streamer.yaml", overrides)

    return load


def test_flags_beat_the_environment_which_beats_the_file(load, monkeypatch):
    monkeypatch.setenv("STREAMER_FORECAST__HORIZON", "3")
    monkeypatch.setenv("STREAMER_KAFKA__GROUP", "environment")
    text = "forecast: {horizon: 2, coverage: 0.8}\nkafka: {group: file}\ntraining:\n  every: off\nhttp:\n"
    settings = load(text, **dict([parse_assignment("kafka.group=flag")]))
    assert (settings.forecast.coverage, settings.forecast.horizon, settings.kafka.group) == (0.8, 3, "flag")
    assert settings.training.every is None and settings.http.port == 9464


def test_values_mean_what_was_typed(load, monkeypatch):
    monkeypatch.setenv("STREAMER_KAFKA__BOOTSTRAP_SERVERS", "[::1]:9092")
    monkeypatch.setenv("STREAMER_FORECAST__BOUNDS__Temp__MIN", "-4")
    settings = load("redis: {password: 012345}\nkafka: {group: no, input_topic: [2020-13-45]}\ntraining: {every: 2h}")
    assert settings.redis.password.get_secret_value() == "012345"
    assert (settings.kafka.group, settings.kafka.input_topic) == ("no", ("2020-13-45",))
    assert settings.kafka.bootstrap_servers == ("[::1]:9092",)
    assert settings.forecast.bounds["Temp"].min == -4 and settings.training.every == 7200


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kafka: {grop: x}", "Unknown setting kafka.grop. The nearest is kafka.group."),
        ("redis: {username: u, password:hunter2}", "The nearest is redis.password."),
        ("redis:\n  password: 'hunter2\n", "not valid YAML"),
        ("kafka: {group: a}\nkafka: {start: earliest}", "Line 2 of the settings repeats a key"),
        ("forecast: {timezone: Europe}", "such as Europe/Berlin"),
        ("forecast: {horizon: 97}", "forecast.horizon: Input should be less than or equal to 96"),
        ("training: {every: soon}", "such as 15m"),
        ("- kafka", "must hold sections"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is(load, text, message):
    with pytest.raises(StreamerError) as raised:
        load(text)
    assert message in str(raised.value) and "hunter2" not in str(raised.value)


def test_a_variable_with_one_underscore_is_not_passed_over(monkeypatch):
    monkeypatch.setenv("STREAMER_KAFKA_GROUP", "plant")
    with pytest.raises(StreamerError, match="STREAMER_KAFKA__GROUP"):
        load_settings()
