# Telegraf with data_format = "json".
# Message: {"name": "mem", "tags": {"host": "web1"}, "fields": {"used_percent": 61.2}, "timestamp": 1800000000}
# Read as: mem,host=web1: used_percent
kafka:
  input_topic: telegraf
input:
  format: telegraf
