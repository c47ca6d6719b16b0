{{- if (.Values.backup).to }}
{{- $values := .Values.backup }}
{{- $args := list "backup" (printf "--to=%s" $values.to) }}
{{- if include "tierlog.isCluster" . }}
{{- $args = append $args (include "tierlog.worker.server" .) }}
{{- end }}
{{- $worker := dict
  "root" .
  "kind" "backup"
  "name" "backup"
  "values" $values
  "path" "backup"
  "keys" (list "to" "schedule")
  "secrets" (list "bucket" "login")
  "command" "tierlog"
  "args" $args
  "variables" (list ($values.secrets).bucket ($values.secrets).login)
  "requests" (dict "cpu" "250m" "memory" "512Mi")
}}
{{- include "tierlog.worker.check" $worker }}
{{- include "tierlog.worker.serviceAccount" $worker }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "tierlog.worker.name" $worker }}
  labels: {{- include "tierlog.worker.labels" $worker | nindent 4 }}
spec:
  schedule: {{ required "backup.schedule is empty" $values.schedule | quote }}
  # A run deletes from the copy what its own view of the source does not list, so two must not overlap.
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      template: {{- include "tierlog.worker.pod" $worker | nindent 8 }}
{{- end }}
