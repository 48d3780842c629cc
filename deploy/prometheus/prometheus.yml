global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: evald
    static_configs:
      - targets: ["evald:9853"]
    dns_sd_configs: # the nodes of the Compose profile `cluster`, if it runs
      - {names: [node], type: A, port: 9853}
