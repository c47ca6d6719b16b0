{{- range $name, $values := .Values.exporters }}
{{- $path := printf "exporters.%s" $name }}
{{- if not (and $values.topic $values.to) }}
{{- fail (printf "%s needs topic and to" $path) }}
{{- end }}
{{- include "tierlog.worker.deployment" (dict
  "root" $
  "kind" "export"
  "name" $name
  "values" $values
  "path" $path
  "keys" (list "topic" "to")
  "secrets" (list "bucket" "catalog")
  "command" "tierlog-export"
  "args" (list $values.topic (printf "--to=%s" $values.to) "--follow" "--metrics=0.0.0.0:9641")
  "variables" (list ($values.secrets).bucket ($values.secrets).catalog $.Values.secrets.schemas)
  "requests" (dict "cpu" "250m" "memory" "1Gi" "ephemeral-storage" "4Gi")
  "checksum" (include "tierlog.exportSettings" $ | sha256sum)
) }}
{{- end }}
{{- if .Values.exporters }}
{{- $name := printf "%s-export" (include "tierlog.name" .) }}
{{- $all := dict "root" . "kind" "export" "name" "metrics" }}
---
# Lists the exporters for Prometheus, ready or not.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "tierlog.worker.labels" $all | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "tierlog.worker.kindSelector" $all | nindent 4 }}
  ports:
    - { name: metrics, port: 9641, targetPort: metrics }
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{ merge (include "tierlog.worker.labels" $all | fromYaml) .Values.serviceMonitor.labels | toJson }}
spec:
  # The job is then "tierlog-export", which the alerts look for.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "tierlog.worker.selector" $all | nindent 6 }}
  endpoints:
    - port: metrics
      # The operator has a label "service" too, which would displace that of tierlog_export_waiting.
      honorLabels: true
      # An alert then names the exporter, and not an address that its next pod will not have.
      relabelings:
        - { sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component], targetLabel: instance }
{{- end }}
{{- end }}
