{{/* It leaves room in a DNS label for the suffixes that Services and pods get. */}}
{{- define "tierlog.name" -}}
{{- $name := ternary .Release.Name (printf "%s-tierlog" .Release.Name) (contains "tierlog" .Release.Name) }}
{{- $name | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "tierlog.selector" -}}
app.kubernetes.io/name: tierlog
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tierlog.labels" -}}
{{ include "tierlog.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "tierlog.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (ternary (include "tierlog.name" .) "default" .Values.serviceAccount.create) }}
{{- end }}

{{/* Of the HTTP listener. */}}
{{- define "tierlog.scheme" -}}
{{- $isPlain := contains "PLAINTEXT" (include "tierlog.httpSecurity" .) }}
{{- if and .Values.secrets.tls (not $isPlain) }}https{{ else }}http{{ end }}
{{- end }}

{{- define "tierlog.httpSecurity" -}}
{{ dig "http" "security" "" .Values.settings | upper }}
{{- end }}

{{- define "tierlog.image" -}}
image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "tierlog.podHardening" -}}
# Nothing here calls Kubernetes. A cloud's role comes with a token of its own.
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
{{- end }}

{{- define "tierlog.containerHardening" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{/* Makes variables of the entries of each Secret in a list. An empty name is passed over. */}}
{{- define "tierlog.envFrom" -}}
{{- with compact . -}}
envFrom:
  {{- range . }}
  - secretRef: { name: {{ quote . }} }
  {{- end }}
{{- end }}
{{- end }}

{{/* These two take a map from a folder of /run/tierlog to the Secret that appears there, if there is one. */}}
{{- define "tierlog.secretMounts" -}}
{{- range $folder, $secret := . }}
{{- if $secret }}
- { name: {{ $folder }}, mountPath: /run/tierlog/{{ $folder }}, readOnly: true }
{{- end }}
{{- end }}
{{- end }}

{{- define "tierlog.secretVolumes" -}}
{{- range $folder, $secret := . }}
{{- if $secret }}
- name: {{ $folder }}
  secret: { secretName: {{ quote $secret }}, defaultMode: 0440 }
{{- end }}
{{- end }}
{{- end }}

{{/* Empty for a standalone broker. */}}
{{- define "tierlog.isCluster" -}}
{{ if dig "cluster" "etcd" "" .Values.settings }}true{{ end }}
{{- end }}

{{/* An emptyDir is ephemeral storage, and a node that is short of it evicts first the pods that requested none. */}}
{{- define "tierlog.resources" -}}
{{- $resources := deepCopy (.Values.resources | default dict) }}
{{- $isGiven := or (dig "requests" "ephemeral-storage" "" $resources) (dig "limits" "ephemeral-storage" "" $resources) }}
{{- if and .Values.ephemeralStorage (not .Values.persistence.enabled) (not $isGiven) }}
{{- $_ := merge $resources (dict "requests" (dict "ephemeral-storage" .Values.ephemeralStorage)) }}
{{- end }}
{{- toJson $resources }}
{{- end }}
