# Home Assistant's Apache Kafka integration.
# Message: {"entity_id": "sensor.hall", "state": "21.4", "last_updated": "2026-03-01T08:00:00+00:00"}
# Read as: sensor.hall: state
kafka:
  input_topic: home_assistant
input:
  format: home_assistant
forecast:
  timezone: Europe/Berlin
