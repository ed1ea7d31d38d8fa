"""Many JSON messages at once, from templates whose blanks are filled by compiled code.

orjson spells every number and string, a whole column in a call. What is left is to move bytes, with no Python object
for a value.
"""

from collections.abc import Sequence

import numpy as np
import orjson
from numpy.typing import NDArray

from streamer.forecasting.columns import Floats, Ints
from streamer.forecasting.compiling import kernel

STRING, INTEGER, FLOAT, SKIP_INTEGER = "\x01", "\x02", "\x03", "\x04"
"""Blanks. JSON never holds these bytes unescaped."""

_Bytes = NDArray[np.uint8]
_COMMA, _QUOTE, _BACKSLASH = map(ord, ',"\\')


def quoted(text: str) -> str:
    return orjson.dumps(text).decode()


def fill(
    heads: Sequence[str],
    head: Ints,
    entries: Sequence[str],
    entry: Ints,
    counts: Ints,
    tail: str,
    strings: list[str],
    integers: Ints,
    floats: Floats,
) -> list[bytes]:
    """Message i is `heads[head[i]]`, the next `counts[i]` of `entries[entry]` with commas between, and `tail`.

    Each blank takes the next of the `strings`, `integers` or `floats`. NaN is written as null.
    """
    templates = [f"{text}\0".encode() for text in (f"{tail}\n", *heads, *entries)]
    sizes = np.array([0, *map(len, templates)])
    places, sizes = sizes.cumsum(), sizes[1:]
    columns = [_spell(strings), _spell(integers.ravel()), _spell(floats.ravel())]
    head, entry = head + 1, entry + (1 + len(heads))
    room = sizes[0] * len(head) + sizes[head].sum() + sizes[entry].sum() + sum(map(len, columns))
    out = np.empty(room, np.uint8)
    size = _fill(out, np.frombuffer(b"".join(templates), np.uint8), places, head, entry, counts, *columns)
    return out[: size - 1].tobytes().split(b"\n") if size else []


def _spell(column: object) -> _Bytes:
    """Its items, each followed by a comma."""
    text = bytearray(orjson.dumps(column, option=orjson.OPT_SERIALIZE_NUMPY))
    text[-1] = _COMMA
    return np.frombuffer(text, np.uint8, offset=1)


@kernel
def _fill(
    out: _Bytes,
    templates: _Bytes,
    places: Ints,
    head: Ints,
    entry: Ints,
    counts: Ints,
    strings: _Bytes,
    integers: _Bytes,
    floats: _Bytes,
) -> int:
    # Unsigned indexes spare every access a test for negative ones.
    one = np.uint64(1)
    size = string = integer = number = np.uint64(0)
    next_entry = 0
    for message in range(len(head)):
        count = counts[message]
        for part in range(-1, count + 1):
            template = head[message] if part < 0 else 0 if part == count else entry[next_entry + part]
            if 0 < part < count:
                out[size] = _COMMA
                size += one
            at = np.uint64(places[template])
            while templates[at]:
                byte = templates[at]
                at += one
                if byte > 4:
                    out[size] = byte
                    size += one
                elif byte == 3:
                    while floats[number] != _COMMA:
                        out[size] = floats[number]
                        size, number = size + one, number + one
                    number += one
                elif byte == 1:
                    inside, escaped = False, False
                    while inside or strings[string] != _COMMA:
                        letter = strings[string]
                        out[size] = letter
                        inside ^= letter == _QUOTE and not escaped
                        escaped = letter == _BACKSLASH and not escaped
                        size, string = size + one, string + one
                    string += one
                else:
                    while integers[integer] != _COMMA:
                        out[size] = integers[integer]
                        size, integer = size + np.uint64(byte == 2), integer + one
                    integer += one
        next_entry += count
    return int(size)
