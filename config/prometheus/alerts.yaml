# Each alert has an entry in docs/runbook.md, and a quiet and a firing case in tests/operations/test_alerts.py.
groups:
  - name: streamer
    rules:
      - alert: StreamerDown
        expr: up{job=~"streamer.*"} == 0 or absent(up{job=~"streamer.*"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A worker is not answering scrapes, or there is none.
          runbook: docs/runbook.md#streamerdown

      - alert: StreamerNotReady
        expr: streamer_ready == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: A worker has been waiting or restoring for 10 minutes.
          runbook: docs/runbook.md#streamernotready

      - alert: StreamerStalled
        expr: |
          sum by (job, instance) (streamer_lag_records) > 0
          and sum by (job, instance) (rate(streamer_readings_total[2m])) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Readings are waiting and none is being answered.
          runbook: docs/runbook.md#streamerstalled

      - alert: StreamerInputStopped
        expr: |
          sum by (job) (rate(streamer_readings_total[10m])) == 0
          and sum by (job) (rate(streamer_readings_total[1d])) > 0.1
          unless sum by (job) (streamer_lag_records) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A busy input has gone silent.
          runbook: docs/runbook.md#streamerinputstopped

      - alert: StreamerLagging
        expr: |
          sum by (job, instance) (streamer_lag_records)
          / (sum by (job, instance) (rate(streamer_readings_total[5m])) > 0) > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Forecasts are over a minute behind their readings.
          runbook: docs/runbook.md#streamerlagging

      - alert: StreamerDeadLetters
        expr: |
          sum by (job) (rate(streamer_readings_total{outcome="dead_letter"}[10m]))
          / sum by (job) (rate(streamer_readings_total[10m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of readings are being refused.
          runbook: docs/runbook.md#streamerdeadletters

      - alert: StreamerReadingsAgedOut
        expr: |
          increase(streamer_records_aged_out_total[1h]) > 0
          or (streamer_records_aged_out_total > 0 unless streamer_records_aged_out_total offset 1h)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Kafka deleted readings before they were forecast.
          runbook: docs/runbook.md#streamerreadingsagedout

      - alert: StreamerRedisDown
        expr: streamer_redis_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Redis is not answering. Forecasts go on, but state is not being saved.
          runbook: docs/runbook.md#streamerredisdown

      - alert: StreamerCheckpointStale
        expr: streamer_checkpoint_age_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Changes have gone unsaved for over 15 minutes.
          runbook: docs/runbook.md#streamercheckpointstale

      - alert: StreamerNearSeriesLimit
        expr: streamer_series_limit_used_ratio > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A partition is within 10% of limits.series.
          runbook: docs/runbook.md#streamernearserieslimit

      - alert: StreamerWorseThanLastValue
        expr: streamer_skill_ratio < -0.05
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Repeating the last value would be more accurate than the forecasts.
          runbook: docs/runbook.md#streamerworsethanlastvalue

      - alert: StreamerCoverageOff
        expr: abs(streamer_coverage_ratio - streamer_coverage_target_ratio) > 0.07
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Bands hold more or fewer readings than forecast.coverage promises.
          runbook: docs/runbook.md#streamercoverageoff

      - alert: StreamerRetrainingFailing
        expr: |
          sum by (job) (increase(streamer_retrains_total{verdict="failed"}[1h])) > 0
          unless sum by (job) (increase(streamer_retrains_total{verdict!="failed"}[1h])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Every training round in the last hour has failed.
          runbook: docs/runbook.md#streamerretrainingfailing
