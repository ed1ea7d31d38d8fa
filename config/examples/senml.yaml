# SenML packs (RFC 8428), as JSON.
# Message: [{"bn": "pump-7", "bt": 1800000000, "n": "flow", "v": 60.2}]
# Read as: pump-7: flow
kafka:
  input_topic: senml
input:
  format: senml
