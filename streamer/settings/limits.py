"""What streamer refuses, and when it forgets."""

from pydantic import Field

from streamer.settings.section import Duration, Section


class LimitSettings(Section):
    message_bytes: int = Field(1_048_576, ge=64)
    """The largest message that is read."""
    nesting: int = Field(16, ge=1, le=200)
    """The deepest nesting in a message."""
    channels: int = Field(256, ge=1, le=4096)
    """The most channels in one stream."""
    series: int = Field(1_000_000, ge=1)
    """The most series in one partition."""
    idle: Duration = 30 * 86400.0
    """A stream expires after this long without a reading, or after 10 of its cadences if that is longer."""
    idle_after_one: Duration = 8 * 86400.0
    """A stream that has sent only once expires after this long."""
