# prometheus --config.file deploy/prometheus/prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The coordinator lists itself, its workers and its servers.
  - job_name: lockstep
    http_sd_configs:
      - url: http://127.0.0.1:7118/discovery
        refresh_interval: 15s
