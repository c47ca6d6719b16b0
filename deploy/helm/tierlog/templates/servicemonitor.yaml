{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "tierlog.name" . }}
  labels: {{- merge (include "tierlog.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  # The job is then "tierlog", which the alerts look for.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "tierlog.selector" . | nindent 6 }}
      app.kubernetes.io/component: pods
  endpoints:
    {{- $endpoint := dict "port" "http" "scheme" (include "tierlog.scheme" .) }}
    - {{ mergeOverwrite $endpoint .Values.serviceMonitor.endpoint | toJson }}
{{- end }}
