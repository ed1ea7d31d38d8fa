"""SenML packs, as RFC 8428 resolves them."""

from typing import Any

import msgspec

from streamer.formats.refusals import Refused

RELATIVE_SECONDS = 2**28
"""A smaller time counts from now."""


class _Record(msgspec.Struct, gc=False):
    bn: str | None = None
    bt: float | None = None
    bv: float | None = None
    bs: float | None = None
    n: str = ""
    u: str = ""
    t: float = 0.0
    v: float | None = None
    s: float | None = None
    vb: bool | None = None
    vs: str | None = None


class _Pack(msgspec.Struct, gc=False):
    """msgspec analyses a Struct once, but a bare `list[_Record]` at every call."""

    pack: list[_Record]


_LABELS = frozenset({*_Record.__struct_fields__, "bu", "bver", "vd", "ut"})


def is_pack(items: list[Any]) -> bool:
    first = items[0] if items else None
    return type(first) is dict and ("bn" in first or ("n" in first and _LABELS.issuperset(first)))


def resolve(pack: list[Any]) -> list[tuple[str, float, str, Any]]:
    """The base name, time in seconds, name and value of each record that has a value."""
    try:
        records = msgspec.convert({"pack": pack}, _Pack).pack
    except msgspec.ValidationError as error:
        raise Refused(
            "unreadable", f"The message is not SenML: {error}. Mend the sender, or set input.format."
        ) from None
    name, time, base_value, base_sum = "", 0.0, 0.0, 0.0
    resolved = []
    value: Any
    for record in records:
        if record.bn is not None:
            name = record.bn
        if record.bt is not None:
            time = record.bt
        if record.bv is not None:
            base_value = record.bv
        if record.bs is not None:
            base_sum = record.bs
        if record.v is not None:
            value = base_value + record.v
        elif record.s is not None:
            value = base_sum + record.s
        elif (value := record.vs if record.vb is None else record.vb) is None:
            continue
        # The RFC's own example tells a device's unnamed values apart by their unit.
        resolved.append((name, time + record.t, record.n or record.u or "value", value))
    return resolved
