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

{{- define "tierlog.scheme" -}}
{{ if .Values.secrets.tls }}https{{ else }}http{{ end }}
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

{{/* The broker's file. JSON's strings, numbers and lists are TOML's too. */}}
{{- define "tierlog.settings" -}}
{{- if not (regexMatch "^(s3|gs|az)://" (dig "bucket" "url" "" .Values.settings)) }}
{{- fail "settings.bucket.url must be an s3://, gs:// or az:// URL: a directory would go with the pod" }}
{{- end }}
{{- if not (or .Values.secrets.users (dig "auth" "allow_anonymous" false .Values.settings)) }}
{{- fail "set secrets.users to a Secret that has users.toml, or settings.auth.allow_anonymous to true" }}
{{- end }}
{{- $isCluster := include "tierlog.isCluster" . }}
{{- if and (gt (int .Values.replicas) 1) (not $isCluster) }}
{{- fail "replicas above 1 need settings.cluster.etcd: brokers that run alone would fence each other" }}
{{- end }}
{{- if and (gt (int .Values.replicas) 1) .Values.external.advertise (not (contains "$(POD_" .Values.external.advertise)) }}
{{- fail "external.advertise must differ from pod to pod: put $(POD_NAME) or $(POD_INDEX) in it" }}
{{- end }}
{{- if and $isCluster (not (or .Values.secrets.cluster (dig "auth" "allow_anonymous" false .Values.settings))) }}
{{- fail "set secrets.cluster to a Secret that has TIERLOG_CLUSTER__SECRET" }}
{{- end }}
{{- $own := dict "storage" (dict "data_dir" "/var/lib/tierlog/local") "http" (dict "listen" "0.0.0.0:9640") }}
{{- $_ := set $own "kafka" (dict "listen" (ternary "0.0.0.0:9092" "0.0.0.0:9092,0.0.0.0:9094" (empty .Values.external.advertise))) }}
{{- if $isCluster }}
{{- $_ := set $own "cluster" (dict "listen" "0.0.0.0:9650") }}
{{- end }}
{{- if .Values.secrets.users }}
{{- $_ := set $own "auth" (dict "users_file" "/run/tierlog/users/users.toml") }}
{{- end }}
{{- if .Values.secrets.tls }}
{{- $_ := set $own "tls" (dict "cert" "/run/tierlog/tls/tls.crt" "key" "/run/tierlog/tls/tls.key") }}
{{- end }}
{{- if and $isCluster .Values.secrets.etcdClient }}
{{- $_ := set $own.cluster "etcd_cert" "/run/tierlog/etcd-client/tls.crt" }}
{{- $_ := set $own.cluster "etcd_key" "/run/tierlog/etcd-client/tls.key" }}
{{- end }}
{{- range $section, $keys := mergeOverwrite $own (deepCopy .Values.settings) }}
[{{ $section }}]
{{- range $key, $value := $keys }}
{{- if has $key (list "access_key_id" "secret_access_key" "secret" "etcd_password") }}
{{- fail (printf "settings go into a ConfigMap: give %s.%s in secrets.%s" $section $key $section) }}
{{- end }}
{{ $key }} = {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}
