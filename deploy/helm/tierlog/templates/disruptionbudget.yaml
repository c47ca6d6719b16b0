apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "tierlog.name" . }}
  labels: {{- include "tierlog.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.disruptionBudget.maxUnavailable }}
  selector:
    matchLabels: {{- include "tierlog.selector" . | nindent 6 }}
