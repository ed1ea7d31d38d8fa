"""Influx line protocol, as documents in the form of Telegraf's JSON."""

import re
from typing import Any

import msgspec

from streamer.formats.refusals import Refused
from streamer.formats.syntax import unknown_syntax

_ESCAPED = r"(?:[^\\{}]|\\.)++"
_KEY = _ESCAPED.format(" ,=")
_VALUE = r'"(?:[^"\\]|\\.)*+"|[^ ,"]++'
_LINE = re.compile(
    rf"({_ESCAPED.format(' ,')})((?:,{_KEY}={_KEY})*+) ++((?:{_KEY}=(?:{_VALUE}),?)++)(?: ++(-?[0-9]{{1,19}}))?"
)
_TAG = re.compile(rf",({_KEY})=({_KEY})")
_FIELD = re.compile(rf"({_KEY})=({_VALUE}),?")
_LINES = re.compile(r'(?:="(?:[^"\\]|\\.)*+"|[^\n])++')
_ESCAPE = re.compile(r'\\([ ,="\\])')
_BOOLEANS = {"t": True, "T": True, "f": False, "F": False}
_decode_json = msgspec.json.Decoder().decode


def split_lines(body: bytes) -> list[str]:
    try:
        text = body.decode().strip()
    except UnicodeError:
        raise Refused("unreadable", "The message is not UTF-8 text. Mend the sender, or set input.format.") from None
    if "\n" not in text and not text.startswith("#"):
        return [text]
    lines = map(str.strip, _LINES.findall(text) if '"' in text else text.split("\n"))
    return [line for line in lines if line and line[0] != "#"]


def parse_line(line: str) -> dict[str, Any]:
    if '"' not in line and "\\" not in line:
        # A line of plain numbers is a few replacements from JSON, whose parser is ten times as fast as the patterns.
        try:
            series, fields, time = line.split(" ")
            name, _, tags = series.partition(",")
            tags = tags and '"' + tags.replace(",", '","').replace("=", '":"') + '"'
            fields = f"{fields},".replace("i,", ",").replace(",", ',"').replace("=", '":')[:-2]
            if time.isdigit():
                return _decode_json(f'{{"name":"{name}","tags":{{{tags}}},"fields":{{"{fields}}},"timestamp":{time}}}')
        except (ValueError, msgspec.DecodeError, RecursionError):
            pass
    return _parse_any_line(line)


def _parse_any_line(line: str) -> dict[str, Any]:
    match = _LINE.fullmatch(line)
    if not match:
        raise unknown_syntax(line)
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
        return text[1:-1]
    try:
        return float(text[:-1] if text[-1] in "iu" else text)
    except ValueError:
        return _BOOLEANS.get(text, text)


def _unescape(text: str) -> str:
    return _ESCAPE.sub(r"\1", text)
