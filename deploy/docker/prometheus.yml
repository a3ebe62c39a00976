# For a cluster with credentials.
global: {scrape_interval: 15s, evaluation_interval: 15s}
rule_files: [alerts.yml]

scrape_configs:
  - job_name: lockstep
    scheme: https
    authorization: {type: Bearer, credentials_file: /run/secrets/prometheus}
    tls_config: {ca_file: /run/secrets/authority, server_name: lockstep}
    http_sd_configs:
      - url: https://coordinator:7118/discovery
        refresh_interval: 15s
        authorization: {type: Bearer, credentials_file: /run/secrets/prometheus}
        tls_config: {ca_file: /run/secrets/authority, server_name: lockstep}
