"""Confluent framing: a zero byte, a schema's id in four bytes, then Avro or JSON."""

import io
import ssl
from typing import Any
from urllib.parse import quote as quote_url

import fastavro
import msgspec

from streamer.errors import StreamerError
from streamer.formats.refusals import Refused
from streamer.formats.syntax import parse_json
from streamer.settings.inputs import SchemaRegistrySettings

_FRAME_BYTES = 5
_TIMEOUT_SECONDS = 10
_SCHEMA_NOT_FOUND = 40403


class RegistryUnavailable(StreamerError):
    """The schema registry gave no usable answer. The messages are not at fault, so try them again later."""


class _Reference(msgspec.Struct):
    subject: str
    version: int


class _Answer(msgspec.Struct):
    schema: str | None = None
    kind: str = msgspec.field(name="schemaType", default="AVRO")
    references: list[_Reference] | None = None
    error_code: int | None = None


class SchemaRegistry:
    """Reads framed messages with no I/O, and fetches their schemas when asked to."""

    def __init__(self, settings: SchemaRegistrySettings) -> None:
        self._settings = settings
        self.is_configured = settings.url is not None
        # By id: a parsed Avro schema, None for JSON, or the reason why its messages cannot be read.
        self._schemas: dict[int, Any] = {}
        self._missed: set[int] = set()

    def read(self, framed: bytes) -> Any:
        """The document in a framed message. Its refusal is final only once `fetch` finds nothing."""
        if len(framed) < _FRAME_BYTES or framed[0]:
            raise Refused("unreadable", "The message lacks Confluent's framing. Mend the sender, or set input.format.")
        schema_id, body = int.from_bytes(framed[1:_FRAME_BYTES]), framed[_FRAME_BYTES:]
        if not self.is_configured:
            try:
                return parse_json(body if body.startswith((b"{", b"[")) else b"")
            except Refused:
                raise Refused("schema", "The message looks like Avro. Set input.schema_registry.url.") from None
        if schema_id not in self._schemas:
            self._missed.add(schema_id)
            raise Refused("schema", f"The registry has no schema {schema_id}. Check input.schema_registry.url.")
        schema = self._schemas[schema_id]
        if isinstance(schema, Refused):
            raise Refused(*schema.args)
        return parse_json(body) if schema is None else _read_avro(body, schema, schema_id)

    def take_missed(self) -> set[int]:
        """The ids of the schemas that `read` has lacked since the last call."""
        missed, self._missed = self._missed, set()
        return missed

    async def fetch(self, schema_ids: set[int]) -> bool:
        """Whether any was found. If so, what lacked them must be read again."""
        import aiohttp

        settings = self._settings
        headers = {}
        if settings.username:
            password = settings.password.get_secret_value() if settings.password else ""
            headers["Authorization"] = aiohttp.encode_basic_auth(settings.username, password)
        try:
            connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=settings.ca_file))
            timeout = aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS)
            async with aiohttp.ClientSession(connector=connector, headers=headers, timeout=timeout) as session:
                for schema_id in schema_ids:
                    await self._fetch_one(session, schema_id)
        except (aiohttp.ClientError, OSError, ValueError, msgspec.DecodeError) as error:
            # The error's own text may quote the URL, which may hold a password.
            raise _unavailable(f"did not answer as one ({type(error).__name__})") from None
        return not schema_ids.isdisjoint(self._schemas)

    async def _fetch_one(self, session: Any, schema_id: int) -> None:
        answer = await self._get(session, f"schemas/ids/{schema_id}")
        if answer.schema is None:
            return  # It is asked for again next time, since the id may have been given out by then.
        if answer.kind == "AVRO":
            self._schemas[schema_id] = _parse_avro(await self._with_references(session, answer, set()), schema_id)
        elif answer.kind == "JSON":
            self._schemas[schema_id] = None
        else:
            self._schemas[schema_id] = Refused("schema", f"Schema {schema_id} is not Avro or JSON. Send one of those.")

    async def _with_references(self, session: Any, answer: _Answer, seen: set[str]) -> list[str]:
        """The schema's text, after the texts of those that it refers to."""
        texts = []
        for reference in answer.references or ():
            path = f"subjects/{quote_url(reference.subject, safe='')}/versions/{reference.version}"
            if path not in seen:
                seen.add(path)
                texts += await self._with_references(session, await self._get(session, path), seen)
        return [*texts, answer.schema or ""]

    async def _get(self, session: Any, path: str) -> _Answer:
        assert self._settings.url
        url = f"{self._settings.url.get_secret_value().rstrip('/')}/{path}"
        async with session.get(url, allow_redirects=False) as response:
            if response.status not in (200, 404):
                raise _unavailable(f"answered with HTTP status {response.status}")
            answer = msgspec.json.decode(await response.read(), type=_Answer)
        # Any web server can say 404. Only a registry's own code means that the schema does not exist.
        if answer.schema is None and answer.error_code != _SCHEMA_NOT_FOUND:
            raise _unavailable("did not answer as one")
        return answer


def _unavailable(what: str) -> RegistryUnavailable:
    return RegistryUnavailable(
        f"The schema registry {what}. Check that it is up, and input.schema_registry.url, username and password."
    )


def _parse_avro(texts: list[str], schema_id: int) -> Any:
    named: dict[str, Any] = {}
    try:
        for text in texts:
            schema = fastavro.parse_schema(msgspec.json.decode(text), named)
        _least_bytes(schema, named)
    except Exception:  # fastavro raises a dozen unrelated types, and a recursive schema a RecursionError.
        return Refused("schema", f"Schema {schema_id} is invalid, recursive or has a list of nothing. Simplify it.")
    return schema


def _least_bytes(schema: Any, named: dict[str, Any]) -> int:
    """Raises for the schemas under which a tiny message can overflow the C stack or fill memory."""
    if isinstance(schema, str):
        return _least_bytes(named[schema], named) if schema in named else int(schema != "null")
    if isinstance(schema, list):
        return 1 + min(_least_bytes(branch, named) for branch in schema)
    if "fields" in schema:
        return sum(_least_bytes(field["type"], named) for field in schema["fields"])
    if "values" in schema:
        _least_bytes(schema["values"], named)
    if "items" in schema and not _least_bytes(schema["items"], named):
        raise ValueError
    return schema.get("size", int(schema["type"] != "null"))


def _read_avro(body: bytes, schema: Any, schema_id: int) -> Any:
    try:
        return fastavro.schemaless_reader(io.BytesIO(body), schema)
    except Exception:  # Damaged bytes surface as almost any type.
        raise Refused("unreadable", f"The message does not match Avro schema {schema_id}. Mend the sender.") from None
