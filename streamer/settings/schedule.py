"""When the trainer runs, and on how much."""

from pydantic import Field

from streamer.settings.section import Duration, DurationOrOff, Section


class ScheduleSettings(Section):
    every: DurationOrOff = 900.0
    """Time between retrains, or `off`."""
    first_after: Duration = 30.0
    """How long a worker serves before it may start a retrain, such as a new group's first."""
    skill_drop: float = Field(0.1, gt=0)
    """A retrain comes early when live skill falls this far below its best since the last one."""
    records: int = Field(5_000_000, ge=1)
    """The most records of the topics' history that a round reads to draw its sample."""
    grace: Duration = 600.0
    """How long past `budget` a trainer may run before it counts as hung and is killed."""
