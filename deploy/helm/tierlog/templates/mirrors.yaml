{{- range $name, $values := .Values.mirrors }}
{{- $path := printf "mirrors.%s" $name }}
{{- $source := ($values.secrets).source }}
{{- if not (and $values.topics (or $values.from $source)) }}
{{- fail (printf "%s needs topics, and from or secrets.source" $path) }}
{{- end }}
{{- $args := list "mirror" "run" (include "tierlog.worker.server" $) (printf "--topics=%v" $values.topics) }}
{{- with $values.from }}
{{- $args = append $args (printf "--from=%s" .) }}
{{- end }}
{{- if $source }}
{{- $args = append $args "--client-config=/run/tierlog/source/client.properties" }}
{{- end }}
{{- include "tierlog.worker.deployment" (dict
  "root" $
  "kind" "mirror"
  "name" $name
  "values" $values
  "path" $path
  "keys" (list "from" "topics")
  "secrets" (list "login" "source")
  "command" "tierlog"
  "args" $args
  "variables" (list ($values.secrets).login)
  "files" (dict "source" $source)
  "requests" (dict "cpu" "100m" "memory" "256Mi")
) }}
{{- end }}
