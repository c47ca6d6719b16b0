# A broker and its bucket, for one machine. From the repository's root:
#
#   docker compose --file deploy/compose/compose.yaml up --detach --wait
#
# Kafka is at 127.0.0.1:9092, or tierlog:19092 from other containers, and the console at http://127.0.0.1:9640.
# `--profile monitoring` adds Prometheus on port 9090, and Grafana on 3000.
# `--profile mirror` copies the topics of the Kafka at MIRROR_FROM: all, or those that match MIRROR_TOPICS.
# `--profile export` keeps EXPORT_TOPIC as an Iceberg table, in MinIO at s3://tierlog/tables/EXPORT_TOPIC.
# Nothing asks for a login, so the ports are published on loopback only.
name: tierlog

services:
  tierlog:
    image: ${TIERLOG_IMAGE:-tierlog}
    build:
      context: ../..
      dockerfile: deploy/image/Dockerfile
    environment:
      # A write is acknowledged once it is in the bucket.
      TIERLOG_STORAGE__STORAGE_TYPE: minio
      TIERLOG_BUCKET__URL: s3://tierlog/main
      TIERLOG_BUCKET__ENDPOINT: http://minio:9000
      TIERLOG_BUCKET__CREATE: "true"
      TIERLOG_KAFKA__LISTEN: 0.0.0.0:9092,0.0.0.0:19092
      TIERLOG_KAFKA__ADVERTISE: 127.0.0.1:9092,tierlog:19092
      TIERLOG_HTTP__ADVERTISE: tierlog:9640
      TIERLOG_AUTH__ALLOW_ANONYMOUS: "true"
      AWS_ACCESS_KEY_ID: &user ${MINIO_ROOT_USER:-minioadmin}
      AWS_SECRET_ACCESS_KEY: &password ${MINIO_ROOT_PASSWORD:-minioadmin}
    ports: ["127.0.0.1:9092:9092", "127.0.0.1:9640:9640"]
    volumes: ["disk:/var/lib/tierlog"]
    # The broker waits for the bucket by itself. This makes it stop first, while it can still upload its tail.
    depends_on: [minio]
    healthcheck:
      test: [CMD, tierlog, topic, list]
      interval: 5s
      start_period: 1m
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped
    stop_grace_period: 1m

  mirror:
    profiles: [mirror]
    image: ${TIERLOG_IMAGE:-tierlog}
    command: [mirror, run, "--from=${MIRROR_FROM:-}", "--topics=${MIRROR_TOPICS:-.*}"]
    environment:
      TIERLOG_SERVER: http://tierlog:9640
    read_only: true
    cap_drop: [ALL]
    # It ends, and so starts again, if it finds the broker or the source down at its start.
    restart: unless-stopped

  export:
    profiles: [export]
    image: ${TIERLOG_IMAGE:-tierlog}
    entrypoint: [tierlog-export]
    command:
      - ${EXPORT_TOPIC:-}
      - --to=s3://tierlog/tables/${EXPORT_TOPIC:-}
      - --follow
      - --metrics=0.0.0.0:9641
    environment:
      TIERLOG_BUCKET__URL: s3://tierlog/main
      TIERLOG_BUCKET__ENDPOINT: http://minio:9000
      AWS_ACCESS_KEY_ID: *user
      AWS_SECRET_ACCESS_KEY: *password
      # The image's volume, which is the one place that it can write to.
      TMPDIR: /var/lib/tierlog
    read_only: true
    cap_drop: [ALL]
    # It ends, and so starts again, while the topic does not exist.
    restart: unless-stopped

  minio:
    image: ${MINIO_IMAGE:-minio/minio:RELEASE.2025-01-20T14-49-07Z}
    command: [server, /data]
    environment:
      MINIO_ROOT_USER: *user
      MINIO_ROOT_PASSWORD: *password
      MINIO_UPDATE: "off"
    volumes: ["bucket:/data"]
    restart: unless-stopped

  prometheus:
    profiles: [monitoring]
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v2.53.0}
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ../monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/targets.yml:/etc/prometheus/targets.yml:ro
      # Only with EXPORT_TOPIC has it the name that Prometheus reads, so an exporter that nobody wanted is not "down".
      - ./export-targets.yml:/etc/prometheus/export-targets${EXPORT_TOPIC:+.yml}:ro
      - ../monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
    restart: unless-stopped

  grafana:
    profiles: [monitoring]
    image: ${GRAFANA_IMAGE:-grafana/grafana:11.1.0}
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/tierlog.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ../monitoring/dashboard.json:/etc/grafana/tierlog.json:ro
    restart: unless-stopped

volumes:
  disk:
  bucket:
