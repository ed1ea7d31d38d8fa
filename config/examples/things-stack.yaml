# LoRaWAN uplinks from The Things Stack, with a payload formatter.
# Message: {"end_device_ids": {"device_id": "soil-3"}, "received_at": "2026-03-01T08:00:00Z", "uplink_message": {"decoded_payload": {"moisture": 31}}}
# Read as: soil-3: moisture
kafka:
  input_topic: uplinks
input:
  format: things_stack
