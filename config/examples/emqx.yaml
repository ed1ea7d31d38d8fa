# EMQX's Kafka sink, which wraps the device's own JSON.
# Message: {"clientid": "pump-7", "timestamp": 1800000000000, "payload": "{\"flow\": 60.2}"}
# Read as: pump-7: flow
kafka:
  input_topic: emqx
input:
  format: emqx
