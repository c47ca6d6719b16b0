apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tierlog.name" . }}
  labels: {{- include "tierlog.labels" . | nindent 4 }}
data:
  tierlog.toml: | {{- include "tierlog.settings" . | trim | nindent 4 }}
