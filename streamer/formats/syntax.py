"""Text payloads to documents: JSON, and Influx line protocol in the form of Telegraf's JSON."""

import re
from typing import Any

import msgspec

from streamer.formats.refusals import Refused, quote
from streamer.formats.scalars import SWITCHES, is_numeral

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_BARE_WORDS = frozenset({*SWITCHES, "nan", "null", "none", "unavailable", "unknown"})
_decode_json = msgspec.json.Decoder().decode
_STRING_OR_NON_FINITE = re.compile(rb'("(?:[^"\\]|\\.)*+"?)|-?\b(?:NaN|nan|Infinity|inf)\b', re.DOTALL)

_ESCAPED = r"(?:[^\\{}]|\\.)++"
_KEY = _ESCAPED.format(" ,=")
_FIELD_VALUE = r'"(?:[^"\\]|\\.)*+"|[^ ,"]++'
_LINE = re.compile(
    rf"({_ESCAPED.format(' ,')})((?:,{_KEY}={_KEY})*+) ++((?:{_KEY}=(?:{_FIELD_VALUE}),?)++)(?: ++(-?\d{{1,19}}))?"
)
_TAG = re.compile(rf",({_KEY})=({_KEY})")
_FIELD = re.compile(rf"({_KEY})=({_FIELD_VALUE}),?")
_LINES = re.compile(r'(?:="(?:[^"\\]|\\.)*+"|[^\n])++')
_ESCAPE = re.compile(r'\\([ ,="\\])')
_BOOLEANS = {"t": True, "T": True, "f": False, "F": False}


def syntax_of(body: bytes) -> str:
    """Which syntax a message that is not empty begins like."""
    if body[0] in b"{[":
        return "json"
    if body[0] == 0:
        return "confluent"
    if body.removeprefix(_BYTE_ORDER_MARK).lstrip().startswith((b"{", b"[")):
        return "json"
    return "influx" if b"=" in body else "number"


def parse_bare_value(body: bytes) -> str:
    word = body.strip(b' \t\r\n"\0').decode("latin-1").lower()
    if not is_numeral(word) and word not in _BARE_WORDS:
        raise _unknown_syntax(body)
    return word


def _unknown_syntax(text: str | bytes) -> Refused:
    detail = f"{quote(text)} is not JSON, a number or Influx line protocol. Mend the sender, or set input.format."
    return Refused("unreadable", detail)


def parse_json(text: bytes) -> Any:
    try:
        return _decode_json(text)
    except (ValueError, msgspec.DecodeError):
        pass
    try:
        return _decode_json(mend_json(text).removeprefix(_BYTE_ORDER_MARK).rstrip(b"\0"))
    except (ValueError, msgspec.DecodeError) as error:
        cause = "it is not UTF-8" if isinstance(error, UnicodeError) else str(error).removeprefix("JSON is malformed: ")
        raise Refused(
            "unreadable", f"The message is not JSON: {cause}. Mend the sender, or set input.format."
        ) from None


def mend_json(text: bytes) -> bytes:
    """Python's and many firmwares' encoders write NaN and Infinity, which JSON lacks. They become null."""
    if not any(word in text for word in (b"NaN", b"nan", b"Infinity", b"inf")):
        return text
    return _STRING_OR_NON_FINITE.sub(lambda match: match[1] or b"null", text)


def parse_influx(body: bytes) -> list[dict[str, Any] | Refused]:
    """A document for each line, or why it has none."""
    try:
        text = body.decode()
    except UnicodeError:
        raise Refused("unreadable", "The message is not UTF-8 text. Mend the sender, or set input.format.") from None
    lines = map(str.strip, _LINES.findall(text) if '"' in text else text.split("\n"))
    return [_parse_line(line) for line in lines if line and line[0] != "#"]


def _parse_line(line: str) -> dict[str, Any] | Refused:
    match = _LINE.fullmatch(line)
    if not match:
        return _unknown_syntax(line)
    name, tag_text, field_text, time = match.groups()
    tags, fields = _TAG.findall(tag_text), _FIELD.findall(field_text)
    if "\\" in line:
        name = _unescape(name)
        tags = [(_unescape(key), _unescape(value)) for key, value in tags]
        fields = [(_unescape(key), value) for key, value in fields]
    values = {key: _field_value(value) for key, value in fields}
    return {"name": name, "tags": dict(tags), "fields": values, "timestamp": time and int(time)}


def _field_value(text: str) -> Any:
    if text[0] == '"':
        return _unescape(text[1:-1])
    try:
        return float(text[:-1] if text[-1] in "iu" else text)
    except ValueError:
        return _BOOLEANS.get(text, text)


def _unescape(text: str) -> str:
    return _ESCAPE.sub(r"\1", text)
