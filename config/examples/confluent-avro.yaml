# Avro with a schema registry, on a cluster that wants an API key. Put the secrets in the environment:
#   STREAMER_KAFKA__SASL__PASSWORD and STREAMER_INPUT__SCHEMA_REGISTRY__PASSWORD
kafka:
  bootstrap_servers: broker.example.com:9092
  input_topic: sensors
  sasl: {mechanism: PLAIN, username: CLUSTER_API_KEY}
input:
  format: confluent
  schema_registry: {url: "https://registry.example.com", username: REGISTRY_API_KEY}
