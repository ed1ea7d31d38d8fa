"""How messages and files are read."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SecretStr, field_validator, model_validator

from streamer.settings.section import Names, Section

Format = Literal[
    "auto", "json", "number", "influx", "telegraf", "connect", "confluent", "emqx", "azure", "thingsboard",
    "things_stack", "chirpstack", "home_assistant", "senml",
]  # fmt: skip
TimeUnit = Literal["s", "ms", "us", "ns"]


def _listed(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else [value] if isinstance(value, int | float) else value


class FileSettings(Section):
    """How files are read. What is left unset is worked out from the file."""

    stream: Names = ()
    """The column or columns that name the stream."""
    stream_name: str | None = Field(None, min_length=1)
    """Take the whole file as one stream, of this name."""
    time: Names = ()
    """The column that holds the time, or several: date and time, or year, month, day and so on."""
    name: str | None = None
    """In a long file, the column that names each row's channel."""
    value: str | None = None
    """In a long file, the column that holds each row's value."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """The order of day, month and year in dates such as 01/02/2024."""
    separator: str | None = None
    """The character between fields, or `tab`."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    encoding: str | None = None
    """The text encoding, where it is not UTF-8, UTF-16 with a byte order mark or Windows-1252."""
    as_arrived: bool = False
    """Take rows in the file's order, as the daemon would, instead of sorting them by time."""

    @field_validator("separator")
    @classmethod
    def _one_character(cls, separator: str | None) -> str | None:
        separator = "\t" if separator in ("tab", r"\t") else separator
        if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
            raise ValueError("give one character, such as ; or the word tab")
        return separator

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            b"0".decode(encoding or "utf-8", "ignore")
        except LookupError:
            raise ValueError("name a text encoding that Python knows, such as cp1251 or shift_jis") from None
        return encoding and codecs.lookup(encoding).name


class SchemaRegistrySettings(Section):
    """A Confluent-compatible schema registry."""

    url: SecretStr | None = None
    """Where Avro schemas are fetched from."""
    username: str | None = None
    """The user or API key, for basic authentication."""
    password: SecretStr | None = None
    """Its password or secret."""
    ca_file: str | None = None
    """The certificates to trust, where the system's will not do."""

    @field_validator("url")
    @classmethod
    def _web_address(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("http://", "https://")):
            raise ValueError("begin it with http:// or https://")
        return url


class InputSettings(Section):
    """How messages and files are read."""

    format: Format = "auto"
    """The payload format. `auto` tells it from each message."""
    stream: Names = ()
    """What names a message's stream: fields, `record.key`, `record.topic` or `record.header.NAME`."""
    time: str | None = None
    """The field that holds a message's time, or `record.time`."""
    time_unit: TimeUnit | None = None
    """The unit of numeric times. Unset, it is told from their size."""
    time_format: str | None = None
    """A strptime pattern, for times that are not ISO 8601."""
    name: str | None = None
    """Where a message is one name and value, the field that names the channel."""
    value: str | None = None
    """Where a message is one name and value, the field that holds the value."""
    channels: Names = ()
    """Forecast only these channels. `*` matches anything."""
    exclude: Names = ()
    """Never forecast these channels. `*` matches anything."""
    missing: Annotated[tuple[float, ...], BeforeValidator(_listed)] = ()
    """Values that mean "no reading", such as -9999."""
    schema_registry: SchemaRegistrySettings = Field(default_factory=SchemaRegistrySettings)
    files: FileSettings = Field(default_factory=FileSettings)

    @model_validator(mode="after")
    def _known_record_parts(self) -> Self:
        for source in self.stream:
            if source in ("record.header", "record.header.", "record.headers", "record.time"):
                raise ValueError("stream takes fields, record.key, record.topic and record.header.NAME")
        return self
