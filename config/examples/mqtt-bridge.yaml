# A bridge that sends a bare number, keyed by its MQTT topic.
# Message: 21.4
# Read as: key: value
kafka:
  input_topic: mqtt
input:
  format: number
  stream: record.key
