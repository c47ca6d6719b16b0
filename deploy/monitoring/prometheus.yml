global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The alerts and the dashboard look for this job's name.
  - job_name: tierlog
    static_configs:
      - targets: ["tierlog:9640"]
    # For a broker with users and TLS:
    # basic_auth: {username: prometheus, password_file: /etc/prometheus/tierlog-password}
    # scheme: https
