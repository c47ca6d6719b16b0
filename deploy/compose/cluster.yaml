# Three brokers, etcd and their bucket, for one machine. From the repository's root:
#
#   docker compose --file deploy/compose/cluster.yaml up --detach --wait
#
# Broker N has Kafka at 127.0.0.1:909N, or broker-N:19092 from other containers, and a console at http://127.0.0.1:964N.
# `--profile monitoring` adds Prometheus on port 9090, and Grafana on 3000.
# `--profile mirror` and `--profile export` are as in compose.yaml.
# Nothing asks for a login, so the ports are published on loopback only.
name: tierlog-cluster

x-settings: &settings
  # A write is acknowledged once a second broker has it.
  TIERLOG_STORAGE__DURABILITY: replica
  TIERLOG_CLUSTER__FOLLOWERS: "1"
  TIERLOG_CLUSTER__ETCD: http://etcd:2379
  TIERLOG_CLUSTER__LISTEN: 0.0.0.0:9650
  TIERLOG_BUCKET__URL: s3://tierlog/cluster
  TIERLOG_BUCKET__ENDPOINT: http://minio:9000
  TIERLOG_BUCKET__CREATE: "true"
  TIERLOG_KAFKA__LISTEN: 0.0.0.0:9092,0.0.0.0:19092
  TIERLOG_AUTH__ALLOW_ANONYMOUS: "true"
  AWS_ACCESS_KEY_ID: ${MINIO_ROOT_USER:-minioadmin}
  AWS_SECRET_ACCESS_KEY: ${MINIO_ROOT_PASSWORD:-minioadmin}

x-broker: &broker
  image: ${TIERLOG_IMAGE:-tierlog}
  depends_on: [minio, etcd]
  healthcheck:
    test: [CMD, tierlog, topic, list]
    interval: 5s
    start_period: 1m
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 1m

services:
  broker-1:
    <<: *broker
    build:
      context: ../..
      dockerfile: deploy/image/Dockerfile
    # Other brokers reach it by this name.
    hostname: broker-1
    environment:
      <<: *settings
      TIERLOG_CLUSTER__NODE_ID: "1"
      TIERLOG_KAFKA__ADVERTISE: 127.0.0.1:9091,broker-1:19092
    ports: ["127.0.0.1:9091:9092", "127.0.0.1:9641:9640"]
    volumes: ["disk-1:/var/lib/tierlog"]

  broker-2:
    <<: *broker
    pull_policy: never
    hostname: broker-2
    environment:
      <<: *settings
      TIERLOG_CLUSTER__NODE_ID: "2"
      TIERLOG_KAFKA__ADVERTISE: 127.0.0.1:9092,broker-2:19092
    ports: ["127.0.0.1:9092:9092", "127.0.0.1:9642:9640"]
    volumes: ["disk-2:/var/lib/tierlog"]

  broker-3:
    <<: *broker
    pull_policy: never
    hostname: broker-3
    environment:
      <<: *settings
      TIERLOG_CLUSTER__NODE_ID: "3"
      TIERLOG_KAFKA__ADVERTISE: 127.0.0.1:9093,broker-3:19092
    ports: ["127.0.0.1:9093:9092", "127.0.0.1:9643:9640"]
    volumes: ["disk-3:/var/lib/tierlog"]

  etcd:
    image: ${ETCD_IMAGE:-rancher/mirrored-coreos-etcd:v3.5.12}
    environment:
      ETCD_DATA_DIR: /data
      ETCD_LISTEN_CLIENT_URLS: http://0.0.0.0:2379
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd:2379
    volumes: ["etcd:/data"]
    restart: unless-stopped

  mirror:
    extends: { file: compose.yaml, service: mirror }
    environment:
      TIERLOG_SERVER: http://broker-1:9640

  export:
    extends: { file: compose.yaml, service: export }
    environment:
      TIERLOG_BUCKET__URL: s3://tierlog/cluster

  minio:
    extends: { file: compose.yaml, service: minio }

  prometheus:
    extends: { file: compose.yaml, service: prometheus }
    volumes: ["./cluster-targets.yml:/etc/prometheus/targets.yml:ro"]

  grafana:
    extends: { file: compose.yaml, service: grafana }

volumes:
  disk-1:
  disk-2:
  disk-3:
  etcd:
  bucket:
