# LoRaWAN uplinks from ChirpStack, with a codec.
# Message: {"deviceInfo": {"devEui": "a840410001"}, "time": "2026-03-01T08:00:00Z", "object": {"moisture": 31}}
# Read as: a840410001: moisture
kafka:
  input_topic: chirpstack
input:
  format: chirpstack
