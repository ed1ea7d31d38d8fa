"""Settings of metrics, health checks and logs."""

from pydantic import Field

from streamer.settings.section import Section


class HttpSettings(Section):
    host: str = "127.0.0.1"
    """Where `/metrics`, `/healthz` and `/readyz` listen."""
    port: int = Field(9464, ge=0, le=65535)
    """Their port."""


class MonitoringSettings(Section):
    """Metrics and logs."""
