"""Connection settings that cannot work are refused before anything is sent, and their secrets are not quoted."""

import pytest

from streamer.errors import StreamerError
from streamer.settings.loading import build_settings, load_settings


@pytest.mark.parametrize(
    ("config", "remedy"),
    [
        ({"kafka.bootstrap_servers": "SASL_SSL://me:hunter2@broker:9092"}, "host:port"),
        ({"kafka.bootstrap_servers": "broker:99999"}, "host:port"),
        ({"kafka.sasl.username": "me", "kafka.sasl.password": "hunter2"}, "set mechanism"),
        ({"kafka.sasl.mechanism": "PLAIN", "kafka.sasl.password": "hunter2"}, "needs a username"),
        ({"kafka.sasl.mechanism": "OAUTHBEARER"}, "token_url or token_file"),
        ({"kafka.tls.ca_file": "no-such-file.pem"}, r"kafka\.tls\.ca_file"),
        ({"kafka.tls.key_file": __file__}, "cert_file"),
        ({"redis.url": "localhost:6379"}, "redis://host"),
        ({"redis.url": "redis://:hunter2/x@localhost:6379"}, r"redis\.password"),
        ({"redis.url": "redis://:hunter2@localhost?socket_timeout=soon"}, "options"),
        ({"redis.url": "redis://:hunter2@localhost?ssl=true"}, "options"),
        ({"redis.password": "hunter2", "redis.password_file": __file__}, "not both"),
        ({"redis.tls.ca_file": __file__}, "rediss://"),
        ({"redis.cluster": True, "redis.url": "redis://localhost/3"}, "database 0"),
        ({"redis.cluster": True, "redis.sentinel.servers": "localhost"}, "not both"),
    ],
)
def test_refused(config, remedy):
    with pytest.raises(StreamerError, match=remedy) as raised:
        build_settings(config)
    assert "hunter2" not in str(raised.value)


def test_secrets_come_from_the_environment_as_they_are(monkeypatch):
    monkeypatch.setenv("STREAMER_REDIS__PASSWORD", "{007: [")
    settings = load_settings()
    assert settings.redis.read_password() == "{007: ["
    assert "007" not in repr(settings) + settings.model_dump_json()
