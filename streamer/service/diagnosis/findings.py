"""What a check has to say."""

from typing import Literal

import msgspec


class Finding(msgspec.Struct, frozen=True):
    subject: Literal["settings", "kafka", "topics", "permissions", "redis", "sample"]
    level: Literal["ok", "warning", "failed"]
    text: str


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
