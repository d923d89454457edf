{{- define "tabiya.grafanaFiles" -}}
datasources.yaml: |
  apiVersion: 1
  datasources:
    - name: Prometheus
      uid: prometheus
      type: prometheus
      access: proxy
      url: http://tabiya-prometheus:9090
      isDefault: true
      basicAuth: true
      basicAuthUser: admin
      jsonData: {timeInterval: 5s}
      secureJsonData: {basicAuthPassword: $PROMETHEUS_PASSWORD}
dashboards.yaml: |
  apiVersion: 1
  providers:
    - {name: tabiya, type: file, options: {path: /dashboards}}
{{- end }}

{{- if .Values.grafana.enabled }}
{{ include "tabiya.secret" (list . "grafana" (dict "password" (randAlphaNum 32))) }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "tabiya.metadata" "grafana" | nindent 2 }}
data: {{- include "tabiya.grafanaFiles" . | nindent 2 }}
---
{{ include "tabiya.service" (list "grafana" "http" 3000) }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "tabiya.metadata" "grafana" | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- include "tabiya.labels" "grafana" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tabiya.labels" "grafana" | nindent 8 }}
      annotations:
        tabiya/checksum: {{ include "tabiya.grafanaFiles" . | sha256sum | quote }}
    spec:
      {{- include "tabiya.podSpec" (list . "grafana") | nindent 6 }}
      containers:
        - {{ include "tabiya.container" (list . "grafana") | indent 10 | trim }}
            {{- include "tabiya.fromSecret" (list "GF_SECURITY_ADMIN_PASSWORD" "tabiya-grafana" "password") | nindent 12 }}
            {{- include "tabiya.fromSecret" (list "PROMETHEUS_PASSWORD" "tabiya-prometheus" "password") | nindent 12 }}
            - {name: GF_ANALYTICS_REPORTING_ENABLED, value: "false"}
            - {name: GF_ANALYTICS_CHECK_FOR_UPDATES, value: "false"}
            - {name: GF_PLUGINS_PREINSTALL_DISABLED, value: "true"}
            - {name: GF_METRICS_ENABLED, value: "false"} # they would ask for no password
          ports:
            - {name: http, containerPort: 3000}
          {{- $health := "httpGet: {path: /api/health, port: http}" }}
          {{- include "tabiya.probes" (list $health $health) | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/grafana}
            - {name: tmp, mountPath: /tmp}
            - {name: dashboards, mountPath: /dashboards, readOnly: true}
            {{- range list "datasources" "dashboards" }}
            - name: provisioning
              mountPath: /etc/grafana/provisioning/{{ . }}/tabiya.yaml
              subPath: {{ . }}.yaml
              readOnly: true
            {{- end }}
      volumes:
        - {name: data, emptyDir: {}} # all that it needs is provisioned at each start
        - {name: tmp, emptyDir: {}}
        - {name: dashboards, configMap: {name: tabiya-dashboards}}
        - {name: provisioning, configMap: {name: tabiya-grafana}}
{{- end }}

{{- if or .Values.grafana.enabled .Values.dashboardConfigMaps.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tabiya.metadata" "dashboards" | nindent 2 }}
    {{- if .Values.dashboardConfigMaps.enabled }}
    {{- include "tabiya.moreLabels" .Values.dashboardConfigMaps }}
    {{- end }}
data:
  {{- /* A sidecar puts everybody's files in one folder. */}}
  {{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
  tabiya-{{ base $path }}: {{ $.Files.Get $path | toJson }}
  {{- end }}
{{- end }}
