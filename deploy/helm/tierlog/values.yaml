image:
  # Build deploy/image/Dockerfile, and push it to a registry of your own.
  repository: tierlog
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# More than one needs settings.cluster.etcd. Before you lower it, drain the broker with the highest number.
replicas: 1

# Any setting of docs/configuration.md, by section. The chart sets the listeners and the paths.
settings:
  bucket:
    # Required: s3://bucket/prefix, gs://bucket/prefix or az://container/prefix.
    url: ""
  storage:
    # A pod can lose its disk at any time, and only this level then loses nothing. docs/cost.md has its price.
    durability: bucket
  auth:
    # Either this, or a way to log in: secrets.users, secrets.jwks, oauth_jwks with a URL, or tls.client_ca.
    allow_anonymous: false
    # For an audit log, add audit_log: "-". Its lines then go to the pod's log.
  cluster:
    # With the URLs of an etcd of your own the brokers are a cluster, which needs Kubernetes 1.28.
    etcd: []
  log:
    format: json

# The names of Secrets that you create.
secrets:
  # Its entries become variables: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. A role needs none.
  bucket: ""
  # Its entries become variables: TIERLOG_CLUSTER__SECRET, and TIERLOG_CLUSTER__ETCD_PASSWORD if etcd has users.
  cluster: ""
  # Has users.toml, made by `tierlog user add`. A change needs no restart.
  users: ""
  # Of type kubernetes.io/tls. It must name the Service and each pod's own address.
  tls: ""
  # Has CA files, which appear in /run/tierlog/ca/ of every pod. Name them in the settings bucket.ca_file,
  # cluster.ca_file, cluster.etcd_ca_file, tls.client_ca, auth.oauth_ca_file or schemas.registry_ca_file.
  ca: ""
  # Has jwks.json, the keys of an issuer of tokens. A change needs no restart.
  jwks: ""
  # Its entries become variables: TIERLOG_SCHEMAS__REGISTRY_USER and TIERLOG_SCHEMAS__REGISTRY_PASSWORD.
  schemas: ""
  # Of type kubernetes.io/tls: the client certificate for an etcd that demands one.
  etcdClient: ""

serviceAccount:
  create: true
  # The release's full name if empty.
  name: ""
  # For a role: {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/tierlog"}
  annotations: {}

# A second Kafka listener, for clients outside Kubernetes. Each pod gets a Service for it.
external:
  # The host:port at which they reach that, which turns it on. $(POD_NAME) stands for the pod's name, and
  # $(POD_INDEX) for its number.
  advertise: ""
  type: LoadBalancer
  port: 9094
  # The first pod's. The others count up from it.
  nodePort: null
  annotations: {}

# Without it the disk is an emptyDir, and a new pod carries on from the bucket.
persistence:
  enabled: false
  # For each log that a broker leads, allow storage.local_size (10 GiB) and three segments (1 GiB each). After a
  # failover it leads two.
  size: 30Gi
  storageClass: ""

# What a pod without persistence requests for its emptyDir: the same, for one log. An idle broker takes 1.5 GiB. On
# small nodes, lower it together with settings.storage.local_size.
ephemeralStorage: 13Gi

# 1 lets a drain move one broker at a time, and 0 makes it wait until you delete the pod.
disruptionBudget:
  maxUnavailable: 1

# For the Prometheus operator. It covers the brokers, which also give the mirrors' lag, and the exporters.
serviceMonitor:
  enabled: false
  labels: {}
  # More fields for the brokers' endpoint, such as basicAuth and tlsConfig.
  endpoint: {}

resources:
  # The log is read through the page cache, which a memory limit would count.
  requests: { cpu: 500m, memory: 1Gi }

clusterDomain: cluster.local
env: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
# If empty, brokers prefer to be on different nodes.
affinity: {}

# The label that names a zone. Pods are spread over its values, and a pod that has the label takes its value as
# cluster.zone, so that followers are in other zones than their leaders. Kubernetes 1.35 copies it from the node to
# the pod; an older one needs an admission webhook for that. Empty turns both off.
zoneLabel: topology.kubernetes.io/zone
# In place of that spread.
topologySpreadConstraints: []

# More volumes, and where the broker's container mounts them.
extraVolumes: []
extraVolumeMounts: []

# Each mirror, each exporter and the backup has a pod of its own. Of the values above they get only image, secrets.ca
# and what their own comments name. Each also takes these, which mean what they do for the brokers:
#
#   serviceAccount (name, annotations), resources, env, podAnnotations, podLabels, nodeSelector, tolerations,
#   affinity, extraVolumes, extraVolumeMounts

# Copies of topics from Kafka or another tierlog, by a name of your choice. docs/mirror.md has the options.
mirrors: {}
#   kafka:
#     # Unless client.properties has bootstrap.servers.
#     from: kafka.example.com:9092
#     topics: orders|events-.*
#     # If the brokers have a private CA, add --ca-file=/run/tierlog/ca/NAME.
#     args: [--topic-config=retention.ms=365d]
#     secrets:
#       # Its entries become variables: TIERLOG_USER and TIERLOG_PASSWORD, of an admin of these brokers.
#       login: ""
#       # Has client.properties and the files that it names, which appear in /run/tierlog/source/.
#       source: ""

# Tables that follow topics, by a name of your choice. docs/export.md has the options. They get settings.bucket,
# settings.schemas and secrets.schemas, and request 4Gi of ephemeral storage: 2 GiB for --commit-size, and the rest
# for what one log has not archived yet. In a cluster, add a segment (1 GiB) for each further broker.
exporters: {}
#   orders:
#     topic: orders
#     to: s3://example-lake/orders
#     args: [--catalog=https://catalog.example.com, --table=shop.orders]
#     # A role with deploy/aws/export-policy.json.
#     serviceAccount:
#       annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/tierlog-export"}
#     secrets:
#       # In place of a role, as for the brokers.
#       bucket: ""
#       # Its entries become variables: TIERLOG_CATALOG_TOKEN or TIERLOG_CATALOG_CREDENTIAL.
#       catalog: ""

# Runs `tierlog backup` on a schedule. It gets settings.bucket, and needs deploy/aws/backup-policy.json.
backup:
  # Where the copy is, which turns it on: s3://example-backups/main.
  to: ""
  schedule: "17 * * * *"
  # Such as --to-set=bucket.region=eu-west-1 or, if a cluster has a private CA, --ca-file=/run/tierlog/ca/NAME.
  args: []
  secrets:
    # In place of a role, as for the brokers.
    bucket: ""
    # Only a cluster needs it. Its entries become variables: TIERLOG_USER and TIERLOG_PASSWORD, of an admin.
    login: ""
