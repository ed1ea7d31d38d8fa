"""Settings of the forecasts, the network and its training."""

from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from streamer.settings.schedule import ScheduleSettings
from streamer.settings.section import Duration, Section

MAX_HORIZON = 96


class Bounds(Section):
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max; swap them")
        return self


def _zone(name: Any) -> Any:
    try:
        return ZoneInfo(name) if isinstance(name, str) else name
    except (KeyError, OSError, ValueError):
        raise ValueError("name a time zone as the tz database does, such as Europe/Berlin") from None


class ForecastSettings(Section):
    horizon: int = Field(1, ge=1, le=MAX_HORIZON)
    """How many steps ahead to forecast."""
    coverage: float = Field(0.9, gt=0, lt=1)
    """The share of readings that should fall inside the band."""
    bounds: dict[str, Bounds] = Field(default_factory=dict)
    """The `min` and `max` that a channel's forecasts keep to, by channel name."""
    timezone: Annotated[ZoneInfo, BeforeValidator(_zone)] = ZoneInfo("UTC")
    """The zone that daily and weekly cycles follow, and that times without an offset are in."""


class NetworkSettings(Section):
    cell: Literal["lstm", "gru", "rnn"] = "lstm"
    """The recurrent cell."""
    layers: int = Field(1, ge=1, le=4)
    """Stacked recurrent layers."""
    units: int = Field(16, ge=4, le=512)
    """Units a layer."""


class TrainingSettings(ScheduleSettings):
    budget: Duration = 120.0
    """The longest that fitting may take in one round."""
    values: int = Field(400_000, ge=1000)
    """The most values (one channel of one reading) that a round holds in memory."""
    streams: int = Field(500, ge=1)
    """The most streams that a round samples."""
    steps: int = Field(1200, ge=1)
    """The most gradient steps in a round."""
    learning_rate: PositiveFloat | Literal["search"] = 0.002
    """The peak learning rate, or `search` to try several."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """Dropout on the recurrent layers' outputs."""
    weight_decay: float = Field(0.01, ge=0)
    """AdamW's weight decay."""
    significance: float = Field(0.05, gt=0, lt=0.5)
    """The p-value under which a candidate counts as better."""
    seed: int = Field(0, ge=0)
    """Seeds sampling and fitting."""
    device: str = "cpu"
    """Where to fit, as torch names it: `cpu`, `cuda`."""
