"""Forecasts for live sensor streams."""

import importlib
from typing import TYPE_CHECKING, Any

from streamer.errors import StreamerError

if TYPE_CHECKING:
    from streamer.forecaster import Forecaster

__all__ = ["Forecaster", "StreamerError"]


def __getattr__(name: str) -> Any:
    # It imports torch, which `streamer --help` must not wait for.
    if name == "Forecaster":
        return importlib.import_module("streamer.forecaster").Forecaster
    raise AttributeError(f"module 'streamer' has no attribute {name!r}")
