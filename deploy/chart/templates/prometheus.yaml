{{- define "tabiya.prometheusFiles" -}}
alerts.yml: {{ .Files.Get "files/alerts.yml" | toJson }}
prometheus.yml: |
  global: {scrape_interval: 5s, scrape_timeout: 4s, evaluation_interval: 15s}
  rule_files: [alerts.yml]
  scrape_configs:
    - job_name: tabiya
      authorization: {credentials_file: /secrets/metrics/TABIYA_METRICS_TOKEN}
      kubernetes_sd_configs:
        - role: pod
          namespaces: {names: [{{ quote .Release.Namespace }}]}
          selectors: [{role: pod, label: app.kubernetes.io/name=tabiya}]
      relabel_configs:
        - source_labels: [__meta_kubernetes_pod_container_port_name, __meta_kubernetes_pod_phase]
          regex: metrics;Running
          action: keep
        - {source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_component], target_label: component}
        - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
        - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
        - {source_labels: [__meta_kubernetes_pod_name], target_label: instance}
{{- end }}

{{- if .Values.prometheus.enabled }}
{{- $password := randAlphaNum 32 }}
{{- $web := dict "basic_auth_users" (dict "admin" (bcrypt $password)) | toJson }}
{{ include "tabiya.secret" (list . "prometheus" (dict "username" "admin" "password" $password "web.yml" $web)) }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "tabiya.metadata" "prometheus" | nindent 2 }}
data: {{- include "tabiya.prometheusFiles" . | nindent 2 }}
---
{{ include "tabiya.service" (list "prometheus" "http" 9090) }}
---
{{ include "tabiya.stateful" (list . "prometheus") }}
      annotations:
        tabiya/checksum: {{ include "tabiya.prometheusFiles" . | sha256sum | quote }}
    spec:
      {{- include "tabiya.podSpec" (list . "prometheus") | nindent 6 }}
      containers:
        - {{ include "tabiya.container" (list . "prometheus") | indent 10 | trim }}
            {{- include "tabiya.fromSecret" (list "PASSWORD" "tabiya-prometheus" "password") | nindent 12 }}
          args:
            - --config.file=/config/prometheus.yml
            - --web.config.file=/secrets/web/web.yml
            - --web.listen-address=0.0.0.0:9090
            - --storage.tsdb.path=/data
            - --storage.tsdb.retention.time={{ .Values.prometheus.retention.time }}
            - --storage.tsdb.retention.size={{ .Values.prometheus.retention.size }}
          ports:
            - {name: http, containerPort: 9090}
          {{- /* Even these routes ask for the password, which httpGet would show in the spec. */}}
          {{- $get := `exec: {command: [sh, -c, "wget -q -Y off -O /dev/null http://admin:$PASSWORD@127.0.0.1:9090/-/%s"]}` }}
          {{- include "tabiya.probes" (list (printf $get "healthy") (printf $get "ready")) | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /config, readOnly: true}
            - {name: web, mountPath: /secrets/web, readOnly: true}
            - {name: metrics, mountPath: /secrets/metrics, readOnly: true}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: tabiya-prometheus}}
        - {name: config, configMap: {name: tabiya-prometheus}}
        - {name: web, secret: {secretName: tabiya-prometheus}}
        - {name: metrics, secret: {secretName: tabiya-metrics}}
{{- end }}
