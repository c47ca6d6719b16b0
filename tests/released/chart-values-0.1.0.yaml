image:
  repository: tierlog
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []
replicas: 1
settings:
  bucket:
    url: ""
  storage:
    durability: bucket
  auth:
    allow_anonymous: false
  cluster:
    etcd: []
  log:
    format: json
secrets:
  bucket: ""
  cluster: ""
  users: ""
  tls: ""
serviceAccount:
  create: true
  name: ""
  annotations: {}
external:
  advertise: ""
  type: LoadBalancer
  port: 9094
  nodePort: null
  annotations: {}
persistence:
  enabled: false
  size: 30Gi
  storageClass: ""
disruptionBudget:
  maxUnavailable: 1
serviceMonitor:
  enabled: false
  labels: {}
  endpoint: {}
resources:
  requests: { cpu: 500m, memory: 1Gi }
clusterDomain: cluster.local
env: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
