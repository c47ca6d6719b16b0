{{- $name := include "tierlog.name" . }}
{{- $host := printf "$(POD_NAME).%s-pods.%s.svc.%s" $name .Release.Namespace .Values.clusterDomain }}
{{- $scheme := include "tierlog.scheme" . | upper }}
{{- $secrets := .Values.secrets }}
{{- $mounted := dict "users" $secrets.users "tls" $secrets.tls "ca" $secrets.ca "jwks" $secrets.jwks "etcd-client" $secrets.etcdClient }}
{{- $isCluster := include "tierlog.isCluster" . }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "tierlog.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-pods
  # With the default, a pod that never got ready would not be replaced by an upgrade that fixes its settings.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "tierlog.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "tierlog.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- $checksum := dict "checksum/settings" (include "tierlog.settings" . | sha256sum) }}
      annotations: {{- merge $checksum .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "tierlog.serviceAccount" . }}
      terminationGracePeriodSeconds: 60
      {{- include "tierlog.podHardening" . | nindent 6 }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- if .Values.affinity }}
      affinity: {{ toJson .Values.affinity }}
      {{- else }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "tierlog.selector" . | nindent 20 }}
      {{- end }}
      {{- if .Values.topologySpreadConstraints }}
      topologySpreadConstraints: {{ toJson .Values.topologySpreadConstraints }}
      {{- else if and $isCluster .Values.zoneLabel }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: {{ quote .Values.zoneLabel }}
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "tierlog.selector" . | nindent 14 }}
      {{- end }}
      containers:
        - name: tierlog
          {{- include "tierlog.image" . | nindent 10 }}
          args: [serve, --config, /etc/tierlog/tierlog.toml]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            {{- if $isCluster }}
            - name: POD_INDEX
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']" }
            - name: TIERLOG_CLUSTER__NODE_ID
              value: $(POD_INDEX)
            - name: TIERLOG_CLUSTER__ADVERTISE
              value: {{ printf "%s:9650" $host | quote }}
            {{- if and .Values.zoneLabel (not (dig "cluster" "zone" "" .Values.settings)) }}
            - name: TIERLOG_CLUSTER__ZONE
              valueFrom:
                fieldRef: { fieldPath: {{ printf "metadata.labels['%s']" .Values.zoneLabel | quote }} }
            {{- end }}
            {{- else }}
            - { name: POD_INDEX, value: "0" }
            {{- end }}
            - name: TIERLOG_KAFKA__ADVERTISE
              value: {{ list (printf "%s:9092" $host) .Values.external.advertise | compact | join "," | quote }}
            - name: TIERLOG_HTTP__ADVERTISE
              value: {{ printf "%s:9640" $host | quote }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- include "tierlog.envFrom" (list $secrets.bucket $secrets.cluster $secrets.schemas) | nindent 10 }}
          ports:
            - { name: kafka, containerPort: 9092 }
            - { name: http, containerPort: 9640 }
            {{- if $isCluster }}
            - { name: cluster, containerPort: 9650 }
            {{- end }}
            {{- if .Values.external.advertise }}
            - { name: external, containerPort: 9094 }
            {{- end }}
          {{- if $isCluster }}
          # A rolling upgrade goes on as soon as a pod is ready: with Parallel, Kubernetes ignores minReadySeconds.
          # So a new pod is not ready until it leads its logs again and their ISRs are full. A restart would
          # not bring that any sooner, so this never gives up.
          startupProbe:
            httpGet: { path: "/readyz?in_sync=true", port: http, scheme: {{ $scheme }} }
            timeoutSeconds: 5
            periodSeconds: 2
            failureThreshold: 2147483647
          {{- end }}
          # /healthz answers through recovery and a bucket's outage, neither of which a restart would help.
          livenessProbe:
            httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http, scheme: {{ $scheme }} }
            timeoutSeconds: 5
            periodSeconds: 2
          {{- include "tierlog.containerHardening" . | nindent 10 }}
          resources: {{ include "tierlog.resources" . }}
          volumeMounts:
            - { name: disk, mountPath: /var/lib/tierlog }
            - { name: settings, mountPath: /etc/tierlog, readOnly: true }
            {{- include "tierlog.secretMounts" $mounted | indent 12 }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: settings
          configMap: { name: {{ $name }} }
        {{- include "tierlog.secretVolumes" $mounted | indent 8 }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
  {{- if not .Values.persistence.enabled }}
        - name: disk
          emptyDir: {}
  {{- else }}
  volumeClaimTemplates:
    - metadata: { name: disk }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ quote .Values.persistence.size }} }
  {{- end }}
