{{/* The broker's file. */}}
{{- define "tierlog.settings" -}}
{{- if not (regexMatch "^(s3|gs|az)://" (dig "bucket" "url" "" .Values.settings)) }}
{{- fail "settings.bucket.url must be an s3://, gs:// or az:// URL: a directory would go with the pod" }}
{{- end }}
{{- $takesCertificates := dig "tls" "client_ca" "" .Values.settings }}
{{- $takesTokens := or .Values.secrets.jwks (dig "auth" "oauth_jwks" "" .Values.settings) }}
{{- $hasLogins := or .Values.secrets.users $takesCertificates $takesTokens }}
{{- if not (or $hasLogins (dig "auth" "allow_anonymous" false .Values.settings)) }}
{{- fail "set secrets.users to a Secret that has users.toml, or another way to log in, or settings.auth.allow_anonymous to true" }}
{{- end }}
{{- if and $takesCertificates (eq (include "tierlog.httpSecurity" .) "SSL") }}
{{- fail "settings.http.security = SSL demands a client certificate, which Kubernetes's probes do not have" }}
{{- end }}
{{- if regexMatch "://[^/]*@" (dig "schemas" "registry" "" .Values.settings) }}
{{- fail "settings go into a ConfigMap: give the login of schemas.registry in secrets.schemas" }}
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
{{- $own := dict "auth" dict "storage" (dict "data_dir" "/var/lib/tierlog/local") "http" (dict "listen" "0.0.0.0:9640") }}
{{- $_ := set $own "kafka" (dict "listen" (ternary "0.0.0.0:9092" "0.0.0.0:9092,0.0.0.0:9094" (empty .Values.external.advertise))) }}
{{- if $isCluster }}
{{- $_ := set $own "cluster" (dict "listen" "0.0.0.0:9650") }}
{{- end }}
{{- if .Values.secrets.users }}
{{- $_ := set $own.auth "users_file" "/run/tierlog/users/users.toml" }}
{{- end }}
{{- if .Values.secrets.jwks }}
{{- $_ := set $own.auth "oauth_jwks" "/run/tierlog/jwks/jwks.json" }}
{{- end }}
{{- if .Values.secrets.tls }}
{{- $_ := set $own "tls" (dict "cert" "/run/tierlog/tls/tls.crt" "key" "/run/tierlog/tls/tls.key") }}
{{- end }}
{{- if and $isCluster .Values.secrets.etcdClient }}
{{- $_ := set $own.cluster "etcd_cert" "/run/tierlog/etcd-client/tls.crt" }}
{{- $_ := set $own.cluster "etcd_key" "/run/tierlog/etcd-client/tls.key" }}
{{- end }}
{{- include "tierlog.toml" (mergeOverwrite $own (deepCopy .Values.settings)) }}
{{- end }}

{{/* An exporter's file, and the backup's. Each has only what it reads, so other settings restart neither. */}}
{{- define "tierlog.exportSettings" -}}
{{ include "tierlog.toml" (pick .Values.settings "bucket" "schemas") }}
{{- end }}

{{- define "tierlog.backupSettings" -}}
{{ include "tierlog.toml" (pick .Values.settings "bucket") }}
{{- end }}

{{/* Takes settings by section. JSON's strings, numbers and lists are TOML's too. */}}
{{- define "tierlog.toml" -}}
{{- range $section, $keys := . }}
[{{ $section }}]
{{- range $key, $value := $keys }}
{{- if has $key (list "access_key_id" "secret_access_key" "secret" "etcd_password" "registry_password") }}
{{- fail (printf "settings go into a ConfigMap: give %s.%s in secrets.%s" $section $key $section) }}
{{- end }}
{{ $key }} = {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}
