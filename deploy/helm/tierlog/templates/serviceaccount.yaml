{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "tierlog.serviceAccount" . }}
  labels: {{- include "tierlog.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- end }}
