"""What every section of the settings is built from."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Section(BaseModel):
    """A group of settings. The string under a field is its description."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        validate_default=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)?", value.strip().lower())
    if not match:
        raise ValueError("write a duration as a number and one of ms, s, m, h or d, such as 15m")
    return float(match[1]) * _SECONDS[match[2] or "s"]


def _none_when_off(value: Any) -> Any:
    return None if str(value).lower() in ("off", "false") else value


def _split_commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


Duration = Annotated[float, BeforeValidator(_seconds), Field(gt=0)]
"""Seconds, written as `250ms`, `15m` or a bare number."""
DurationOrOff = Annotated[Duration | None, BeforeValidator(_none_when_off)]
Names = Annotated[tuple[str, ...], BeforeValidator(_split_commas)]
"""A list, or one string with commas."""
