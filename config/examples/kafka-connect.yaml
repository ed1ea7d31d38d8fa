# Kafka Connect's JsonConverter, with schemas enabled.
# Message: {"schema": {"type": "struct"}, "payload": {"sensor_id": "pump-7", "timestamp": 1800000000000, "flow": 60.2}}
# Read as: pump-7: flow
kafka:
  input_topic: sensors
input:
  format: connect
