{{/*
A worker is a mirror, an exporter or the backup. These templates take one as a map:

  root        the chart's own context
  kind        mirror, export or backup
  name        its name among those of its kind
  values      its part of the values, and `path`, where that is
  keys        what its values may have besides the common ones, and `secrets`, what may be in their `secrets`
  command     the program, and `args`, those that the chart gives it
  variables   the Secrets that become variables, and `files`, those that become folders of /run/tierlog
  requests    the resources that it requests, where its values name none
  checksum    of its file of settings, if a change to that should restart it
*/}}

{{/* A CronJob's name has at most 52 characters. */}}
{{- define "tierlog.worker.name" -}}
{{- $release := include "tierlog.name" .root }}
{{- if eq .kind "backup" }}
{{- $release | trunc 45 | trimSuffix "-" }}-backup
{{- else }}
{{- $release }}-{{ .kind }}-{{ .name }}
{{- end }}
{{- end }}

{{/* The brokers' Services and disruption budget take every pod that is named "tierlog", so a worker is not. */}}
{{- define "tierlog.worker.kindSelector" -}}
app.kubernetes.io/name: tierlog-{{ .kind }}
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
{{- end }}

{{- define "tierlog.worker.selector" -}}
{{ include "tierlog.worker.kindSelector" . }}
app.kubernetes.io/component: {{ quote .name }}
{{- end }}

{{- define "tierlog.worker.labels" -}}
{{ merge (include "tierlog.worker.selector" . | fromYaml) (include "tierlog.labels" .root | fromYaml) | toYaml }}
{{- end }}

{{/* The brokers' HTTP address, as an option. */}}
{{- define "tierlog.worker.server" -}}
--server={{ include "tierlog.scheme" . }}://{{ include "tierlog.name" . }}.{{ .Release.Namespace }}.svc:9640
{{- end }}

{{/* A misspelt key would be passed over in silence. */}}
{{- define "tierlog.worker.check" -}}
{{- if not (regexMatch "^[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?$" .name) }}
{{- fail (printf "%s: a name has up to 40 lower-case letters, digits and hyphens" .path) }}
{{- end }}
{{- $known := concat .keys (list "args" "secrets" "serviceAccount" "resources" "env" "podAnnotations" "podLabels") }}
{{- $known = concat $known (list "nodeSelector" "tolerations" "affinity" "extraVolumes" "extraVolumeMounts") }}
{{- range $key, $_ := .values }}
{{- if not (has $key $known) }}
{{- fail (printf "there is no value %s.%s; options go into args" $.path $key) }}
{{- end }}
{{- end }}
{{- range $key, $_ := .values.secrets }}
{{- if not (has $key $.secrets) }}
{{- fail (printf "%s.secrets takes only %s" $.path (join " and " $.secrets)) }}
{{- end }}
{{- end }}
{{- with .values.to }}
{{- if not (or (regexMatch "^(s3|gs|az)://" .) $.values.extraVolumeMounts) }}
{{- fail (printf "%s.to must be a bucket's URL, or in extraVolumeMounts: a directory would go with the pod" $.path) }}
{{- end }}
{{- end }}
{{- end }}

{{/* Each has an account of its own, and so never the brokers' role. */}}
{{- define "tierlog.worker.serviceAccount" -}}
{{- if and .root.Values.serviceAccount.create (not (.values.serviceAccount).name) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "tierlog.worker.name" . }}
  labels: {{- include "tierlog.worker.labels" . | nindent 4 }}
  annotations: {{ (.values.serviceAccount).annotations | default dict | toJson }}
{{- end }}
{{- end }}

{{- define "tierlog.worker.deployment" -}}
{{- include "tierlog.worker.check" . }}
{{- include "tierlog.worker.serviceAccount" . }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "tierlog.worker.name" . }}
  labels: {{- include "tierlog.worker.labels" . | nindent 4 }}
spec:
  # A second would double no record, but each would keep finding its work done by the other.
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: {{- include "tierlog.worker.selector" . | nindent 6 }}
  template: {{- include "tierlog.worker.pod" . | nindent 4 }}
{{- end }}

{{- define "tierlog.worker.pod" -}}
{{- $chart := .root.Values }}
{{- $account := ternary (include "tierlog.worker.name" .) "default" $chart.serviceAccount.create }}
{{- $annotations := ternary dict (dict "checksum/settings" .checksum) (empty .checksum) }}
{{- $files := merge (dict "ca" $chart.secrets.ca) (.files | default dict) -}}
metadata:
  labels: {{ merge (include "tierlog.worker.labels" . | fromYaml) (.values.podLabels | default dict) | toJson }}
  annotations: {{ merge $annotations (.values.podAnnotations | default dict) | toJson }}
spec:
  serviceAccountName: {{ (.values.serviceAccount).name | default $account }}
  restartPolicy: {{ ternary "Never" "Always" (eq .kind "backup") }}
  {{- include "tierlog.podHardening" . | nindent 2 }}
  imagePullSecrets: {{ toJson $chart.image.pullSecrets }}
  {{- range $key, $value := pick .values "nodeSelector" "tolerations" "affinity" }}
  {{ $key }}: {{ toJson $value }}
  {{- end }}
  containers:
    - name: {{ .kind }}
      {{- include "tierlog.image" .root | nindent 6 }}
      command: [{{ .command }}]
      args: {{ concat .args (.values.args | default list) | toStrings | toJson }}
      env: {{ .values.env | default list | toJson }}
      {{- include "tierlog.envFrom" .variables | nindent 6 }}
      {{- if eq .kind "export" }}
      ports:
        - { name: metrics, containerPort: 9641 }
      # It answers through every outage, which a restart would not help.
      livenessProbe:
        httpGet: { path: /metrics, port: metrics, scheme: HTTP }
        timeoutSeconds: 5
        failureThreshold: 6
      {{- end }}
      {{- include "tierlog.containerHardening" . | nindent 6 }}
      resources: {{ include "tierlog.worker.resources" . }}
      volumeMounts:
        - { name: scratch, mountPath: /tmp }
        {{- if ne .kind "mirror" }}
        - { name: settings, mountPath: /etc/tierlog, readOnly: true }
        {{- end }}
        {{- include "tierlog.secretMounts" $files | indent 8 }}
        {{- range .values.extraVolumeMounts }}
        - {{ toJson . }}
        {{- end }}
  volumes:
    - name: scratch
      emptyDir: {}
    {{- if ne .kind "mirror" }}
    - name: settings
      configMap:
        name: {{ include "tierlog.name" .root }}
        # In the place of the image's own file, which TIERLOG_CONFIG names.
        items: [{ key: {{ .kind }}.toml, path: tierlog.toml }]
    {{- end }}
    {{- include "tierlog.secretVolumes" $files | indent 4 }}
    {{- range .values.extraVolumes }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

{{/* Kubernetes refuses a request above its limit, so the chart requests nothing that the values limit. */}}
{{- define "tierlog.worker.resources" -}}
{{- $requests := deepCopy .requests }}
{{- range $resource, $_ := (.values.resources).limits }}
{{- $_ := unset $requests $resource }}
{{- end }}
{{- merge (deepCopy (.values.resources | default dict)) (dict "requests" $requests) | toJson }}
{{- end }}
