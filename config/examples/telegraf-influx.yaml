# Telegraf's Kafka output as it comes: Influx line protocol.
# Message: cpu,host=web1 usage_user=12.5,usage_guest=0 1800000000000000000
# Read as: cpu,host=web1: usage_user
kafka:
  input_topic: telegraf
input:
  format: influx
  exclude: ["*guest*"]
