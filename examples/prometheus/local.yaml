# Scrapes "fnfleet dev". For separate roles, add each one's --http address.
global: {scrape_interval: 5s, evaluation_interval: 5s}
rule_files: [../../manifests/monitoring/alerts.yaml]
scrape_configs:
  - job_name: fnfleet
    static_configs:
      - targets: ["127.0.0.1:9444"]
