# Give each consumer group a job of its own: the alerts and the dashboard take one job as one fleet.
global:
  scrape_interval: 5s
  evaluation_interval: 30s

rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: streamer
    # Finds every worker behind the name, however many replicas there are.
    # For fixed hosts, use instead:  static_configs: [{targets: ["localhost:9464"]}]
    dns_sd_configs:
      - names: [streamer]
        type: A
        port: 9464
        refresh_interval: 10s
