# ThingsBoard telemetry. The device's name is the record's key.
# Message: {"ts": 1800000000000, "values": {"flow": 60.2}}
# Read as: key: flow
kafka:
  input_topic: telemetry
input:
  format: thingsboard
  stream: record.key
