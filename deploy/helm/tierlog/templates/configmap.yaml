apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tierlog.name" . }}
  labels: {{- include "tierlog.labels" . | nindent 4 }}
data:
  tierlog.toml: | {{- include "tierlog.settings" . | trim | nindent 4 }}
  {{- if .Values.exporters }}
  export.toml: | {{- include "tierlog.exportSettings" . | trim | nindent 4 }}
  {{- end }}
  {{- if (.Values.backup).to }}
  backup.toml: | {{- include "tierlog.backupSettings" . | trim | nindent 4 }}
  {{- end }}
