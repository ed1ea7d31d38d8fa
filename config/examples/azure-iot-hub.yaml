# Azure IoT Hub, through its Kafka Connect source.
# Message: {"deviceId": "pump-7", "enqueuedTime": "2026-03-01T08:00:00Z", "content": "{\"flow\": 60.2}"}
# Read as: pump-7: flow
kafka:
  input_topic: iothub
input:
  format: azure
