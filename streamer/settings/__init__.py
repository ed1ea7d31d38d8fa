"""Every setting, with its default."""

from pydantic import Field

from streamer.settings.inputs import InputSettings
from streamer.settings.learning import ForecastSettings, NetworkSettings, TrainingSettings
from streamer.settings.limits import LimitSettings
from streamer.settings.monitoring import HttpSettings, MonitoringSettings
from streamer.settings.section import Section
from streamer.settings.servers import RedisSettings
from streamer.settings.serving import KafkaSettings, StateSettings


class Settings(Section):
    kafka: KafkaSettings = Field(default_factory=KafkaSettings)
    redis: RedisSettings = Field(default_factory=RedisSettings)
    input: InputSettings = Field(default_factory=InputSettings)
    forecast: ForecastSettings = Field(default_factory=ForecastSettings)
    network: NetworkSettings = Field(default_factory=NetworkSettings)
    training: TrainingSettings = Field(default_factory=TrainingSettings)
    state: StateSettings = Field(default_factory=StateSettings)
    limits: LimitSettings = Field(default_factory=LimitSettings)
    http: HttpSettings = Field(default_factory=HttpSettings)
    monitoring: MonitoringSettings = Field(default_factory=MonitoringSettings)
