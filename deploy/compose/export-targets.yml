# The exporter of compose.yaml and cluster.yaml, for Prometheus.
- targets: ["export:9641"]
