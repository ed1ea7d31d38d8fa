"""Settings of metrics, health checks and logs."""

from typing import Literal

from pydantic import Field

from streamer.settings.section import Duration, Names, Section


class HttpSettings(Section):
    host: str = "127.0.0.1"
    """Where `/metrics`, `/healthz` and `/readyz` listen."""
    port: int = Field(9464, ge=0, le=65535)
    """Their port; 0 takes any free one."""


class MonitoringSettings(Section):
    streams: Names = Field((), max_length=50)
    """Up to 50 streams whose value, forecast and band are exported as metrics."""
    window: Duration = 300.0
    """How far back live skill, coverage and anomaly rate look. A slow fleet's look back further, over 1,000 values."""
    stuck_after: Duration = 120.0
    """`/healthz` fails when the serving loop has not turned for this long."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severe lines that are logged."""
    log_format: Literal["auto", "console", "json"] = "auto"
    """`auto` is `console` on a terminal and `json` elsewhere."""
