"""How to reach Kafka and Redis."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, FilePath, HttpUrl, SecretStr, field_validator, model_validator

from streamer.errors import StreamerError
from streamer.settings.section import Names, Section

_URL_OPTION = r"db=\d+|socket_(connect_)?timeout=\d+(\.\d+)?"


def read_secret(secret: SecretStr | None, file: Path | None) -> str | None:
    """A secret that was given either itself or as a file."""
    if file is None:
        return secret.get_secret_value() if secret else None
    try:
        return file.read_text("utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "it is not UTF-8 text")
        raise StreamerError(f"Cannot read the secret in {file}: {reason}.") from None


def _check_addresses(addresses: tuple[str, ...]) -> tuple[str, ...]:
    for address in addresses:
        match = re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:.]+\])(?::(\d{1,5}))?", address)
        if not match or int(match[1] or 0) > 65535:
            raise ValueError("write each server as host:port, with no scheme and no user name")
    return addresses


Addresses = Annotated[Names, AfterValidator(_check_addresses)]


class Tls(Section):
    ca_file: FilePath | None = None
    """Certificates to trust, as PEM, where the system's do not vouch for the server."""
    cert_file: FilePath | None = None
    """The client's certificate, as PEM, for mutual TLS."""
    key_file: FilePath | None = None
    """Its private key, unless `cert_file` holds that too."""

    @model_validator(mode="after")
    def _key_has_certificate(self) -> Self:
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs a cert_file")
        return self

    @property
    def has_files(self) -> bool:
        return bool(self.ca_file or self.cert_file)


class KafkaTls(Tls):
    enabled: bool | None = None
    """Whether to use TLS. Unless set, it is on as soon as SASL or a TLS file is."""
    key_password: SecretStr | None = None
    """Decrypts the private key."""
    key_password_file: FilePath | None = None
    """A file that holds `key_password`."""


class Login(Section):
    username: str | None = None
    """The user's name."""
    password: SecretStr | None = None
    """The user's password."""
    password_file: FilePath | None = None
    """A file that holds `password`."""

    @model_validator(mode="after")
    def _one_password(self) -> Self:
        if self.password and self.password_file:
            raise ValueError("set password or password_file, not both")
        return self

    def read_password(self) -> str | None:
        return read_secret(self.password, self.password_file)


class Sasl(Login):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] | None = None
    """How to log in to Kafka."""
    token_url: HttpUrl | None = None
    """OAUTHBEARER: the token endpoint, asked with `username` and `password` as the client's id and secret."""
    scope: str | None = None
    """OAUTHBEARER: the scope to ask for."""
    token_file: FilePath | None = None
    """OAUTHBEARER: a file in which another program keeps a fresh token, in place of `token_url`."""
    extensions: dict[str, str] = Field({})
    """OAUTHBEARER: SASL extensions to send with the token."""

    @field_validator("mechanism", mode="before")
    @classmethod
    def _any_case(cls, value: object) -> object:
        return value.upper() if isinstance(value, str) else value

    @model_validator(mode="after")
    def _complete(self) -> Self:
        password = self.password or self.password_file
        if self.mechanism is None:
            if self.username or password or self.token_url or self.token_file:
                raise ValueError("set mechanism to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER")
        elif (self.mechanism == "OAUTHBEARER") != (bool(self.token_url) + bool(self.token_file) == 1):
            raise ValueError("OAUTHBEARER, and no other mechanism, takes either token_url or token_file")
        elif not self.token_file and not (self.username and password):
            raise ValueError(f"{self.mechanism} needs a username, and a password or password_file")
        return self


class KafkaConnection(Section):
    bootstrap_servers: Addresses = Field(("localhost:9092",), min_length=1)
    """Brokers to ask first, as host:port."""
    tls: KafkaTls = Field(default_factory=KafkaTls)
    sasl: Sasl = Field(default_factory=Sasl)

    @property
    def uses_tls(self) -> bool:
        return self.tls.enabled if self.tls.enabled is not None else self.tls.has_files or bool(self.sasl.mechanism)


class Sentinel(Login):
    servers: Addresses = ()
    """Sentinels, as host:port. With these, the host in `redis.url` is the name of the master that they watch."""


class RedisSettings(Login):
    url: SecretStr = SecretStr("redis://localhost:6379/0")
    """Where checkpoints and models are kept: `redis://`, `rediss://` for TLS, or `unix://`."""
    cluster: bool = False
    """Whether `url` is a node of a Redis Cluster."""
    tls: Tls = Field(default_factory=Tls)
    sentinel: Sentinel = Field(default_factory=Sentinel)

    @field_validator("url")
    @classmethod
    def _well_formed(cls, url: SecretStr) -> SecretStr:
        try:
            parts = urlsplit(url.get_secret_value())
            over_tcp = parts.hostname and parts.port != 0 and re.fullmatch(r"/?\d*", parts.path)
            sound = (parts.scheme in ("redis", "rediss") and over_tcp) or (parts.scheme == "unix" and parts.path)
        except ValueError:  # Its text may quote the password.
            sound = False
        if not sound:
            raise ValueError("write it as redis://host:6379/0; a password with special signs goes in redis.password")
        if not all(re.fullmatch(_URL_OPTION, option) for option in parts.query.split("&") if option):
            raise ValueError("its only options are db, socket_timeout and socket_connect_timeout, each a number")
        return url

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        parts = urlsplit(self.url.get_secret_value())
        if self.tls.has_files and parts.scheme != "rediss":
            raise ValueError("TLS files are set, so url must begin with rediss://")
        if self.cluster and self.sentinel.servers:
            raise ValueError("set cluster or sentinel.servers, not both")
        if self.cluster and parts.path.strip("/0"):
            raise ValueError("a cluster has only database 0; take the path off url")
        return self
