# The settings that most deployments look at, each at its default. docs/settings.md lists them all.
#   streamer check --config config/streamer.yaml
#   streamer run --config config/streamer.yaml

kafka:
  bootstrap_servers: localhost:9092
  # Workers of one group share the partitions. It also prefixes every Redis key.
  group: streamer
  input_topic: readings # or a list
  output_topic: forecasts
  dead_letter_topic: readings.dead
  # A new group primes on what the topic holds and forecasts what comes next. `earliest` forecasts all of it.
  start: latest
  # `at_least_once` has lower latency and needs no transactions, but may repeat a forecast after a crash.
  delivery: exactly_once

redis:
  # Put a password in the environment, as STREAMER_REDIS__PASSWORD, or name a password_file.
  url: redis://localhost:6379/0

# Common JSON needs nothing here. config/examples has other sources, and `streamer check` shows how yours is read.
input:
  format: auto
  stream: [] # the fields that name a stream, such as [site, device]
  exclude: [] # numbers that are not worth forecasting, such as [sequence, "debug.*"]
  missing: [] # values that mean "no reading", such as [-9999]

forecast:
  horizon: 1 # steps ahead, up to 96
  coverage: 0.9 # the share of readings that should fall inside the band
  timezone: UTC # where the sensors are, so that daily cycles follow daylight saving
  bounds: {} # such as {humidity: {min: 0, max: 100}}

training:
  every: 15m # or off
  budget: 2m # the longest that fitting may take

state:
  checkpoint_every: 5s
  history_files: [] # earlier readings to prime on, where the topic is short

http:
  # /metrics, /healthz and /readyz. Use 0.0.0.0 for a Prometheus on another machine.
  host: 127.0.0.1
  port: 9464

monitoring:
  streams: [] # up to 50 streams to draw in Grafana
  log_level: info
