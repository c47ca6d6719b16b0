global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The alerts and the dashboard look for these jobs' names.
  - job_name: tierlog
    file_sd_configs:
      - files: [targets.yml]
    # For a broker with users and TLS:
    # basic_auth: {username: prometheus, password_file: /etc/prometheus/tierlog-password}
    # scheme: https
  - job_name: tierlog-export
    file_sd_configs:
      - files: [export-targets.yml]
