"""Which syntax a message is in, and JSON and bare values parsed."""

import re
from typing import Any

import msgspec

from streamer.formats.refusals import TOO_DEEP, Refused, quote
from streamer.formats.scalars import SWITCHES, is_numeral

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_BARE_WORDS = frozenset({*SWITCHES, "nan", "null", "none", "unavailable", "unknown"})
_decode_json = msgspec.json.Decoder().decode
_STRING_OR_NON_FINITE = re.compile(rb'("(?:[^"\\]|\\.)*+"?)|-?\b(?:NaN|nan|Infinity|inf)\b', re.DOTALL)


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
        raise unknown_syntax(body)
    return word


def unknown_syntax(text: str | bytes) -> Refused:
    detail = f"{quote(text)} is not JSON, a number or Influx line protocol. Mend the sender, or set input.format."
    return Refused("unreadable", detail)


def parse_json_column(texts: list[Any]) -> list[Any] | None:
    """The documents, if all are strict JSON."""
    try:
        return list(map(_decode_json, texts))
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


def parse_json(text: bytes) -> Any:
    if documents := parse_json_column([text]):
        return documents[0]
    try:
        return _decode_json(mend_json(text).removeprefix(_BYTE_ORDER_MARK).rstrip(b"\0"))
    except RecursionError:
        raise Refused(*TOO_DEEP) from None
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
